"""Writes an encoder's features of pictures with nothing to see, for pipeline/blank_frames.py.

python -m scripts.make_blank_features clip-rn50-192-1
"""

import sys
from collections.abc import Iterator
from itertools import islice

import av
import numpy as np
import safetensors.numpy

from reelcap.bundles.encoders import ENCODERS
from reelcap.inference.local import load_frame_encoder
from reelcap.settings import RuntimeSettings
from reelcap.util.arrays import unit
from reelcap.util.pictures import colour_grid
from reelcap.video.pictures import PictureMaker

PATTERNS = "smptebars smptehdbars pal75bars pal100bars testsrc testsrc2 rgbtestsrc yuvtestsrc"
COLOURS = "black 0x101010 0x303030 gray silver white red lime blue yellow cyan magenta navy green"
COLOURS += " maroon orange purple teal pink"
SIZES = [(160, 120), (320, 240), (640, 360), (1280, 720)]


def generated(source: str, count: int = 1) -> Iterator[av.VideoFrame]:
    with av.open(source, format="lavfi") as container:
        yield from islice(container.decode(), count)


def patterns() -> Iterator[av.VideoFrame]:
    yield from generated("colorchart")
    for width, height in SIZES:
        for pattern in PATTERNS.split():
            moments = 4 if pattern.startswith("testsrc") else 1  # these two move
            yield from generated(f"{pattern}=size={width}x{height}:rate=0.7", moments)


def plain_frames() -> Iterator[av.VideoFrame]:
    for colour in COLOURS.split():
        yield from generated(f"color={colour}")
    random = np.random.default_rng(0)
    for width, height in [(64, 48), *SIZES, (1920, 1080)]:
        for channels in (1, 3):
            for mean, spread in [(128, 70), (128, 20), (20, 15)]:
                noise = random.normal(mean, spread, (height, width, channels)).clip(0, 255)
                yield av.VideoFrame.from_ndarray(noise.astype(np.uint8).repeat(3 // channels, 2))


if __name__ == "__main__":
    encoder = ENCODERS[sys.argv[1]]
    encode = load_frame_encoder(encoder, "cpu", RuntimeSettings(precision="f32"))
    plain, cards = (
        np.stack([PictureMaker(encoder.side).picture(frame) for frame in frames])
        for frames in (plain_frames(), patterns())
    )
    examples = {
        "plain": unit(encode(plain)),
        "patterns": unit(encode(cards)),
        "pattern_colours": np.stack([colour_grid(picture) for picture in cards]),
    }
    stored = safetensors.numpy.save({name: rows.astype("f2") for name, rows in examples.items()})
    encoder.blank_examples.write_bytes(stored)

"""Small clips and bundles, made on the spot for the tests and the benchmarks."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import av
import numpy as np

from reelcap.bundles.captioner_bundle import Bundle, save_bundle
from reelcap.settings import ModelSettings


def mosaic(seed: int, width: int = 64, height: int = 48) -> np.ndarray:
    """Bright blocks of colour, different for each seed."""
    blocks = np.random.default_rng(seed).integers(60, 256, (4, 4, 3), np.uint8)
    return blocks.repeat(height // 4, 0).repeat(width // 4, 1)


def write_clip(path: Path, pictures: Iterable[np.ndarray], fps: int = 25) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "veryfast", "threads": "1"})
        for picture in pictures:
            if not stream.codec_context.is_open:
                stream.height, stream.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def still_clip(folder: Path, seed: int) -> Path:
    """The cheapest clip that still needs the decoder, the ConvNet and the LSTM."""
    random = np.random.default_rng(seed)
    top, left = random.integers(0, 64), random.integers(0, 128)
    picture = _photos()[seed % 3][top : top + 192 : 2, left : left + 256 : 2]
    tinted = (picture * random.uniform(0.8, 1, 3)).astype(np.uint8)
    return write_clip(folder / f"still-{seed}.mp4", [tinted] * 3)


@cache
def _photos() -> list[np.ndarray]:
    photos = []
    for path in sorted((Path(__file__).parent.parent / "samples").glob("*.mp4")):
        with av.open(path) as container:
            photos.append(next(container.decode()).to_ndarray(format="rgb24"))
    return photos


def damage(path: Path) -> None:
    """Zeroes a part in the middle, as a bad disk might, and leaves the size and the times alone."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(status.st_size // 2)
        file.write(bytes(min(2**21, status.st_size // 4)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def other_bundle(folder: Path, word: str = "a", model: str = "general") -> Bundle:
    """A shipped bundle with another LSTM: one that never says `word`."""
    shipped = Bundle.load(ModelSettings(model=model).model)
    word_bias = shipped.arrays["lstm.word_bias"].copy()
    word_bias[shipped.manifest.words.index(word)] = -1000
    save_bundle(folder, shipped.manifest, {**shipped.arrays, "lstm.word_bias": word_bias})
    return Bundle.load(folder)


def some_contexts(bundle: Bundle, count: int) -> np.ndarray:
    """-> (count, context): inputs that suit the bundle's LSTM."""
    random, shape = np.random.default_rng(0), (count, bundle.context_width)
    if not bundle.manifest.method.concepts:
        return random.normal(0, 0.2, shape).astype(np.float32)
    contexts = random.beta(0.01, 2, shape).astype(np.float32)
    contexts[:, bundle.lexicon.tag_ids["man"]] = 0.95
    return contexts

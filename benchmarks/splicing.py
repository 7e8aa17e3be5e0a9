"""Sets a fixed camera's recording within looped quiet, under a clock, noise, light and rain."""

import math
from collections.abc import Iterator
from itertools import chain, cycle, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

FPS, WIDTH = 15, 640
_NOISE_LEVELS = 5
_LAYERS = 23  # of noise and of rain, which are drawn once and then shifted at random


def read_frames(path: Path, seconds: float) -> list[np.ndarray]:
    """Gives YUV 4:2:0 frames at `FPS`."""
    frames: list[np.ndarray] = []
    with av.open(path, metadata_errors="replace") as container:
        stream = container.streams.video[0]
        scale = WIDTH / max(stream.width, stream.height)
        size = [round(scale * side / 4) * 4 for side in (stream.width, stream.height)]
        for frame in container.decode(stream):
            if frame.time > seconds:
                break
            while len(frames) <= frame.time * FPS:
                frames.append(frame.reformat(*size, "yuv420p").to_ndarray())
    return frames


def splice(
    frames: list[np.ndarray], quiet: tuple[float, float], wait_seconds: int, seed: int, target: Path
) -> None:
    """The quiet stretch runs to and fro for `wait_seconds`, before the recording and after it."""
    still = frames[round(quiet[0] * FPS) : round(quiet[1] * FPS)]
    wait = list(islice(cycle(still + still[::-1]), wait_seconds * FPS))
    with av.open(target, "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "ultrafast", "crf": "27"})
        stream.height, stream.width = len(frames[0]) * 2 // 3, frames[0].shape[1]
        stream.gop_size = 2 * FPS
        for frame in _disturbed(chain(wait, frames, wait), stream.height, stream.width, seed):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "yuv420p")))
        container.mux(stream.encode())


def _disturbed(
    frames: Iterator[np.ndarray], height: int, width: int, seed: int
) -> Iterator[np.ndarray]:
    """All get a clock and noise. By the seed, a third also get changing light, and a third rain."""
    random = np.random.default_rng(seed)
    layers = random.normal(0, _NOISE_LEVELS, (_LAYERS, height, width)).astype(np.float32)
    if seed % 3 == 2:
        layers += [_rain(height, width, random) for _ in layers]
    for number, frame in enumerate(frames):
        seconds = number / FPS
        layer = np.roll(layers[random.integers(_LAYERS)], random.integers(width), 1)
        lit = frame[:height] * np.float32(_light(seconds) if seed % 3 == 1 else 1)
        luma = Image.fromarray((lit + layer).clip(0, 255).astype(np.uint8))
        clock = f"2024-05-17 21:{int(seconds) // 60:02}:{int(seconds) % 60:02}"
        ImageDraw.Draw(luma).text((8, 6), clock, 235, font_size=18)
        yield np.vstack([luma, frame[height:]])


def _light(seconds: float) -> float:
    """Clouds pass, and a lamp goes off for 8 s in every 37."""
    return (0.9 + 0.2 * math.sin(seconds / 3)) * (0.55 if 12 < seconds % 37 < 20 else 1)


def _rain(height: int, width: int, random: np.random.Generator) -> np.ndarray:
    layer = Image.new("L", (width, height))
    for x, y, length in random.uniform((0, 0, 10), (width, height, 35), (150, 3)):
        ImageDraw.Draw(layer).line((x, y, x + length / 5, y + length), int(random.integers(25, 80)))
    return np.asarray(layer)

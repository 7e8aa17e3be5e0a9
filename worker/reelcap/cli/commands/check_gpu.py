import argparse
import math
import os
import threading
from collections.abc import Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import numpy as np

from reelcap.cli import flags
from reelcap.errors import BadClip, UsageError
from reelcap.inference.gpu.driver import find_gpus
from reelcap.settings import DecoderSettings, GpuCheckSettings
from reelcap.util.extras import require_extra

_READ_SECONDS = 60  # No more is read of a video, which bounds the frames that are held.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("videos", nargs="*", type=Path, help="to take frames from (default: made-up pictures)")
    add("--inputs", type=flags.positive_int, default=100, help="most frames (default: 100)")
    add("--seconds", type=flags.positive_int, default=3, help="to time a network (default: 3)")
    flags.add_settings(parser, GpuCheckSettings)


def run(arguments: argparse.Namespace) -> int:
    os.environ["HF_HUB_OFFLINE"] = "1"  # Weights that are not here are replaced, never fetched.
    settings = flags.given_settings(arguments, GpuCheckSettings)
    require_extra("gpu", "`reelcap check-gpu`")
    if settings.device != "cpu":
        number, name = min(find_gpus(settings.device).items())
        print(f"{'note':<7}{f'cuda:{number}':<20}{name}", flush=True)

    from reelcap.cli.gpu_check import GpuCheck

    make = partial(_frames_of, arguments.videos) if arguments.videos else _made_up_frames

    @cache
    def frames_at(side: int) -> np.ndarray:
        if len(frames_rgb := make(arguments.inputs, side)) < 2:
            raise UsageError("the check needs two frames or more; raise --inputs, or add a video")
        return frames_rgb

    has_failed = False
    for verdict, subject, text in GpuCheck(settings, arguments.seconds).findings(frames_at):
        has_failed |= verdict == "FAIL"
        print(f"{verdict:<7}{subject:<20}{text}", flush=True)
    return int(has_failed)


def _made_up_frames(count: int, side: int) -> np.ndarray:
    """Crops, turns and tints the one picture that every install has."""
    from PIL import Image

    from reelcap.inference.known_answers import PICTURE_FILE

    random, frames = np.random.default_rng(0), []
    with Image.open(PICTURE_FILE) as picture:
        for _ in range(count):
            corners = np.hstack([random.uniform(0, 0.4, 2), random.uniform(0.6, 1, 2)])
            left, top, right, bottom = corners * np.tile(picture.size, 2)
            crop = np.asarray(picture.resize((side, side), box=(left, top, right, bottom)))
            frames.append(np.rot90(crop, int(random.integers(4))) * random.uniform(0.6, 1, 3))
    return np.stack(frames).astype(np.uint8)


def _frames_of(videos: Sequence[Path], count: int, side: int) -> np.ndarray:
    """Takes an equal share from each video."""
    from reelcap.video.decoder_pool import DecoderPool
    from reelcap.video.protocol import FrameChunk, Sampling

    frames: list[np.ndarray] = []
    sampling, share = Sampling(side, end_seconds=_READ_SECONDS), math.ceil(count / len(videos))
    with closing(DecoderPool(DecoderSettings.load())) as decoders:
        for video in videos[:count]:
            chunks: list[FrameChunk] = []
            try:
                with video.open("rb") as file:
                    decoders.decode(file, sampling, threading.Event(), chunks.append)
            except BadClip as error:
                raise UsageError(f"cannot take frames from {video}: {error}") from None
            chosen = np.concatenate([chunk.frames_rgb for chunk in chunks])
            frames += [part[len(part) // 2].copy() for part in _parts(chosen, share)]
    return np.stack(frames[:count])


def _parts(frames_rgb: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(frames_rgb, min(most, len(frames_rgb)))

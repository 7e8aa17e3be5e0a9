"""Frames by reelcap's decoders, and by the ffmpeg command."""

import threading

import numpy as np

from reelcap.bundles.encoders import CLIP_RESNET
from reelcap.video.protocol import Sampling

SIDE = CLIP_RESNET.side


def decode(pool, path, cancelled=None, on_chunk=None, **sampling):
    chunks = []
    with open(path, "rb") as file:
        sampling = Sampling(SIDE, **{"every_sample": True} | sampling)
        facts = pool.decode(
            file, sampling, cancelled or threading.Event(), on_chunk or chunks.append
        )
    return chunks, facts


def pictures(pool, path, **sampling):
    chunks, facts = decode(pool, path, **sampling)
    return np.concatenate([chunk.frames_rgb for chunk in chunks]), facts


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def by_ffmpeg(ffmpeg, path, select="not(mod(n\\,10))"):
    filters = f"select={select},scale={SIDE}:{SIDE}:flags=bicubic"
    raw = ffmpeg(f"-vf {filters} -vsync 0 -pix_fmt rgb24 -f rawvideo", "frames.rgb", path)
    return np.fromfile(raw, np.uint8).reshape(-1, SIDE, SIDE, 3)

"""Decodes on an NVIDIA GPU the videos that it suits. Runs in a decoder."""

import logging
from contextlib import suppress
from functools import cache
from typing import BinaryIO

import av
from av.codec.hwaccel import HWAccel

from reelcap.errors import BadClip
from reelcap.video.containers import open_container
from reelcap.video.streams import LARGE_PIXELS, main_stream

log = logging.getLogger(__name__)

_CODECS = {"h264", "hevc"}  # Their standards fix every pixel, so a GPU gives what the CPU does.
_PLANAR_FORMATS = {"nv12": "yuv420p", "p010le": "yuv420p10le"}


def accelerator(file: BinaryIO, device: str) -> HWAccel | None:
    """Tries the first frame on the device. Without an answer, the CPU decodes this video."""
    if device == "cpu":
        return None
    # Frames stay on the device, since only the sampled ones are needed.
    hwaccel = HWAccel(
        "cuda", device.partition(":")[2] or None, allow_software_fallback=False, is_hw_owned=True
    )
    with suppress(BadClip, av.FFmpegError, OSError):
        with open_container(file) as container:
            stream = main_stream(container)
            # A small video is decoded sooner than the device is set up.
            if stream.codec.name not in _CODECS or stream.width * stream.height < LARGE_PIXELS:
                return None
        try:
            with open_container(file, hwaccel) as container:
                for frame in container.decode(main_stream(container)):
                    in_memory(frame)
                    return hwaccel
        except (BadClip, av.FFmpegError, OSError, RuntimeError):
            _warn_once(device)
    return None


@cache
def _warn_once(device: str) -> None:
    log.warning("the decoder_device %s failed on a video, so the CPU decodes such videos", device)


def in_memory(frame: av.VideoFrame) -> av.VideoFrame:
    """Copies a frame from the device, in the layout that the CPU would have given it."""
    if frame.format.name != "cuda":
        return frame
    layout = frame.sw_format.name if frame.sw_format else "nv12"
    return frame.reformat(format=_PLANAR_FORMATS.get(layout, layout), threads=1)

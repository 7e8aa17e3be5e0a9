"""What picture and sound share in reading a media file. Runs in a decoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import av
from av.container import InputContainer
from av.format import Flags

from reelcap.errors import BadClip, ErrorCode

REORDER_SECONDS = 1  # the most that a frame is shown after it is decoded
_LONGEST_PAUSE_SECONDS = 10


def open_container(file: BinaryIO) -> InputContainer:
    file.seek(0)
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open another file or host.
        options = {"protocol_whitelist": "none"}
        return av.open(file, "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        message = f"not a video, or cut off before its index: {error.strerror}"
        raise BadClip(ErrorCode.NOT_A_VIDEO, message) from None


@contextmanager
def until_damage() -> Iterator[None]:
    """Ends the block where the file is broken, breaks off, or grows a new stream."""
    try:
        yield
    except MemoryError:  # FFmpeg's is also an FFmpegError
        raise
    except (av.FFmpegError, OSError, IndexError):
        pass


def clock_may_jump(container: InputContainer) -> bool:
    """Tells whether the format lets timestamps jump, as a broadcast stream does."""
    return Flags.ts_discont in Flags(container.format.flags)


def is_clock_jump(step_seconds: float) -> bool:
    return not -REORDER_SECONDS < step_seconds < _LONGEST_PAUSE_SECONDS

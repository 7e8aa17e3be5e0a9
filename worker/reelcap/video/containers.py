"""What picture and sound share in reading a media file. Runs in a decoder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.format import Flags

from reelcap.errors import BadClip, ErrorCode
from reelcap.video import signatures

REORDER_SECONDS = 1  # the most that a frame is shown after it is decoded
LONGEST_PAUSE_SECONDS = 10
_DESCRIBED_CODECS = {"h264", "hevc"}


def open_container(file: BinaryIO, hwaccel: HWAccel | None = None) -> InputContainer:
    if video := open_motion_photo(file):
        return video
    if description := signatures.known_non_video(file):
        raise BadClip(ErrorCode.NOT_A_VIDEO, f"not a video: {description}")
    try:
        return _open(file, signatures.demuxer(file), hwaccel)
    except (av.FFmpegError, OSError) as error:
        message = f"not a video, or cut off before its index: {error.strerror}"
        raise BadClip(ErrorCode.NOT_A_VIDEO, message) from None


def open_for_picture(file: BinaryIO, hwaccel: HWAccel | None = None) -> InputContainer:
    """FFmpeg decodes a frame to learn about a stream. A usual MP4's header says enough."""
    if signatures.is_mp4(file) and not hwaccel:
        with suppress(av.FFmpegError, OSError):
            container = _open(file, None, codec_whitelist="none")
            codecs = [stream.codec_context for stream in container.streams.video]
            if all(each and each.name in _DESCRIBED_CODECS and each.width for each in codecs):
                return container
            container.close()
    return open_container(file, hwaccel)


def open_motion_photo(file: BinaryIO) -> InputContainer | None:
    """Opens the video inside a photo, if it holds one."""
    if video := signatures.motion_photo_video(file):
        with suppress(av.FFmpegError, OSError):  # If its video is cut off, it is still a photo.
            return _open(video, "mp4")
    return None


def _open(
    file: BinaryIO, demuxer: str | None, hwaccel: HWAccel | None = None, **options: str
) -> InputContainer:
    file.seek(0)
    # With no protocol allowed, a playlist cannot make FFmpeg open another file or host.
    options["protocol_whitelist"] = "none"
    return av.open(
        file, "r", demuxer, container_options=options, metadata_errors="replace", hwaccel=hwaccel
    )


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
    return not -REORDER_SECONDS < step_seconds < LONGEST_PAUSE_SECONDS

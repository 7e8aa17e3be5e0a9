"""Opens a media file for FFmpeg, and nothing beyond it. Runs in a decoder."""

from typing import BinaryIO

import av
from av.container import InputContainer

from reelcap.errors import BadClip, ErrorCode


def open_container(file: BinaryIO) -> InputContainer:
    file.seek(0)
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open another file or host.
        options = {"protocol_whitelist": "none"}
        return av.open(file, "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        message = f"not a video, or cut off before its index: {error.strerror}"
        raise BadClip(ErrorCode.NOT_A_VIDEO, message) from None

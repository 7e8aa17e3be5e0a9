"""Chooses a file's video stream, and sets up its codec. Runs in a decoder."""

from typing import cast

import av
from av.stream import Disposition

from reelcap.errors import BadClip, ErrorCode
from reelcap.util.processes import usable_cores

MAX_PIXELS = 8192 * 8192
_TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # FFmpeg can draw a text file as a video
# FFmpeg's own decoders ignore the alpha plane that WebM stores beside the picture.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
LARGE_PIXELS = 1280 * 720
_MAX_THREADS = 4  # each holds frames of its own


def main_stream(container: av.container.InputContainer) -> av.VideoStream:
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context
        and stream.codec_context.name not in _TEXT_CODECS
        and not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        held = "sound but no picture" if container.streams.audio else "no picture that can be read"
        raise BadClip(ErrorCode.NOT_A_VIDEO, f"the file has {held}")

    def rank(each: av.VideoStream) -> tuple[bool, bool, int]:
        is_moving = each.frames != 1  # Cover art is not always marked, but has a single frame.
        return is_moving, bool(each.disposition & Disposition.default), each.width * each.height

    stream = max(streams, key=rank)
    check_frame_size(stream.width, stream.height)
    return stream


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        message = f"{width}x{height} is past the limit of {MAX_PIXELS} pixels a frame"
        raise BadClip(ErrorCode.LIMIT_EXCEEDED, message)


def codec_for(stream: av.VideoStream, is_sparse: bool) -> av.VideoCodecContext:
    codec = stream.codec_context
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and codec.name in _ALPHA_DECODERS:
        codec = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[codec.name], "r"))
    codec.options = {"max_pixels": str(MAX_PIXELS)}  # the size may change midway
    codec.thread_count = 1  # the other cores have clips of their own
    # Threads work on successive frames, and lone key frames give them nothing to share.
    if stream.width * stream.height >= LARGE_PIXELS and not (is_sparse or codec.is_hwaccel):
        codec.thread_count, codec.thread_type = min(usable_cores(), _MAX_THREADS), "AUTO"
    return codec

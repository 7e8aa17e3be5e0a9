"""Telling a live stream from a file, by its headers, its first bytes and how long it goes on."""

import re
import time
from collections.abc import Callable, Iterator

from reelcap.errors import BadClip, ErrorCode
from reelcap.sources.remote import Headers, Reply, stated_length

LIVE_SCHEMES = {"rtsp", "rtsps", "rtmp", "rtmps", "rtmpt", "srt", "rtp", "udp", "rist", "mms"}
MAX_SECONDS, MAX_BYTES = 8, 256 * 2**20  # A body with no sign of an end gets no more.

_ADVICE = "caption live video with `reelcap watch`"
_HEAD_BYTES = 4096
_PLAYLIST = re.compile(rb"(\xef\xbb\xbf)?\s*#EXTM3U")
# Each of these starts by stating a size or an index, so it was finished before it was sent.
_FINISHED = re.compile(
    rb"....(ftyp|moov|mdat|wide|free)(?!.*(mvex|moof))"  # MP4 that is not fragmented
    rb"|RIFF(?!\0{4}|\xff{4})"  # AVI
    rb"|\x1aE\xdf\xa3.{,64}?\x18S\x80g(?!\x01\xff{7}|\xff)",  # Matroska
    re.DOTALL,
)


def live_stream(sign: str) -> BadClip:
    return BadClip(ErrorCode.UNSUPPORTED_SOURCE, f"{sign}; {_ADVICE}")


def is_finished_file(start: bytes) -> bool:
    return bool(_FINISHED.match(start[:_HEAD_BYTES]))


def check_headers(headers: Headers) -> None:
    if headers.get("content-type", "").lower().startswith("multipart/x-mixed-replace"):
        raise live_stream("it is a camera's stream of pictures, which has no end")
    if stated_length(headers) is None and any(n.startswith(("icy-", "ice-")) for n in headers):
        raise live_stream("it is an Icecast stream, which has no end")


def finite_blocks(reply: Reply, states_size: Callable[[], bool]) -> Iterator[bytes]:
    """Yields the body, and raises once it seems endless. `states_size` asks the server again."""
    if reply.span and reply.span.start:
        yield from reply.blocks
        return
    is_file = (
        stated_length(reply.headers) is not None
        or reply.version.size_bytes is not None
        or reply.version.is_reliable
    )
    started, head, size_bytes, repeats = time.monotonic(), b"", 0, False
    for block in reply.blocks:
        if len(head) < _HEAD_BYTES:
            head += block[: _HEAD_BYTES - len(head)]
            if _PLAYLIST.match(head):
                problem = "it is an HLS or M3U playlist, which only names other files"
                advice = f"give the video as one file, or {_ADVICE}"
                raise BadClip(ErrorCode.NOT_A_VIDEO, f"not a video: {problem}; {advice}")
        elif not is_file:
            repeats = repeats or head[:256] in block  # A finished file is being sent in a loop.
        size_bytes, seconds = size_bytes + len(block), time.monotonic() - started
        is_long = size_bytes > MAX_BYTES or seconds > MAX_SECONDS
        is_suspect = is_long and not is_file and (repeats or not is_finished_file(head))
        if is_suspect and not (is_file := states_size()):
            sent = f"{size_bytes / 1e6:.1f} MB and {seconds:.0f} s"
            raise live_stream(f"it states no length and has not ended after {sent}")
        yield block

"""What a file's first bytes say that it is, where FFmpeg's own guess will not do."""

import io
import re
from typing import BinaryIO

_HEAD_BYTES = 1024
_MAX_PHOTO_BYTES = 128 * 2**20
_JPEG = rb"\xff\xd8\xff"
_HEIF = rb"....ftyp(hei[cxms]|hev[cx]|mif[12]|msf1|avi[fs])"
_MP4_START = re.compile(rb"\0\0\0[\x10-\x80]ftyp(mp4|iso|qt  |avc1|3gp|M4V)")
# FFmpeg trusts these signatures so little that a picture's data can pass for MPEG-TS or MP3.
_DEMUXERS = {
    _JPEG: "jpeg_pipe",
    rb"BM....\0\0\0\0": "bmp_pipe",
    rb"II\*\0|MM\0\*": "tiff_pipe",
}
_PLAYLIST = "playlist, which only names other files; give the video as one file"
_MISTAKEN_FOR_VIDEO = {
    rb"#EXTM3U": f"it is an HLS or M3U {_PLAYLIST}",
    rb"<.*<MPD\b|<MPD\b": f"it is a DASH {_PLAYLIST}",
    rb"ffconcat|\[playlist\]|<asx\b": f"it is a {_PLAYLIST}",
    rb"<!doctype html|<html|<.*<html": "it is a web page; give the address of the video file",
}


def demuxer(file: BinaryIO) -> str | None:
    """Names the FFmpeg format that must read the file, or none if FFmpeg may choose."""
    return next((name for start, name in _DEMUXERS.items() if _starts_with(file, start)), None)


def is_webp(file: BinaryIO) -> bool:
    return _starts_with(file, rb"RIFF....WEBP")


def is_mp4(file: BinaryIO) -> bool:
    return _starts_with(file, _MP4_START.pattern)


def is_heif(file: BinaryIO) -> bool:
    """Tells whether it is a picture in HEIF's container, as HEIC and AVIF are."""
    return _starts_with(file, _HEIF)


def motion_photo_video(file: BinaryIO) -> BinaryIO | None:
    """Finds the MP4 that a phone appends to a JPEG or HEIC. Makers differ in how they mark it."""
    if not (_starts_with(file, _JPEG) or is_heif(file)):
        return None
    if file.seek(0, io.SEEK_END) > _MAX_PHOTO_BYTES:  # It is a stream of JPEGs.
        return None
    file.seek(0)
    found = _MP4_START.search(content := file.read())
    return io.BytesIO(content[found.start() :]) if found else None


def known_non_video(file: BinaryIO) -> str | None:
    """Says what the file is, if it is text that people take for a video."""
    for start, description in _MISTAKEN_FOR_VIDEO.items():
        if _starts_with(file, rb"(?i)(\xef\xbb\xbf)?\s*(%s)" % start):
            return description
    return None


def _starts_with(file: BinaryIO, pattern: bytes) -> bool:
    file.seek(0)
    return bool(re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL))

"""Small pictures of a captioned clip, from a second look at its file."""

import io
import logging
import threading
from dataclasses import dataclass

import numpy as np
from PIL import Image

from reelcap.errors import ReelcapError
from reelcap.messages import CaptionEvent, Segment, Video
from reelcap.sources.opener import SourceOpener
from reelcap.util.display import printable
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import StillsRequest

log = logging.getLogger(__name__)

_FEWEST, _MOST = 4, 12
_SIDE, _QUALITY = 192, 60


@dataclass(frozen=True)
class Thumbnail:
    time_seconds: float
    webp: bytes
    size: tuple[int, int]


def thumbnails(
    uri: str, caption: CaptionEvent, decoders: DecoderPool, cancelled: threading.Event
) -> list[Thumbnail]:
    """`uri` has the secrets that the caption's lacks. A clip that is gone by now gets none."""
    times, size = _times(caption.segments), _size(caption.video)
    try:
        with SourceOpener().open(uri, cancelled) as media:
            pictures = decoders.stills(media.file, StillsRequest(tuple(times), _SIDE), cancelled)
    except ReelcapError as error:
        log.warning("%s has no thumbnails: %s", printable(caption.clip_id), error)
        return []
    return [
        Thumbnail(time_seconds, _webp(picture, size), size)
        for time_seconds, picture in zip(times, pictures, strict=False)
    ]


def _times(segments: list[Segment]) -> list[float]:
    """Evenly spread over a clip of few scenes; else the middles of the longest."""
    if len(segments) < _FEWEST:
        start, end = segments[0].start_seconds, segments[-1].end_seconds
        return [start + (end - start) * (index + 0.5) / _FEWEST for index in range(_FEWEST)]
    longest = sorted(segments, key=lambda each: each.start_seconds - each.end_seconds)[:_MOST]
    return sorted((each.start_seconds + each.end_seconds) / 2 for each in longest)


def _size(video: Video) -> tuple[int, int]:
    scale = _SIDE / max(video.width, video.height)
    return max(1, round(video.width * scale)), max(1, round(video.height * scale))


def _webp(picture: np.ndarray, size: tuple[int, int]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).resize(size).save(file, "webp", quality=_QUALITY, method=2)
    return file.getvalue()

"""Collects results with their thumbnails, and fills page.html with them."""

import base64
import io
import logging
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import jinja2
import numpy as np
from PIL import Image

from reelcap.errors import ReelcapError, UsageError
from reelcap.messages import CaptionEvent, ClipEvent, Result, Segment, Video
from reelcap.settings import DecoderSettings
from reelcap.sources.opener import SourceOpener, local_path
from reelcap.sources.uris import is_local
from reelcap.util.atomic_files import check_writable, write_atomically
from reelcap.util.display import clock_in_seconds, printable
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import StillsRequest

MAX_CLIPS = 5000  # some 100 MB; a browser opens no more with ease
log = logging.getLogger(__name__)

_MIN_THUMBNAILS, _MAX_THUMBNAILS = 4, 12
_SIDE, _QUALITY = 192, 60
_SHARE_OF_ROOM = 0.8  # A cut is placed only to within a sample.


@dataclass(frozen=True)
class Thumbnail:
    time_seconds: float
    start_seconds: float  # of the segment that it shows
    webp: bytes
    size: tuple[int, int]


def thumbnails(
    uri: str, caption: CaptionEvent, decoders: DecoderPool, cancelled: threading.Event
) -> list[Thumbnail]:
    """Reads the clip again by `uri`, which keeps its credentials. A clip that is gone gets none."""
    times, size = _times(caption.segments), _size(caption.video)
    request = StillsRequest(tuple(times), _SIDE, _slack_seconds(times, caption.segments))
    try:
        with SourceOpener().open(uri, cancelled) as media:
            pictures = decoders.stills(media.file, request, cancelled)
    except ReelcapError as error:
        log.warning("%s has no thumbnails: %s", printable(caption.clip_id), error)
        return []
    return [
        Thumbnail(
            time_seconds, _start_before(time_seconds, caption.segments), _webp(picture, size), size
        )
        for time_seconds, picture in zip(times, pictures, strict=False)
    ]


def _times(segments: list[Segment]) -> list[float]:
    """Spreads times evenly if there are few scenes, or else takes the longest scenes' middles."""
    if len(segments) < _MIN_THUMBNAILS:
        start, end = segments[0].start_seconds, segments[-1].end_seconds
        return [
            start + (end - start) * (index + 0.5) / _MIN_THUMBNAILS
            for index in range(_MIN_THUMBNAILS)
        ]
    longest = sorted(segments, key=lambda each: each.start_seconds - each.end_seconds)[
        :_MAX_THUMBNAILS
    ]
    return sorted((each.start_seconds + each.end_seconds) / 2 for each in longest)


def _slack_seconds(times: list[float], segments: list[Segment]) -> float:
    """A key frame may stand in for a time, if it is in that scene and nearer to no other time."""
    bounds = [segments[0].start_seconds, *(segment.end_seconds for segment in segments)]
    to_bound = np.abs(np.subtract.outer(times, bounds)).min()
    return _SHARE_OF_ROOM * float(min(to_bound, np.diff(times).min() / 2))


def _start_before(time_seconds: float, segments: list[Segment]) -> float:
    return max(each.start_seconds for each in segments if each.start_seconds <= time_seconds)


def _sources(uri: str, page: Path) -> list[str]:
    """Names a local clip from the page, in case they are moved together, and then in full.

    A URL is left out, since it may hold a secret, and the page asks nothing of the network.
    """
    if not is_local(uri):
        return []
    path = local_path(uri).resolve()
    return [quote(os.fsencode(os.path.relpath(path, page.resolve().parent))), path.as_uri()]


def _size(video: Video) -> tuple[int, int]:
    scale = _SIDE / max(video.width, video.height)
    return max(1, round(video.width * scale)), max(1, round(video.height * scale))


def _webp(picture: np.ndarray, size: tuple[int, int]) -> bytes:
    return thumbnail_webp(Image.fromarray(picture).resize(size))


def thumbnail_webp(picture: Image.Image) -> bytes:
    """Shrinks the picture in place if it is larger than a thumbnail."""
    picture.thumbnail((_SIDE, _SIDE))
    file = io.BytesIO()
    picture.save(file, "webp", quality=_QUALITY, method=2)
    return file.getvalue()


@dataclass(frozen=True)
class _Card:
    result: Result
    thumbnails: Future[list[Thumbnail]] | None
    references: Sequence[str]
    sources: list[str]


class Report:
    """Create it before captioning, so that a page that cannot be written wastes no work."""

    def __init__(self, path: Path, clips: int, overwrite: bool, settings: DecoderSettings) -> None:
        if clips > MAX_CLIPS:
            raise UsageError(f"a report takes up to {MAX_CLIPS} clips, not {clips}; name fewer")
        _check_free(path, overwrite)
        self._path, self._cards = path, list[_Card]()
        self._decoders, self._cancelled = DecoderPool(settings), threading.Event()
        self._threads = ThreadPoolExecutor(self._decoders.size)

    def add(self, event: ClipEvent, result: Result, references: Sequence[str] = ()) -> None:
        pictures, sources = None, []
        if isinstance(result, CaptionEvent):
            work = (event.uri, result, self._decoders, self._cancelled)
            pictures = self._threads.submit(thumbnails, *work)
            sources = _sources(event.uri, self._path)
        self._cards.append(_Card(result, pictures, references, sources))

    def save(self, scores: Mapping[str, float] = {}) -> None:
        write_page(self._path, "page.html", cards=self._cards, scores=scores)

    def close(self) -> None:
        self._cancelled.set()
        self._threads.shutdown(cancel_futures=True)
        self._decoders.close()


def write_page(path: Path, template: str, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reelcap.cli.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["clock"] = lambda time: clock_in_seconds(time).removeprefix("00:")
    page = environment.get_template(template).render(values)
    write_atomically({path.resolve(): page.encode()})


def _check_free(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"--report needs a file name that ends in .html, not {path}")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists; choose another name, or add --overwrite")
    check_writable(path.parent)

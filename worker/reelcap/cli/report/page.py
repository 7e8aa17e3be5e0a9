"""Collects results with their thumbnails, and fills page.html with them."""

import base64
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jinja2

from reelcap.cli.report.thumbnails import Thumbnail, thumbnails
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipEvent, Result
from reelcap.settings import DecoderSettings
from reelcap.util.atomic_files import check_writable, write_atomically
from reelcap.util.display import clock_in_seconds
from reelcap.video.decoder_pool import DecoderPool

MAX_CLIPS = 5000  # some 100 MB; a browser opens no more with ease


@dataclass(frozen=True)
class _Card:
    result: Result
    thumbnails: Future[list[Thumbnail]] | None
    references: Sequence[str]


class Report:
    """Make it before the work, so that a page that cannot be written wastes none."""

    def __init__(self, path: Path, clips: int, overwrite: bool, settings: DecoderSettings) -> None:
        if clips > MAX_CLIPS:
            raise UsageError(f"a report takes up to {MAX_CLIPS} clips, not {clips}; name fewer")
        _check_free(path, overwrite)
        self._path, self._cards = path, list[_Card]()
        self._decoders, self._cancelled = DecoderPool(settings), threading.Event()
        self._threads = ThreadPoolExecutor(self._decoders.size)

    def add(self, event: ClipEvent, result: Result, references: Sequence[str] = ()) -> None:
        pictures = None
        if isinstance(result, CaptionEvent):
            work = (event.uri, result, self._decoders, self._cancelled)
            pictures = self._threads.submit(thumbnails, *work)
        self._cards.append(_Card(result, pictures, references))

    def save(self, scores: Mapping[str, float] = {}) -> None:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("reelcap.cli.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
        environment.filters["clock"] = lambda time: clock_in_seconds(time).removeprefix("00:")
        page = environment.get_template("page.html").render(cards=self._cards, scores=scores)
        write_atomically({self._path.resolve(): page.encode()})

    def close(self) -> None:
        self._cancelled.set()
        self._threads.shutdown(cancel_futures=True)
        self._decoders.close()


def _check_free(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"--report needs a file name that ends in .html, not {path}")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists; choose another name, or add --overwrite")
    check_writable(path.parent)

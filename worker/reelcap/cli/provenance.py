"""What each stored result was made from, so that `--resume` can tell which are out of date.

It is kept in a hidden file beside the results, since subtitles and CSV have no place for it.
"""

import hashlib
import json
import re
import time
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError

from reelcap.bundles.storage import MANIFEST_FILE, WEIGHTS_FILE
from reelcap.cli.transcript_files import cues_of
from reelcap.errors import ReelcapError
from reelcap.messages import NO_SECOND_OPINION, UNUSABLE_ANSWER, CaptionEvent, ClipEvent
from reelcap.settings import CaptionerSettings, DecoderSettings
from reelcap.sources.opener import SourceOpener, local_path
from reelcap.sources.uris import is_local, without_secrets

# Any other setting counts as one that changes results. Those that name files count by content.
_NOT_IN_RECIPE = {
    *DecoderSettings.model_fields,
    *"cache_dir device max_bytes max_work_seconds source_retry_seconds".split(),
    *"teacher_key teacher_timeout_seconds teacher_concurrency".split(),
    *"teacher_max_per_hour teacher_queue_seconds".split(),
    *"model genre_model blocked_words".split(),
}
# A link that is signed again names the same video. Other parameters may choose another.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|sig|signature|expires|policy|key-pair-id|(aws|google)access(key)?id|.*token"
    r"|s[eptrv]|spr|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)
_CHECKS_AT_ONCE = 8


class Freshness(Enum):
    CURRENT = auto()
    STALE = auto()
    UNRECORDED = auto()
    UNREACHABLE = auto()  # The video is gone for now, so its result could not be made again.


class _Entry(BaseModel):
    name: str
    recipe: str  # a digest of the event, the format, the settings and the models
    file: tuple[int, int] | None  # a local video's size and time of change
    started_at: float


class Provenance:
    def __init__(self, results: Path, layout: str, settings: CaptionerSettings) -> None:
        """`results` is a file, or a folder of subtitles."""
        self._results, self._layout, self._settings = results, layout, settings
        self._sources, self._started_at = SourceOpener(), time.time()
        self._planned: dict[str, _Entry] = {}

    def plan(self, events: dict[str, ClipEvent]) -> None:
        """Call it before any video is read, so that a change during the run is noticed later."""
        shared = self._layout + _settings_digest(self._settings)
        self._planned = {
            name: _Entry(
                name=name,
                recipe=hashlib.sha256((shared + _request(event)).encode()).hexdigest()[:32],
                file=_file_stamp(event.uri),
                started_at=self._started_at,
            )
            for name, event in events.items()
        }

    def check(self, events: dict[str, ClipEvent]) -> dict[str, Freshness]:
        """Takes planned events that have a stored result."""
        stored = {entry.name: entry for entry in self._stored()}

        def freshness(name: str) -> Freshness:
            return self._freshness(events[name].uri, stored.get(name), self._planned[name])

        with ThreadPoolExecutor(_CHECKS_AT_ONCE) as threads:
            return dict(zip(events, threads.map(freshness, events), strict=True))

    def record(self, name: str, result: CaptionEvent) -> None:
        """Call it once the result is written. A later entry replaces an earlier one."""
        entry = self._planned[name]
        if any(
            w.startswith(NO_SECOND_OPINION) and UNUSABLE_ANSWER not in w for w in result.warnings
        ):
            entry = entry.model_copy(update={"recipe": ""})  # The next run asks again.
        with self._path.open("a", encoding="utf-8") as file:
            # The line break comes first, so that an entry that was cut off spoils no other.
            file.write(f"\n{entry.model_dump_json()}")

    def forget_all(self) -> None:
        self._path.unlink(missing_ok=True)

    @property
    def _path(self) -> Path:
        if self._results.is_dir():
            return self._results / ".reelcap-resume"
        real = self._results.resolve()
        return real.with_name(f".{real.name[-60:]}.reelcap-resume")

    def _stored(self) -> Iterable[_Entry]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            with suppress(ValidationError):
                yield _Entry.model_validate_json(line)

    def _freshness(self, uri: str, then: _Entry | None, now: _Entry) -> Freshness:
        if is_local(uri):
            if not now.file:
                return Freshness.UNREACHABLE
            is_same_video = then is not None and then.file == now.file
        else:
            try:
                modified_at = self._sources.modified_at(uri)
            except ReelcapError:
                return Freshness.UNREACHABLE
            # Servers round the time down to a second.
            is_same_video = bool(then and modified_at and modified_at < int(then.started_at))
        if then is None:
            return Freshness.UNRECORDED
        return Freshness.CURRENT if is_same_video and then.recipe == now.recipe else Freshness.STALE


def _file_stamp(uri: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError, ReelcapError):
        if is_local(uri):
            status = local_path(uri).stat()
            return status.st_size, status.st_mtime_ns
    return None


def _request(event: ClipEvent) -> str:
    query = [
        pair for pair in parse_qsl(event.uri.partition("?")[2]) if not _SIGNING.fullmatch(pair[0])
    ]
    fields = event.model_dump_json(exclude={"uri"}, exclude_none=True)
    cues = [cue.model_dump() for cue in cues_of(event)]
    return json.dumps([without_secrets(event.uri, was_opened=True), query, fields, *cues])


def _settings_digest(settings: CaptionerSettings) -> str:
    folders = (settings.model, settings.genre_model)
    files = [folder / name for folder in folders for name in (MANIFEST_FILE, WEIGHTS_FILE)]
    # A missing file is reported when the model is loaded.
    checksums = [
        zlib.crc32(f.read_bytes()) for f in (*files, settings.blocked_words) if f.is_file()
    ]
    return f"{checksums}{settings.model_dump_json(exclude=_NOT_IN_RECIPE)}"

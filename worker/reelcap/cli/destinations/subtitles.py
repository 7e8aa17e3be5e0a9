"""A subtitle file for each clip."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from reelcap.cli.destinations.base import IfThere, format_for
from reelcap.cli.destinations.files import (
    FileDestination,
    already_there,
    replace_file,
    to_redo,
    writing,
)
from reelcap.cli.provenance import Freshness
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipEvent, Result
from reelcap.settings import CaptionerSettings


class Subtitles(FileDestination):
    """A file for each clip, in the folder `out`; or for one clip, the file `out`."""

    def __init__(
        self, layout: str, out: Path, if_there: IfThere, settings: CaptionerSettings
    ) -> None:
        super().__init__(layout, out, if_there, settings)
        self._stale: set[str] = set()

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        self._format = format_for(self._layout, events, self._settings)
        paths = [self._path(event.clip_id) for event in events]
        if len({str(path).casefold() for path in paths}) < len(paths):
            raise UsageError("two clips would share a file; give --out a folder, and clips own ids")
        with writing(self._out):
            is_there = [path.exists() for path in paths]
            paths[0].parent.mkdir(parents=True, exist_ok=True)
        if any(is_there) and self._if_there == "refuse":
            raise already_there(paths[is_there.index(True)])
        self._provenance.plan({self._name(event): event for event in events})
        if self._if_there != "resume":
            return list(events)
        stored = {self._name(e): e for e, there in zip(events, is_there, strict=True) if there}
        # A file with no record may be the user's own work.
        self._stale = to_redo(self._provenance.check(stored), {Freshness.STALE}, self._out)
        return [e for e in events if self._name(e) in self._stale or self._name(e) not in stored]

    def write(self, event: ClipEvent, result: Result) -> None:
        path = self._path(event.clip_id)
        with writing(path):
            if isinstance(result, CaptionEvent):
                replace_file(path, self._format.render(result))
                self._provenance.record(self._name(event), result)
            elif self._name(event) in self._stale:
                path.unlink(missing_ok=True)

    def _name(self, event: ClipEvent) -> str:
        return event.clip_id + self._format.suffix_per_clip

    def _path(self, clip_id: str) -> Path:
        if self._out.suffix.lower() == (suffix := self._format.suffix_per_clip):
            return self._out
        # An id from a list or a URL must not lead out of the folder.
        parts = [part for part in PurePosixPath(clip_id).parts if part.strip("./")]
        return self._out / f"{'/'.join(parts).replace(chr(0), '') or 'clip'}{suffix}"

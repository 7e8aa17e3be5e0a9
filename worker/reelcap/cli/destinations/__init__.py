"""Where `reelcap caption` writes. Nothing is overwritten unasked, and a run can be resumed."""

import sys
from collections.abc import Sequence
from pathlib import Path

from reelcap.cli.destinations.base import Destination, IfThere, format_for
from reelcap.cli.destinations.one_file import OneFile
from reelcap.cli.destinations.subtitles import Subtitles
from reelcap.cli.output_formats import FORMATS
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipEvent, Result
from reelcap.settings import CaptionerSettings
from reelcap.util.display import printable
from reelcap.util.progress import print_beside_progress


def destination(
    layout: str, out: Path | None, if_there: IfThere, settings: CaptionerSettings
) -> Destination:
    if out is None:
        return Stdout(layout, settings)
    kind = Subtitles if FORMATS[layout].suffix_per_clip else OneFile
    return kind(layout, out, if_there, settings)


class Stdout(Destination):
    def __init__(self, layout: str, settings: CaptionerSettings) -> None:
        self._layout, self._settings, self._format = layout, settings, FORMATS[layout]

    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        if self._format.suffix_per_clip and len(events) > 1:
            raise UsageError(f"each clip needs its own {self._layout} file; add --out FOLDER")
        self._format = format_for(self._layout, events, self._settings)
        print(self._format.header, end="")
        return list(events)

    def write(self, event: ClipEvent, result: Result) -> None:
        # A failure is on stderr already; only tables and JSON also give it a row.
        if isinstance(result, CaptionEvent) or self._format.has_failure_rows:
            text = self._format.render(result)
            if self._layout == "csv" and sys.stdout.isatty():  # CSV has no escapes of its own.
                text = "\n".join(map(printable, text.split("\n")))
            print_beside_progress(text)

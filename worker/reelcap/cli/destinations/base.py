"""What every destination does, and the format that a run needs."""

from collections.abc import Sequence
from typing import Literal, Protocol

from reelcap.cli.output_formats import FORMATS, Format, csv_format
from reelcap.cli.transcript_files import cues_of
from reelcap.errors import UsageError
from reelcap.messages import ClipEvent, Result
from reelcap.pipeline.result_files import CSV_COLUMNS
from reelcap.settings import CaptionerSettings

IfThere = Literal["refuse", "overwrite", "resume"]


class Destination(Protocol):
    def prepare(self, events: Sequence[ClipEvent]) -> list[ClipEvent]:
        """Returns the events that are still to do. It replaces no file, since the run may fail."""

    def write(self, event: ClipEvent, result: Result) -> None: ...

    def finish(self) -> None:
        """Is called after the last result has been written."""
        return


def format_for(layout: str, events: Sequence[ClipEvent], settings: CaptionerSettings) -> Format:
    if layout not in ("csv", "json") and any(event.include_embedding for event in events):
        raise UsageError(f"{layout} has no place for embeddings; add --json or --format csv")
    if layout.startswith("speech-") and not _has_timed_speech(events, settings):
        raise UsageError(f"{layout} needs timed words; add --speech, or subtitles as --transcript")
    return csv_format(csv_columns(events, settings)) if layout == "csv" else FORMATS[layout]


def _has_timed_speech(events: Sequence[ClipEvent], settings: CaptionerSettings) -> bool:
    return settings.speech or any(map(cues_of, events))


def csv_columns(events: Sequence[ClipEvent], settings: CaptionerSettings) -> list[str]:
    """Adds a column for each thing that the run asks for."""
    has_embeddings = any(event.include_embedding for event in events)
    optional = {
        "metadata": any(event.metadata is not None for event in events),
        "transcript": settings.speech,
        "embedding_version": has_embeddings,
        "embedding": has_embeddings,
        "second_embedding_version": has_embeddings,
        "second_embedding_int8": has_embeddings,
        "speech_segments": _has_timed_speech(events, settings),
        "captioned_by": settings.teacher_model is not None,
    }
    return CSV_COLUMNS + [name for name, is_wanted in optional.items() if is_wanted]

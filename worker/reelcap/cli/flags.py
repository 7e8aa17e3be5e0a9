"""Flags that several commands share, and one for each setting."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic.fields import FieldInfo

from reelcap.errors import UsageError
from reelcap.inputs import Fields, events_for, listed_clips, named_clips
from reelcap.messages import ClipEvent
from reelcap.settings import DecoderSettings, Settings
from reelcap.sidecars import with_transcripts

if TYPE_CHECKING:
    from reelcap.report.page import Report


S = TypeVar("S", bound=Settings)


def add_settings(parser: argparse.ArgumentParser, kind: type[Settings]) -> None:
    group = parser.add_argument_group("settings", "--some-name is also REELCAP_SOME_NAME")
    for name, field in kind.model_fields.items():
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        default = f" (default: {shown})" if (shown := shown_default(field)) else ""
        group.add_argument(
            f"--{name.replace('_', '-')}", help=f"{field.description}{default}", **options
        )


def shown_default(field: FieldInfo) -> str:
    default = None if field.default_factory else field.default
    if isinstance(default, tuple):
        return ",".join(default)
    return str(getattr(default, "get_secret_value", lambda: default)() or "")


def given_settings(arguments: argparse.Namespace, kind: type[S]) -> S:
    flags = {name: getattr(arguments, name) for name in kind.model_fields}
    return kind.load(**{name: value for name, value in flags.items() if value is not None})


def add_clips(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="a file, folder or URL")
    parser.add_argument(
        "--list",
        type=Path,
        action="append",
        default=[],
        dest="lists",
        metavar="FILE",
        help="clips as JSON lines, a table with a uri column, or one a line",
    )
    parser.add_argument("--start-seconds", type=float, metavar="S", help="where to start")
    parser.add_argument("--end-seconds", type=float, metavar="S", help="where to stop")
    parser.add_argument(
        "--tag", action="append", dest="tags", metavar="TAG", help="known to be there; repeatable"
    )
    parser.add_argument(
        "--transcript",
        type=Path,
        metavar="PATH",
        help="a .txt, .srt or .vtt file; or a folder of them, named as the clips are",
    )
    parser.add_argument(
        "--include-embedding", action="store_true", default=None, help="also give CLIP vectors"
    )


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", type=Path, metavar="HTML", help="also write a page with pictures of each clip"
    )


@contextmanager
def given_report(
    path: Path | None, clips: int, overwrite: bool, settings: DecoderSettings
) -> Iterator["Report | None"]:
    if path is None:
        yield None
        return
    from reelcap.report.page import Report

    with closing(Report(path, clips, overwrite, settings)) as report:
        yield report


def given_clips(arguments: argparse.Namespace) -> list[Fields]:
    if not (arguments.inputs or arguments.lists):
        raise UsageError("name a file, folder or URL, or give --list")
    named = [clip for name in arguments.inputs for clip in named_clips(name)]
    return named + [clip for path in arguments.lists for clip in listed_clips(path)]


def given_events(
    clips: list[Fields], arguments: argparse.Namespace, **more: Any
) -> list[ClipEvent]:
    """Flags fill in what a list leaves open."""
    names = ("start_seconds", "end_seconds", "tags", "include_embedding")
    defaults = {name: getattr(arguments, name) for name in names} | more
    events = events_for([defaults | clip for clip in clips])
    return with_transcripts(events, arguments.transcript) if arguments.transcript else events


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number from 1")
    return int(text)

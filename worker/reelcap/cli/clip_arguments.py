"""The clips that `caption` and `submit` are given."""

import argparse
from pathlib import Path
from typing import Any

from reelcap.cli.clip_lists import Fields, listed_clips, named_clips
from reelcap.cli.sidecars import with_transcripts
from reelcap.errors import UsageError
from reelcap.messages import ClipEvent
from reelcap.sources.clip_ids import events_for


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

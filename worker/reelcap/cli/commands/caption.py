import argparse
from pathlib import Path

from reelcap.cli import flags
from reelcap.cli.batch import add_report, caption_all, given_report
from reelcap.cli.clip_lists import FoundClip, add_clips, given_clips, given_events
from reelcap.cli.destinations import destination
from reelcap.cli.output_formats import FORMATS
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent, ClipFailure
from reelcap.settings import CaptionerSettings
from reelcap.sources.folders import is_named_as_video

_FORMAT_OF_SUFFIX = {f".{name}": name for name in FORMATS} | {".jsonl": "json", ".ndjson": "json"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_clips(parser)
    layout = parser.add_mutually_exclusive_group()
    layout.add_argument("--format", choices=FORMATS, help="default: by --out's suffix, else text")
    layout.add_argument(
        "--json",
        action="store_const",
        dest="format",
        const="json",
        help="a line per input, in order",
    )
    parser.add_argument("--out", type=Path, metavar="PATH", help="a file; for subtitles, a folder")
    add_report(parser)
    choices = parser.add_mutually_exclusive_group()
    meanings = {
        "resume": "skip clips whose result in --out is up to date",
        "overwrite": "replace --out and --report",
    }
    for name, meaning in meanings.items():
        choices.add_argument(
            f"--{name}", action="store_const", dest="if_there", const=name, help=meaning
        )
    flags.add_settings(parser, CaptionerSettings)


def run(arguments: argparse.Namespace) -> int:
    settings = flags.given_settings(arguments, CaptionerSettings)
    suffix = arguments.out.suffix.lower() if arguments.out else ""
    layout = arguments.format or _FORMAT_OF_SUFFIX.get(suffix, "text")
    overwrite = arguments.if_there == "overwrite"
    if arguments.if_there and not (arguments.out or (arguments.report and overwrite)):
        raise UsageError(f"--{arguments.if_there} needs --out")
    if arguments.out and arguments.report and arguments.out.resolve() == arguments.report.resolve():
        raise UsageError("--out and --report name the same file; change one")
    if arguments.if_there == "resume" and arguments.report and arguments.report.exists():
        raise UsageError(f"{arguments.report} exists; give this run's --report another name")
    output = destination(layout, arguments.out, arguments.if_there or "refuse", settings)
    clips = given_clips(arguments)
    events, transcript_problems = given_events(clips, arguments)
    # In a folder, a file with an unknown suffix or none may turn out to be anything.
    doubtful = {
        event.uri
        for clip, event in zip(clips, events, strict=True)
        if isinstance(clip, FoundClip) and not is_named_as_video(event.uri)
    }
    has_failed = bool(transcript_problems)
    with given_report(arguments.report, len(events), overwrite, settings) as report:
        for event, result in caption_all(output.prepare(events), settings, doubtful):
            has_failed |= isinstance(result, ClipFailure)
            if isinstance(result, CaptionEvent) and (problem := transcript_problems.get(event.uri)):
                result = result.model_copy(update={"warnings": [*result.warnings, problem]})
            output.write(event, result)
            if report:
                report.add(event, result)
        output.finish()
        if report:
            report.save()
    return int(has_failed)

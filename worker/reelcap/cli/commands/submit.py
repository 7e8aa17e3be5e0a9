import argparse
import logging
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from reelcap.cli import flags
from reelcap.cli.clip_lists import add_clips, given_clips, given_events
from reelcap.cli.output_formats import as_text
from reelcap.errors import ServiceDown
from reelcap.messages import ClipEvent, ClipFailure
from reelcap.settings.services import KafkaSettings
from reelcap.sources.uris import scheme_of, without_secrets
from reelcap.util.display import printable
from reelcap.util.progress import print_beside_progress, progress_bar

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_clips(parser)
    parser.add_argument(
        "--frame-stride", type=flags.positive_int, metavar="N", help="sample every nth frame"
    )
    parser.add_argument(
        "--keyframes-only",
        action=argparse.BooleanOptionalAction,
        help="decode key frames alone (default: as the worker is set)",
    )
    parser.add_argument(
        "--label", action="append", dest="labels", metavar="LABEL", help="to score; repeatable"
    )
    parser.add_argument(
        "--unchecked", action="store_true", help="send paths as they are: only workers see them"
    )
    parser.add_argument(
        "--wait", action="store_true", help="until every clip has its result; then sum them up"
    )
    flags.add_settings(parser, KafkaSettings)


def run(arguments: argparse.Namespace) -> int:
    settings = flags.given_settings(arguments, KafkaSettings)
    arguments.lists += [Path(name) for name in arguments.inputs if _is_list(name)]
    arguments.inputs = [name for name in arguments.inputs if not _is_list(name)]
    given, clips = given_clips(arguments), []
    for clip in given:
        if scheme_of(uri := clip["uri"]) or arguments.unchecked:
            clips.append(clip)
        elif os.path.exists(uri):
            clips.append(clip | {"uri": os.path.abspath(uri)})
        else:
            shown = printable(without_secrets(uri))
            log.error("there is no %s; if only workers see it, add --unchecked", shown)
    events, transcript_problems = given_events(
        clips,
        arguments,
        frame_stride=arguments.frame_stride,
        labels=arguments.labels,
        keyframes_only=arguments.keyframes_only,
    )
    send = _send_and_wait if arguments.wait else _send
    is_all_well = bool(events) and send(settings, events)
    return int(len(clips) < len(given) or bool(transcript_problems) or not is_all_well)


def _send(settings: KafkaSettings, events: list[ClipEvent]) -> bool:
    from reelcap.stream.submit import submit

    for event, _ in zip(events, submit(settings, events), strict=True):
        print(printable(event.clip_id))
    return True


def _send_and_wait(settings: KafkaSettings, events: list[ClipEvent]) -> bool:
    from reelcap.stream.submit import Results, submit
    from reelcap.stream.topics import members

    results, started = Results(settings), time.monotonic()
    sent = list(progress_bar("Sending", len(events), submit(settings, events)))
    with suppress(ServiceDown):  # we may have no right to ask
        if not members(settings):
            log.info("no worker is in the group %s yet; run `reelcap worker`", settings.group_id)
    captioned, failed = 0, Counter[str]()
    try:
        for result in progress_bar("Captioning", len(sent), results.of(sent)):
            if isinstance(result, ClipFailure):
                failed[result.error.code] += 1
                print_beside_progress(f"reelcap: {as_text(result)}", sys.stderr)
            else:
                captioned += 1
    finally:  # also after Ctrl-C, which takes no clip back
        print(_summary(len(sent), captioned, failed, time.monotonic() - started))
    return not failed


def _summary(sent: int, captioned: int, failed: Counter[str], seconds: float) -> str:
    parts = [f"{captioned} of {sent} captioned in {seconds:.1f} s"]
    parts += [f"{count} {code}" for code, count in failed.most_common()]
    if waiting := sent - captioned - failed.total():
        parts.append(f"{waiting} still queued")
    return ", ".join(parts)


def _is_list(name: str) -> bool:
    return not scheme_of(name) and name.lower().endswith((".csv", ".tsv", ".jsonl", ".ndjson"))

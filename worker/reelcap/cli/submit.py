import argparse
import logging
import os
from pathlib import Path

from reelcap.cli import flags
from reelcap.messages import printable
from reelcap.settings import KafkaSettings
from reelcap.video.trust import scheme_of

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_clips(parser)
    parser.add_argument(
        "--frame-stride", type=flags.positive_int, metavar="N", help="sample every nth frame"
    )
    parser.add_argument(
        "--unchecked", action="store_true", help="send paths as they are: only workers see them"
    )
    flags.add_settings(parser, KafkaSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.stream.client import submit

    settings = KafkaSettings.load(**flags.given_settings(arguments, KafkaSettings))
    arguments.lists += [Path(name) for name in arguments.inputs if _is_list(name)]
    arguments.inputs = [name for name in arguments.inputs if not _is_list(name)]
    given, clips = flags.given_clips(arguments), []
    for clip in given:
        if scheme_of(uri := clip["uri"]) or arguments.unchecked:
            clips.append(clip)
        elif os.path.exists(uri):
            clips.append(clip | {"uri": os.path.abspath(uri)})
        else:
            log.error("there is no %s; if only workers see it, add --unchecked", printable(uri))
    events = flags.given_events(clips, arguments, frame_stride=arguments.frame_stride)
    for event in submit(settings, events) if events else []:
        print(printable(event.clip_id))
    return int(len(clips) < len(given))


def _is_list(name: str) -> bool:
    return not scheme_of(name) and name.lower().endswith((".csv", ".tsv", ".jsonl", ".ndjson"))

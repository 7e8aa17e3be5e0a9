import argparse
import logging
import os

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
    inputs = []
    for name in arguments.inputs:
        if scheme_of(name) or arguments.unchecked:
            inputs.append(name)
        elif os.path.exists(name):
            inputs.append(os.path.abspath(name))
        else:
            log.error("there is no %s; if only workers see it, add --unchecked", printable(name))
    events = flags.given_clips(inputs, arguments, frame_stride=arguments.frame_stride)
    for event in submit(settings, events) if events else []:
        print(printable(event.clip_id))
    return int(len(inputs) < len(arguments.inputs))

import argparse
import logging
from itertools import islice

from pydantic import ValidationError

from reelcap.cli import flags
from reelcap.cli.output_formats import as_json, as_text
from reelcap.messages import CaptionEvent, ClipFailure, Result
from reelcap.settings.services import KafkaSettings

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dead", action="store_true", help="dead letters, not captions")
    parser.add_argument("--json", action="store_true", help="one line of JSON per result")
    parser.add_argument("--new", action="store_true", help="skip what is already in the topic")
    parser.add_argument("--no-follow", action="store_true", help="stop at the topic's end")
    parser.add_argument("--count", type=flags.positive_int, metavar="N", help="stop after N")
    flags.add_settings(parser, KafkaSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.stream.submit import tail

    settings = flags.given_settings(arguments, KafkaSettings)
    topic = settings.dead_topic if arguments.dead else settings.output_topic
    kind: type[Result] = ClipFailure if arguments.dead else CaptionEvent
    records = tail(settings, topic, only_new=arguments.new, follow=not arguments.no_follow)
    status = 0
    for record in islice((r for r in records if not r.is_deletion), arguments.count):
        try:
            result = kind.model_validate_json(record.value or b"")
        except ValidationError:
            log.error("partition %d, offset %d is not a result", record.partition, record.offset)
            status = 1
        else:
            print(as_json(result) if arguments.json else as_text(result), end="", flush=True)
    return status

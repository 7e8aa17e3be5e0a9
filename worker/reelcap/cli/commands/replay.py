import argparse

from reelcap.cli import flags
from reelcap.errors import ErrorCode
from reelcap.settings.services import KafkaSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--code",
        action="append",
        choices=[code.value for code in ErrorCode],
        metavar="CODE",
        help="only letters with this code; repeatable (one of: %(choices)s)",
    )
    flags.add_settings(parser, KafkaSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.stream.replay import replay

    settings = flags.given_settings(arguments, KafkaSettings)
    tally = replay(settings, set(map(ErrorCode, arguments.code or ErrorCode)))
    print(f"{tally.resent} resent, {tally.deleted} left out as deleted, {tally.unreadable} gone")
    return int(tally.unreadable > 0)

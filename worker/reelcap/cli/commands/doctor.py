import argparse
import logging

from reelcap.cli import flags
from reelcap.settings.services import WorkerSettings
from reelcap.util.display import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_settings(parser, WorkerSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.stream.doctor import findings

    settings = flags.given_settings(arguments, WorkerSettings)
    logging.getLogger("reelcap").setLevel(logging.ERROR)  # a finding says the same
    has_failed = False
    for verdict, subject, text, remedy in findings(settings):
        has_failed |= verdict == "FAIL"
        line = f"{verdict:<6}{subject:<14}{text}" + (f". To mend: {remedy}" if remedy else "")
        print(printable(line), flush=True)
    return int(has_failed)

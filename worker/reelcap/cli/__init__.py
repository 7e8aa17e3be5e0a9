"""The `reelcap` command. Only the chosen command's module is imported, so --help is instant."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from reelcap.errors import ReelcapError, UsageError
from reelcap.util.logs import log_as_command

COMMANDS = {
    "caption": "caption files, folders and URLs, with no server",
    "search": "find the clips and times that fit a text",
    "prepare": "fetch and prepare the models now, so that all else runs offline",
    "serve": "run Triton with reelcap's models",
    "worker": "run one replica: Kafka in, Kafka out",
    "submit": "send clips to the workers",
    "tail": "print the workers' results",
    "replay": "send dead letters round again",
    "doctor": "check what a worker needs, and say how to mend it",
    "train": "make a model bundle from captioned clips",
    "evaluate": "score a model on captioned clips",
    "genres": "tag transcripts with genres; train and score such models",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """0 if all went well, 1 if some input or service failed, 2 for wrong usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parsed = _parser(arguments[0] if arguments else "").parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as JSON and WebVTT require, in any locale
    log_as_command()
    try:
        status: int = parsed.run(parsed)
    except ReelcapError as error:
        logging.getLogger("reelcap").error("%s", " ".join(str(error).splitlines()))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # such as a full disk
        logging.getLogger("reelcap").error("%s", error)
        return 1
    return status


def _parser(chosen: str) -> argparse.ArgumentParser:
    # Our matrices are small, and BLAS threads that spin between them would rob the ConvNet.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = _Parser("reelcap", description="Captions and tags for video clips.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = import_module(f"reelcap.cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse would first print a screen of usage."""
        self.exit(2, f"reelcap: {' '.join(message.splitlines())}; see `{self.prog} --help`\n")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("reelcap", import_module("importlib.metadata").version("reelcap"))
        parser.exit()

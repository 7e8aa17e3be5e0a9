"""The `reelcap` command. Only the chosen command's module is imported, so --help is instant."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import PurePath
from typing import NoReturn

from reelcap.errors import ReelcapError, UsageError
from reelcap.util.logs import log_as_command

COMMANDS = {
    "caption": "caption files, folders and URLs, with no server",
    "watch": "caption live cameras and streams, here or through the workers",
    "search": "find the clips and times that fit a text",
    "prepare": "fetch and prepare the models now, so that all else runs offline",
    "serve": "run Triton with reelcap's models",
    "worker": "run one replica: Kafka in, Kafka out",
    "submit": "send clips to the workers",
    "tail": "print the workers' results",
    "replay": "send dead letters round again",
    "doctor": "check what a worker needs, and say how to mend it",
    "check-gpu": "compare a GPU's answers with the CPU's, and time it",
    "train": "make a model bundle from captioned clips",
    "evaluate": "score a model on captioned clips",
    "genres": "tag transcripts with genres; train and score such models",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """0 if all went well, 1 if some input or service failed, 2 for wrong usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    log_as_command()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as JSON and WebVTT require, in any locale
    try:
        parsed = _parse(arguments)
        status: int = parsed.run(parsed)
    except ReelcapError as error:
        logging.getLogger("reelcap").error("%s", _one_line(error, arguments))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # such as a full disk
        logging.getLogger("reelcap").error("%s", _one_line(error, arguments))
        return 1
    return status


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    try:
        return _parser(arguments[0] if arguments else "").parse_args(arguments)
    except _WrongArguments as error:
        print(f"reelcap: {_one_line(error, arguments)}", file=sys.stderr)
        sys.exit(2)


def _one_line(error: Exception, arguments: Sequence[str]) -> str:
    """A message may quote any argument, and a URL may have been given in place of any."""
    from reelcap.sources.uris import shown_here

    message = str(error)
    values = {word.partition("=")[2] if word.startswith("--") else word for word in arguments}
    for value in sorted(values, key=len, reverse=True):
        if (shown := shown_here(value)) != value:
            for spelling in (value, repr(value)[1:-1], str(PurePath(value))):
                message = message.replace(spelling, shown)
    return " ".join(message.splitlines())


def _parser(chosen: str) -> argparse.ArgumentParser:
    # Our matrices are small, and BLAS threads that spin between them would rob the ConvNet.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = _Parser("reelcap", description="Captions and tags for video clips.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = import_module(f"reelcap.cli.commands.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


class _WrongArguments(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse would first print a screen of usage."""
        raise _WrongArguments(f"{message}; see `{self.prog} --help`")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("reelcap", import_module("importlib.metadata").version("reelcap"))
        parser.exit()

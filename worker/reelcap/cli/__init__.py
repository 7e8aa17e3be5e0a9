"""The `reelcap` command. Only the chosen command's module is imported, so --help is instant."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from reelcap.errors import ReelcapError, UsageError

COMMANDS = {
    "caption": "caption files, folders and URLs, with no server",
    "search": "find the clips and times that fit a text",
    "serve": "run Triton with reelcap's models",
    "worker": "run one replica: Kafka in, Kafka out",
    "submit": "send clips to the workers",
    "tail": "print the workers' results",
    "replay": "send dead letters round again",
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
    _log_to_stderr(with_time=parsed.command in ("serve", "worker"))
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
    parser = argparse.ArgumentParser("reelcap", description="Captions and tags for video clips.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = import_module(f"reelcap.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("reelcap", import_module("importlib.metadata").version("reelcap"))
        parser.exit()


def _log_to_stderr(with_time: bool) -> None:
    layout = "%(asctime)s %(levelname)s %(message)s" if with_time else "reelcap: %(message)s"
    logging.basicConfig(format=layout)
    logging.getLogger("reelcap").setLevel(logging.INFO)
    # These log every retry, urllib3 with signed URLs; we say once what is wrong.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
    logging.getLogger("urllib3").setLevel(logging.CRITICAL + 1)

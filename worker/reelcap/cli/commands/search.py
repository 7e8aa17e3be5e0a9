import argparse
import json
import logging
import os
from dataclasses import asdict
from pathlib import Path

from reelcap.cli import flags
from reelcap.errors import UsageError
from reelcap.pipeline.result_files import SUFFIXES, holds_results
from reelcap.pipeline.search.collection import files_in
from reelcap.pipeline.search.ranking import Hit, search
from reelcap.settings import DeviceSettings
from reelcap.util.display import clock_in_seconds, printable

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        metavar="RESULTS",
        help="one or more files from `caption --include-embedding`, or folders of them",
    )
    parser.add_argument("text", nargs="+", metavar="TEXT", help="what is seen or said, in English")
    parser.add_argument(
        "--top", type=flags.positive_int, default=10, metavar="N", help="how many (default: 10)"
    )
    parser.add_argument("--json", action="store_true", help="a JSON line per hit")
    parser.add_argument(
        "--only-fits",
        action="store_true",
        help="print only the hits that fit, and exit with 1 if nothing fits",
    )
    flags.add_settings(parser, DeviceSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.inference.local import LocalEncoders

    settings = flags.given_settings(arguments, DeviceSettings)
    named = [*filter(_names_a_file, arguments.text), *filter(_has_results, arguments.text[:-1])]
    if not (words := [word for word in arguments.text if word not in named]):
        raise UsageError("every argument names a file; add the text to look for")
    encode_texts = LocalEncoders(settings.device, settings).encode_texts
    hits = search(" ".join(words), [arguments.results, *named], arguments.top, encode_texts)
    fitting = [hit for hit in hits if hit.fits]
    shown = fitting if arguments.only_fits else hits
    if not fitting:
        log.warning("nothing fits%s", "; these are only the nearest" if shown else "")
    for hit in shown:
        print(json.dumps(asdict(hit), ensure_ascii=False) if arguments.json else _as_text(hit))
    return int(arguments.only_fits and not fitting)


def _names_a_file(word: str) -> bool:
    """A mistyped name is no part of the text, and a word is no file because a folder shares it."""
    if word.lower().endswith(SUFFIXES) or holds_results(Path(word)):
        return True
    is_folder = word.endswith(os.sep) and " " not in word
    return is_folder or (
        bool({".", os.sep} & set(word.lstrip(f".{os.sep}"))) and os.path.exists(word)
    )


def _has_results(word: str) -> bool:
    return os.path.isdir(word) and any(map(holds_results, files_in(Path(word))))


def _as_text(hit: Hit) -> str:
    times = f"{clock_in_seconds(hit.start_seconds)}-{clock_in_seconds(hit.end_seconds)}"
    cosine = "    -" if hit.score is None else f"{hit.score:.3f}"
    found = f'said "{hit.speech}"' if hit.speech else hit.caption or "-"
    return printable(f"{cosine}  {times}  {hit.clip_id}: {found}{'' if hit.fits else '  (no fit)'}")

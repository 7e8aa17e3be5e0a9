import argparse
import json
import os
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from reelcap.bundles.encoders import ENCODERS
from reelcap.cli import flags
from reelcap.errors import UsageError
from reelcap.pipeline.result_files import SUFFIXES, holds_results
from reelcap.pipeline.search import Hit, best_hits, searchable_segments
from reelcap.settings import DeviceSettings
from reelcap.util.display import clock_in_seconds, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", metavar="RESULTS", help="one or more files from `caption --include-embedding`"
    )
    parser.add_argument("text", nargs="+", metavar="TEXT", help="what to look for, in English")
    parser.add_argument(
        "--top", type=flags.positive_int, default=10, metavar="N", help="how many (default: 10)"
    )
    parser.add_argument("--json", action="store_true", help="a JSON line per segment")
    flags.add_settings(parser, DeviceSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.inference.local import load_text_encoder

    settings = flags.given_settings(arguments, DeviceSettings)
    files = [arguments.results, *filter(_names_a_file, arguments.text)]
    if not (words := [word for word in arguments.text if word not in files]):
        raise UsageError("every argument names a file; add the text to look for")
    text = " ".join(words)
    segments = searchable_segments({os.path.realpath(f): Path(f) for f in files}.values())
    first = next(segments)  # a wrong file is refused before any network loads
    tower = ENCODERS[str(first.embedding_version)].require_text_tower()
    tower.check_readable("query", [text])
    (query,) = load_text_encoder(tower, settings.device, settings)([text])
    for hit in best_hits(chain([first], segments), query, arguments.top):
        print(json.dumps(asdict(hit), ensure_ascii=False) if arguments.json else _as_text(hit))
    return 0


def _names_a_file(word: str) -> bool:
    """A mistyped name is no part of the text, and a word is no file because a folder shares it."""
    if word.lower().endswith(SUFFIXES) or holds_results(Path(word)):
        return True
    return bool({".", os.sep} & set(word.lstrip(f".{os.sep}"))) and os.path.exists(word)


def _as_text(hit: Hit) -> str:
    times = f"{clock_in_seconds(hit.start_seconds)}-{clock_in_seconds(hit.end_seconds)}"
    return printable(f"{hit.score:.3f}  {times}  {hit.clip_id}: {hit.caption or '-'}")

import argparse
import json
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from reelcap.bundles.encoders import ENCODERS
from reelcap.cli import flags
from reelcap.pipeline.search import Hit, best_hits, searchable_results
from reelcap.settings import DeviceSettings
from reelcap.util.display import clock_in_seconds, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", type=Path, metavar="RESULTS", help="from `caption --json --include-embedding`"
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
    results = searchable_results(arguments.results)
    first = next(results)  # a wrong file is refused before any network loads
    tower = ENCODERS[str(first.embedding_version)].require_text_tower()
    (query,) = load_text_encoder(tower, settings.device, settings)([" ".join(arguments.text)])
    for hit in best_hits(chain([first], results), query, arguments.top):
        print(json.dumps(asdict(hit), ensure_ascii=False) if arguments.json else _as_text(hit))
    return 0


def _as_text(hit: Hit) -> str:
    times = f"{clock_in_seconds(hit.start_seconds)}-{clock_in_seconds(hit.end_seconds)}"
    return printable(f"{hit.score:.3f}  {times}  {hit.clip_id}: {hit.caption or '-'}")

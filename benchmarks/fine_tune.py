"""Fine-tunes a bundle on one category's training clips, and scores it on that category's others.

The clock covers the whole `reelcap train`, with no features cached.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import report
from reelcap.settings import SHIPPED_BUNDLE, RuntimeSettings
from reelcap.training.dataset import Dataset, read_categories

REELCAP = Path(sys.executable).with_name("reelcap")


def write_part(dataset: Dataset, clip_ids: set[str], folder: Path) -> Path:
    part = dataset.only(clip_ids)
    (folder / "clips").mkdir(parents=True)
    for path in part.clips.values():
        (folder / "clips" / path.name).symlink_to(path.resolve())
    with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(name, text) for name, texts in part.captions.items() for text in texts]
        csv.writer(file).writerows([("clip_id", "caption"), *rows])
    return folder


def reelcap(*arguments: object) -> str:
    return subprocess.check_output([REELCAP, *map(str, arguments)], text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train/, dev/ and categories.csv")
    parser.add_argument("category")
    parser.add_argument("--from", dest="base", type=Path, default=SHIPPED_BUNDLE)
    arguments = parser.parse_args()
    categories = read_categories(arguments.data / "categories.csv")
    chosen = {name for name in categories if categories[name] == arguments.category}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {}
        for name in ("train", "dev"):
            dataset = Dataset.load(arguments.data / name)
            folders[name] = write_part(dataset, chosen & {*dataset.clips}, Path(scratch, name))
        cache, tuned = Path(scratch, "cache"), Path(scratch, "tuned")
        cache.mkdir()
        (cache / "networks").symlink_to(RuntimeSettings().cache_dir / "networks")
        training = ["train", folders["train"], "--from", arguments.base, "--out", tuned]
        started = time.perf_counter()
        held_back = reelcap(*training, "--cache-dir", cache)
        figures = {
            "category": arguments.category,
            "clips": len(Dataset.load(folders["train"]).clips),
            "seconds": round(time.perf_counter() - started),
            "held_back": held_back.strip(),
        }
        for when, bundle in [("before", arguments.base), ("after", tuned)]:
            scores = reelcap("evaluate", folders["dev"], "--json", "--model", bundle)
            figures[when] = json.loads(scores)
    report.save("fine_tune", figures)


if __name__ == "__main__":
    main()

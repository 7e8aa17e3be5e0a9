"""Fine-tunes on one category's training clips, and scores that category's test clips.

There are two bases. The shipped one has already seen these clips. The other is trained here, on
clips of other categories, so that they are as new to it as a user's would be. The first run starts
with no features cached, and the clock covers the whole `reelcap train`.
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
from reelcap.settings import SHIPPED_BUNDLES, RuntimeSettings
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
    parser.add_argument("--category", default="sports/actions")
    parser.add_argument("--other-clips", type=int, default=1200, help="for the second base")
    arguments = parser.parse_args()
    categories = read_categories(arguments.data / "categories.csv")
    chosen = {name for name in categories if categories[name] == arguments.category}
    train, dev = (Dataset.load(arguments.data / name) for name in ("train", "dev"))
    others = [name for name in train.clips if name not in chosen][: arguments.other_clips]
    figures = {"category": arguments.category, "clips": len(chosen & {*train.clips})}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        own = write_part(train, chosen & {*train.clips}, scratch / "own")
        test = write_part(dev, chosen, scratch / "test")
        other = write_part(train, {*others}, scratch / "other")
        reelcap("train", other, "--out", scratch / "base", "--epochs", 3, "--held-back", "none")
        (cache := scratch / "cache").mkdir()
        (cache / "networks").symlink_to(RuntimeSettings().cache_dir / "networks")
        for name, base in {"shipped": SHIPPED_BUNDLES["msrvtt"], "other": scratch / "base"}.items():
            tuned, started = scratch / f"{name}-tuned", time.perf_counter()
            held_back = reelcap("train", own, "--from", base, "--out", tuned, "--cache-dir", cache)
            seconds = round(time.perf_counter() - started)
            figures[name] = {"seconds": seconds, "held_back": held_back.strip()}
            for when, bundle in {"before": base, "after": tuned}.items():
                scores = reelcap("evaluate", test, "--json", "--model", bundle)
                figures[name][when] = json.loads(scores)
    report.save("fine_tune", figures)


if __name__ == "__main__":
    main()

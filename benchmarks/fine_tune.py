"""Fine-tunes `general` on one category's clips, and scores that category and everyday footage.

The small run has 42 clips with one caption each, as a user might write in an hour. The clock covers
the whole `reelcap train`, with no features cached.
"""

import argparse
import csv
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import report
from benchmarks.truth import forms_in, read_labels
from harness.services import REELCAP
from reelcap import Captioner
from reelcap.settings import RuntimeSettings
from reelcap.training import caption_metrics
from reelcap.training.dataset import Dataset, read_categories


def write_set(dataset: Dataset, captions_each: int, folder: Path) -> Path:
    (folder / "clips").mkdir(parents=True)
    for path in dataset.clips.values():
        (folder / "clips" / path.name).symlink_to(path.resolve())
    with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [
            (n, text) for n, texts in dataset.captions.items() for text in texts[:captions_each]
        ]
        csv.writer(file).writerows([("clip_id", "caption"), *rows])
    return folder


def captions_by(model: str | Path, dataset: Dataset) -> dict[str, str]:
    with Captioner(model=model) as captioner:
        return {r.clip_id: r.caption or "" for r in captioner.caption_many(dataset.clips.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train/, dev/ and categories.csv")
    parser.add_argument("everyday", type=Path, help="other footage, with labels.csv")
    parser.add_argument("--category", default="sports/actions")
    arguments = parser.parse_args()
    categories = read_categories(arguments.data / "categories.csv")
    train, dev = (Dataset.load(arguments.data / name) for name in ("train", "dev"))
    own = [name for name in train.clips if categories[name] == arguments.category]
    test = dev.only({name for name in dev.clips if categories[name] == arguments.category})
    everyday, labels = Dataset.load(arguments.everyday), read_labels(arguments.everyday)
    before = captions_by("general", everyday)

    def scores(model: str | Path) -> dict[str, float]:
        of_category, of_others = captions_by(model, test), captions_by(model, everyday)
        subjects = [
            forms_in(of_others[name]) & {*labels[name]["subject"].split()} for name in labels
        ]
        return {
            "category_cider_d": round(
                caption_metrics.score(of_category, test.captions)["CIDEr-D"][0], 1
            ),
            "everyday_cider_d": round(
                caption_metrics.score(of_others, everyday.captions)["CIDEr-D"][0], 1
            ),
            "everyday_subjects": sum(map(bool, subjects)),
            "everyday_unchanged": sum(of_others[name] == before[name] for name in before),
        }

    figures = {
        "test_clips": len(test.clips),
        "everyday_clips": len(labels),
        "base": scores("general"),
    }
    with tempfile.TemporaryDirectory() as folder:
        for clips, captions_each in [(42, 1), (len(own), 20)]:
            scratch = Path(folder, str(clips))
            taught = write_set(train.only({*own[:clips]}), captions_each, scratch)
            (cache := scratch / "cache").mkdir()
            (cache / "networks").symlink_to(RuntimeSettings().cache_dir / "networks")
            options = ["--from", "general", "--keep-worse", "--cache-dir", cache]
            started = time.perf_counter()
            subprocess.run(
                [REELCAP, "train", taught, *options, "--out", scratch / "out"], check=True
            )
            seconds = round(time.perf_counter() - started)
            figures[f"{clips} clips"] = {"seconds": seconds, **scores(scratch / "out")}
    report.save("fine_tune", figures)


if __name__ == "__main__":
    main()

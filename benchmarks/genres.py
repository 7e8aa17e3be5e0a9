"""Trains and scores every genre model through `reelcap genres`, and times the shipped one."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, get_args

import numpy as np

from benchmarks import report
from reelcap.bundles.genre_bundle import GenreBundle, GenreMethod
from reelcap.messages import Genre
from reelcap.settings import SHIPPED_GENRE_BUNDLE
from reelcap.training.genres.examples import read_transcripts
from reelcap.training.genres.metrics import score

RESAMPLES = 200
REPEATS = 3
SCORE_BANDS = (0, 0.3, 0.5, 0.7, 1)


def genres(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("reelcap"), "genres", *map(str, arguments)]
    return subprocess.check_output(command, text=True)


def train(method: GenreMethod, table: Path, out: Path) -> None:
    descriptions = ["--descriptions", SHIPPED_GENRE_BUNDLE / "descriptions.csv"]
    more = descriptions if method == "fused" else []
    genres("train", table, "--method", method, "--out", out, "--overwrite", *more)


def quality(bundle: Path, table: Path) -> dict[str, Any]:
    truth = read_transcripts(table, labelled=True).genres
    lines = genres("tag", table, "--json", "--genre-model", bundle).splitlines()
    tagged = [[Genre(**genre) for genre in json.loads(line)["genres"]] for line in lines]
    scores = score(tagged, truth)
    resamples = np.random.default_rng(0).integers(len(truth), size=(RESAMPLES, len(truth)))
    maps = [score([tagged[r] for r in rows], [truth[r] for r in rows]).map for rows in resamples]
    return {
        "version": GenreBundle.load(bundle).version,
        "map": round(scores.map, 4),
        "map_standard_error": round(float(np.std(maps)), 4),
        "accuracy": round(scores.accuracy, 4),
        "ap": {genre: round(precision, 4) for genre, precision in scores.ap.items()},
        "calibration": calibration(tagged, truth),
    }


def calibration(tagged: list[list[Genre]], truth: list[str]) -> dict[str, dict[str, float]]:
    """How often the best genre is right, by its score."""
    pairs = zip(tagged, truth, strict=True)
    best = np.array([(given[0].score, given[0].genre == label) for given, label in pairs if given])
    bands = {}
    for low, high in pairwise(SCORE_BANDS):
        if len(band := best[(low < best[:, 0]) & (best[:, 0] <= high)]):
            said, right = band.mean(0).round(3)
            bands[f"{low}-{high}"] = {"transcripts": len(band), "score": said, "right": right}
    return bands


def speed(table: Path) -> dict[str, Any]:
    """Of the whole command on one core, its start included."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rates = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        count = len(genres("tag", table, "--json").splitlines())
        rates.append(round(count / (time.perf_counter() - start), 1))
    return {"transcripts": count, "transcripts_per_second": median(rates), "runs": rates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train.csv and dev.csv")
    parser.add_argument("--only", choices=["quality", "speed"])
    parser.add_argument("--bundles", type=Path, help="keep the trained bundles in this folder")
    arguments = parser.parse_args()
    dev = arguments.folder / "dev.csv"
    if arguments.only != "speed":
        with tempfile.TemporaryDirectory() as scratch:
            figures = {}
            for method in get_args(GenreMethod):
                bundle = (arguments.bundles or Path(scratch)) / method
                train(method, arguments.folder / "train.csv", bundle)
                figures[method] = quality(bundle, dev)
        report.save("genres", figures)
    if arguments.only != "quality":
        report.save("genres_speed", speed(dev))


if __name__ == "__main__":
    main()

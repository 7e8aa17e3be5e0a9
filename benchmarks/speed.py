"""Clips per second of the plain pipeline, the library and the worker, on the same cores.

Models are loaded and warmed before the clock starts. Each cold run has an empty cache; the warm
run sends copies of the same clips under new names.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

import redis

from benchmarks import report
from reelcap import Captioner
from reelcap.training import metrics
from reelcap.training.dataset import Dataset
from scripts.deployment import Deployment
from scripts.services import ROOT, Stack

Clips = dict[str, Path]
Captions = dict[str, str]

WARM_UP = {path.stem: path for path in sorted((ROOT / "samples").glob("*.mp4"))}


class Timings:
    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = {}
        self.captions: dict[str, Captions] = {}

    def take(self, name: str, caption_all: Callable[[Clips], Captions], clips: Clips) -> None:
        started = time.perf_counter()
        self.captions[name] = caption_all(clips)
        self.seconds.setdefault(name, []).append(time.perf_counter() - started)

    def figures(self, references: dict[str, list[str]]) -> dict[str, dict[str, object]]:
        medians = {name: statistics.median(runs) for name, runs in self.seconds.items()}
        return {
            name: {
                "seconds": [round(run, 2) for run in self.seconds[name]],
                "clips_per_second": round(len(captions) / medians[name], 2),
                "times_plain": round(medians["plain"] / medians[name], 1),
                "cider_d": round(metrics.score(captions, references)["CIDEr-D"].value, 1),
            }
            for name, captions in self.captions.items()
        }


def time_plain(timings: Timings, clips: Clips) -> None:
    from benchmarks.plain import PlainPipeline

    pipeline = PlainPipeline()

    def caption_all(clips: Clips) -> Captions:
        return {name: pipeline.caption(path) for name, path in clips.items()}

    caption_all(WARM_UP)
    timings.take("plain", caption_all, clips)


def time_library(timings: Timings, clips: Clips, copies: Clips) -> None:
    def caption_all(clips: Clips) -> Captions:
        results = captioner.caption_many(clips.values())
        return {name: result.caption for name, result in zip(clips, results, strict=True)}

    with Captioner() as captioner:
        caption_all(WARM_UP)
        timings.take("library", caption_all, clips)
        timings.take("library, cache warm", caption_all, copies)


def time_worker(timings: Timings, clips: Clips, copies: Clips, folder: Path, repeats: int) -> None:
    def caption_all(clips: Clips) -> Captions:
        events = [{"clip_id": p.stem, "uri": str(p), "metadata": name} for name, p in clips.items()]
        deployment.records.clear()
        deployment.send(*events)
        deployment.wait_for(len(events), seconds=3600)
        return {result["metadata"]: result["caption"] for result in deployment.captions()}

    roots = {str(path.parent) for path in [*clips.values(), *copies.values(), *WARM_UP.values()]}
    with (
        Stack(folder) as stack,
        Deployment(folder, stack.environment, media_roots=",".join(roots)) as deployment,
    ):
        deployment.start()
        for _ in range(5):  # the JVM compiles as it goes
            caption_all({f"{name}{n}": path for name, path in WARM_UP.items() for n in range(20)})
        for _ in range(repeats):
            redis.Redis(port=stack.redis.port).flushall()
            timings.take("worker", caption_all, clips)
            timings.take("worker, cache warm", caption_all, copies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds clips/ and captions.csv")
    parser.add_argument("--repeats", type=int, default=3, help="of all but the plain pipeline")
    arguments = parser.parse_args()
    dataset, timings = Dataset.load(arguments.folder.resolve()), Timings()
    with tempfile.TemporaryDirectory() as scratch:
        copies = {
            name: Path(shutil.copy(path, Path(scratch, f"copy-{index}{path.suffix}")))
            for index, (name, path) in enumerate(dataset.clips.items())
        }
        for _ in range(arguments.repeats):
            time_library(timings, dataset.clips, copies)
        time_worker(timings, dataset.clips, copies, Path(scratch), arguments.repeats)
    time_plain(timings, dataset.clips)
    hits_agree = all(
        timings.captions[name] == timings.captions[f"{name}, cache warm"]
        for name in ("library", "worker")
    )
    figures = {"clips": len(dataset.clips), "hits_equal_misses": hits_agree}
    report.save("speed", figures | timings.figures(dataset.captions))


if __name__ == "__main__":
    main()

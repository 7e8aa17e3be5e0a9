"""reelcap beside its rivals on the same cores: speed, quality, time per stage and memory.

Each runs in a process of its own, with its models loaded and warm and its cache empty. A rival
gets as many clips as it does in --seconds, and reelcap is then timed on just those.
"""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

import psutil

from benchmarks import report, rivals
from benchmarks.interfaces import WARM_UP, Library, peak_mb, running_worker
from reelcap.metrics import STAGE_SECONDS

CaptionAll = Callable[[list[Path]], list[str]]

RIVALS = {
    "plain": rivals.Plain,
    "assembly": rivals.Assembly,
    "assembly-int8": partial(rivals.Assembly, int8=True),
    "smolvlm": rivals.VisionLanguageModel,
}
STAGE_CLIPS = 3


@dataclass
class Run:
    captions: list[str]
    seconds: list[float]
    more: dict[str, object]

    @property
    def rate(self) -> float:
        return len(self.captions) / statistics.median(self.seconds)


def repeat(caption_all: CaptionAll, paths: list[Path], repeats: int) -> Run:
    run = Run([], [], {})
    for _ in range(repeats):
        getattr(caption_all, "forget", lambda: None)()
        started = time.perf_counter()
        run.captions = caption_all(paths)
        run.seconds.append(time.perf_counter() - started)
    return run


def with_cache_hits(caption_all: CaptionAll, paths: list[Path], repeats: int) -> Run:
    run, started = repeat(caption_all, paths, repeats), time.perf_counter()
    run.more["hits_equal_misses"] = caption_all(paths) == run.captions
    run.more["hits_per_second"] = round(len(paths) / (time.perf_counter() - started))
    return run


def measure(
    make: Callable[[int], CaptionAll], stride: int, paths: list[Path], repeats: int, seconds: float
) -> Run:
    caption_all = make(stride)
    caption_all(WARM_UP[:2])
    # One clip at a time, so that no stage waits for a core.
    STAGE_SECONDS.clear()
    alone = [repeat(caption_all, [path], 1).seconds[0] for path in paths[:STAGE_CLIPS]]
    stages = {
        sample.labels["stage"]: round(1000 * sample.value / len(alone))
        for sample in STAGE_SECONDS.collect()[0].samples
        if sample.name.endswith("_sum")
    }
    paths = paths[: round(min(len(paths), max(2, seconds / statistics.fmean(alone))))]
    run = (with_cache_hits if make is Library else repeat)(caption_all, paths, repeats)
    run.more |= {"stage_ms": stages, "peak_mb": peak_mb(psutil.Process())}
    return run


def measure_apart(*arguments: object) -> Run:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def main() -> None:
    from reelcap.training import caption_metrics
    from reelcap.training.dataset import Dataset

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds clips/ and captions.csv")
    parser.add_argument("--frame-stride", type=int, default=10)
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--seconds", type=float, default=60, help="for each rival")
    parser.add_argument("--repeats", type=int, default=3, help="of reelcap")
    arguments = parser.parse_args()
    dataset, stride = Dataset.load(arguments.folder.resolve()), arguments.frame_stride
    names = random.Random(1).sample(sorted(dataset.clips), len(dataset.clips))
    paths = [dataset.clips[name] for name in names]

    def shown(run: Run) -> dict[str, object]:
        captions = dict(zip(names, run.captions, strict=False))
        scores = caption_metrics.score(
            captions, {name: dataset.captions[name] for name in captions}
        )
        return {
            "clips": len(captions),
            "seconds": [round(seconds, 2) for seconds in run.seconds],
            "clips_per_second": round(run.rate, 3),
            "cider_d": round(scores["CIDEr-D"].value, 1),
            **run.more,
        }

    def library_on(count: int) -> Run:
        return measure_apart(Library, stride, paths[:count], arguments.repeats, float("inf"))

    figures = {}
    for name in arguments.rivals:
        theirs = measure_apart(RIVALS[name], stride, paths, 1, arguments.seconds)
        ours = library_on(len(theirs.captions))
        ratio = round(ours.rate / theirs.rate, 1)
        figures[name] = {**shown(theirs), "reelcap": shown(ours), "times_as_fast": ratio}
    library = library_on(len(paths))
    with running_worker(arguments.folder.resolve(), stride) as worker:
        streamed = with_cache_hits(worker, paths, arguments.repeats)
        streamed.more["peak_mb"] = peak_mb(worker.replica)
    streamed.more["share_of_library"] = round(streamed.rate / library.rate, 2)
    streamed.more["same_captions"] = sum(map(str.__eq__, streamed.captions, library.captions))
    figures |= {"library": shown(library), "worker": shown(streamed)}
    report.save(f"speed_{arguments.folder.name}", figures)


if __name__ == "__main__":
    main()

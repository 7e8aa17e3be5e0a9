"""Every interface on one video at a time, from 240p to 4K and from 2 s to 30 minutes.

Beside each stands the time that the ffmpeg command needs only to decode it on the same cores.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

import psutil

from benchmarks import report
from benchmarks.interfaces import (
    WARM_UP,
    Library,
    Worker,
    core_seconds,
    peak_mb,
    run_command,
    running_worker,
)
from benchmarks.media import Video, ffmpeg
from harness.services import REELCAP
from reelcap.settings import RuntimeSettings
from reelcap.sources.folders import video_files

VIDEOS = [
    Video(240, "h264", 2),
    Video(240, "h264", 10),
    Video(240, "h264", 1800, distinct_seconds=120),
    Video(240, "h264", 1800, distinct_seconds=120, shot_seconds=30),
    Video(720, "h264", 10),
    Video(720, "hevc", 10),
    Video(1080, "h264", 10),
    Video(1080, "h264", 10, is_still=True),
    Video(1080, "h264-no-b", 10),
    Video(1080, "hevc", 10),
    Video(1080, "h264", 60),
    Video(2160, "h264", 4),
    Video(2160, "hevc", 4),
]
TRAINING_CLIPS = 100


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {name: round(statistics.median(row[name] for row in rounds), 3) for name in rounds[0]}


def peak_pss_mb(process: psutil.Process, work: Callable[[], object]) -> int:
    """Counts once the pages that processes share, as a container's limit does."""
    peak = 0
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(work)
        while wait([outcome], 0.02).not_done:
            with suppress(psutil.Error):
                members = [process, *process.children()]
                peak = max(peak, sum(each.memory_full_info().pss for each in members))
    outcome.result()
    return peak >> 20


def one_round(path: Path, library: Library, worker: Worker) -> dict[str, float]:
    """All in turn, so that a change in the machine's speed touches them alike."""
    row = {"ffmpeg": seconds_of(partial(ffmpeg, "-i", path, "-f", "null", "-"))}
    for name, caption_all in {"library": library, "worker": worker}.items():
        caption_all.forget()
        before = core_seconds()
        row[name] = seconds_of(partial(caption_all, [path]))
        if caption_all is library:
            row["library_core_seconds"] = core_seconds() - before
        row[f"{name}_hit"] = seconds_of(partial(caption_all, [path]))
    return row


def time_videos(videos: list[Video], clips: Path, repeats: int) -> dict[str, object]:
    paths = {video: video.cut_from(clips) for video in videos}
    library, figures = Library(), {}
    library(WARM_UP)
    with running_worker(paths[videos[0]].parent) as worker:
        for video, path in paths.items():
            rounds = repeats if video.seconds <= 10 else 1
            row = medians([one_round(path, library, worker) for _ in range(rounds)])
            seconds, command_mb = run_command(REELCAP, "caption", path)
            worker.forget()
            memory = {"command_mb": command_mb}
            if video.seconds <= 10:  # Two at once give both of its decoders work.
                memory["worker_pss_mb"] = peak_pss_mb(worker.replica, partial(worker, [path, path]))
            memory["worker_mb_so_far"] = peak_mb(worker.replica)
            figures[str(video)] = {**row, "command": round(seconds, 2), **memory}
    return figures


def time_start_up(repeats: int) -> dict[str, float]:
    commands = {
        "reelcap caption": [REELCAP, "caption", WARM_UP[0]],
        "import torch, open_clip": [sys.executable, "-c", "import torch, open_clip"],
    }
    return medians(
        [{name: run_command(*words)[0] for name, words in commands.items()} for _ in range(repeats)]
    )


def time_training(folder: Path) -> tuple[float, int]:
    """On the first clips and their captions, with no feature cached."""
    clips = {path.stem: path for path in islice(video_files(folder / "clips"), TRAINING_CLIPS)}
    header, *rows = (folder / "captions.csv").read_text().splitlines()
    with tempfile.TemporaryDirectory() as scratch:
        data, cache = Path(scratch, "data"), Path(scratch, "cache")
        (data / "clips").mkdir(parents=True)
        for path in clips.values():
            (data / "clips" / path.name).symlink_to(path.resolve())
        kept = [row for row in rows if row.partition(",")[0] in clips]
        (data / "captions.csv").write_text("\n".join([header, *kept]))
        cache.mkdir()
        (cache / "networks").symlink_to(RuntimeSettings().cache_dir / "networks")
        return run_command(REELCAP, "train", data, "--out", data / "out", "--cache-dir", cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips/ to cut videos from, and to evaluate")
    parser.add_argument(
        "training", type=Path, nargs="?", help="holds clips/ and captions.csv to train on"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*map(str, VIDEOS)],
        metavar="VIDEO",
        help='such as "2160p hevc 4 s"; nothing else is timed',
    )
    parser.add_argument("--repeats", type=int, default=5, help="of each short video")
    arguments = parser.parse_args()
    if not (arguments.only or arguments.training):
        parser.error("give a folder to train on, or --only")
    videos = [video for video in VIDEOS if not arguments.only or str(video) in arguments.only]
    figures = {"videos": time_videos(videos, arguments.folder / "clips", arguments.repeats)}
    if arguments.only:
        report.save("sizes_chosen", figures)
        return
    figures["start_up"] = time_start_up(arguments.repeats)
    for name, (seconds, megabytes) in {
        "evaluate": run_command(REELCAP, "evaluate", arguments.folder),
        "train": time_training(arguments.training),
    }.items():
        figures[name] = {"seconds": round(seconds, 1), "peak_mb": megabytes}
    report.save("sizes", figures)


if __name__ == "__main__":
    main()

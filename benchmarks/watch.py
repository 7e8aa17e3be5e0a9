"""Live cameras through `reelcap watch`, while their server is restarted: memory, cover and delay.

Every published frame carries its number, and the clips are read before reelcap deletes them. So
the cover and the delay are measured by the cameras' clock, and not by what reelcap says of itself.
"""

import argparse
import json
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
import psutil

from benchmarks import report
from harness.cameras import PASSWORD, Camera, MediaMtx, encoding, frame_numbers
from harness.deployment import until
from harness.services import REELCAP

FPS, KEY_FRAME_EVERY, LOOP_SECONDS, OUTAGE_SECONDS, READINGS = 15, 30, 60, 5, 20
SLACK_SECONDS = 0.5  # A reported gap may miss a lost frame by this much.


def encode_footage(videos: list[Path], target: Path) -> Path:
    """Joins real videos, 10 s of each at most, into a minute of 720p at 2 Mbit/s."""
    if target.exists():
        return target
    chosen, seconds = [], 0.0
    for video in videos:
        with suppress(av.FFmpegError), av.open(video) as container:
            if container.streams.video and container.duration and seconds < LOOP_SECONDS + 2:
                chosen.append(video)
                seconds += min(10, container.duration / av.time_base)
    fit = f"scale=1280:720,setsar=1,fps={FPS}"
    graph = "".join(f"[{index}:v]{fit}[v{index}];" for index in range(len(chosen)))
    graph += "".join(f"[v{index}]" for index in range(len(chosen))) + f"concat={len(chosen)}"
    command = ["ffmpeg", "-v", "error", "-y"]
    command += [word for video in chosen for word in ("-t", "10", "-i", video)]
    command += ["-filter_complex", graph, "-t", str(LOOP_SECONDS), "-b:v", "2M"]
    unfinished = target.with_suffix(".unfinished")
    subprocess.run([*command, *encoding(FPS, KEY_FRAME_EVERY).split(), unfinished], check=True)
    return unfinished.rename(target)


class ClipKeeper(threading.Thread):
    """Links each clip while it is being written, and reads its frames once reelcap is done."""

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self._folder, self.stop = folder, threading.Event()
        self._links: dict[int, tuple[str, Path]] = {}
        self.frames = defaultdict[str, list[list[int]]](list)

    def run(self) -> None:
        while not self.stop.wait(0.05):
            self._link_new_clips()
            self._read_deleted_clips()
        self._read_deleted_clips()

    def _link_new_clips(self) -> None:
        for path in self._folder.glob("reelcap-watch-*/camera*"):
            with suppress(FileNotFoundError):
                if path.stat().st_ino not in self._links:
                    os.link(path, link := self._folder / f"{time.time_ns()}.mkv")
                    source = path.stem.partition("_")[0]
                    if self._links.setdefault(link.stat().st_ino, (source, link))[1] != link:
                        link.unlink()

    def _read_deleted_clips(self) -> None:
        for inode, (source, link) in list(self._links.items()):
            if link.stat().st_nlink == 1:
                self.frames[source].append(frame_numbers(link))
                del self._links[inode]
                link.unlink()


def reading(process: psutil.Process, started: float) -> dict[str, int]:
    memory, files = Counter[str](), process.num_fds()
    for child in process.children():
        with suppress(psutil.Error):
            kind = "recorders" if "recorder_process" in str(child.cmdline()) else "decoders"
            memory[f"{kind}_mb"] += child.memory_info().rss >> 20
            files += child.num_fds()
    own = {"seconds": round(time.time() - started), "main_mb": process.memory_info().rss >> 20}
    return {**own, **memory, "open_files": files, "threads": process.num_threads()}


def collect(lines: IO[str], results: list[dict[str, Any]]) -> None:
    for line in lines:
        results.append(json.loads(line) | {"printed_at": time.time()})


def span(times: dict[str, str]) -> tuple[float, float]:
    start, end = (datetime.fromisoformat(times[f"{name}_time"]) for name in ("start", "end"))
    return start.timestamp(), end.timestamp()


def check(
    cameras: dict[str, Camera],
    frames: dict[str, list[list[int]]],
    results: list[dict[str, Any]],
    gaps: list[dict[str, str]],
    stopped_at: float,
) -> dict[str, Any]:
    """Follows each frame from a camera's first clip until the stop."""
    counts, delays, clock_errors = Counter[str](), [], []
    for name, camera in cameras.items():
        clips, captioned = sorted(filter(None, frames[name])), Counter[int]()
        for result in [each for each in results if each["metadata"]["source"] == name]:
            start, end = span(result["metadata"])
            numbers = min(clips, key=lambda clip: abs(camera.taken_at(clip[0]) - start))
            captioned.update(numbers if "error" not in result else [])
            began, ended = camera.taken_at(numbers[0]), camera.taken_at(numbers[-1] + 1)
            delays.append(result["printed_at"] - ended)
            clock_errors += [abs(start - began), abs(end - ended)]
        spans = [span(gap) for gap in gaps if gap["source"] == name]
        for number in range(clips[0][0], int((stopped_at - camera.started_at) * FPS)):
            at = camera.taken_at(number)
            depth = max((min(at - start, end - at) for start, end in spans), default=-np.inf)
            if captioned[number]:
                is_once = captioned[number] == 1 and depth < SLACK_SECONDS
                counts["in_one_clip" if is_once else "counted_twice"] += 1
            else:
                counts["in_a_reported_gap" if depth > -SLACK_SECONDS else "unaccounted_for"] += 1
    kinds = ("in_one_clip", "in_a_reported_gap", "counted_twice", "unaccounted_for")
    percentiles = np.percentile(delays, [50, 95, 100]).round(2).tolist()
    return {
        "frames": {kind: counts[kind] for kind in kinds},
        "delay_seconds": dict(zip(("median", "p95", "max"), percentiles, strict=True)),
        "largest_clock_error_seconds": round(max(clock_errors), 2),
    }


def measure(footage: list[Path], minutes: float, folder: Path) -> dict[str, Any]:
    results, readings, keeper = [], [], ClipKeeper(folder)
    with ExitStack() as held:
        server = held.enter_context(MediaMtx(folder / "server"))
        cameras = {
            f"camera{index}": held.enter_context(Camera(file, server, f"camera{index}", FPS))
            for index, file in enumerate(footage)
        }
        sources = " ".join(f"{name}={server.url(name)}" for name in cameras)
        process = psutil.Popen(
            [REELCAP, "watch", "--json", "--log-format", "json"],
            env={**os.environ, "TMPDIR": str(folder), "REELCAP_WATCH_SOURCES": sources},
            stdout=subprocess.PIPE,
            stderr=held.enter_context((folder / "log").open("w")),
            text=True,
        )
        held.callback(lambda: process.poll() is None and process.kill())
        collector = threading.Thread(target=collect, args=[process.stdout, results])
        collector.start()
        keeper.start()
        until(lambda: results, 600)
        started = time.time()
        for step in range(1, READINGS + 1):
            time.sleep(max(0, started + 60 * minutes * step / READINGS - time.time()))
            readings.append(reading(process, started))
            if step in (READINGS // 3, 2 * READINGS // 3):
                server.stop(kill=step > READINGS // 2)  # It stops once cleanly, and once not.
                time.sleep(OUTAGE_SECONDS)
                server.start().wait()
        cpu_seconds = sum(sum(each.cpu_times()[:2]) for each in [process, *process.children()])
        stopped_at = time.time()
        process.terminate()
        status = process.wait(120)
        collector.join()
        keeper.stop.set()
        keeper.join()
    log = (folder / "log").read_text()
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    gaps = [line["gap"] for line in lines if "gap" in line]
    return {
        "exit_status": status,
        "clips": len(results),
        "failed_clips": sum("error" in result for result in results),
        "dropped_clips": sum(gap["reason"].startswith("dropped") for gap in gaps),
        "gap_seconds": sorted(round(end - start, 1) for start, end in map(span, gaps)),
        **check(cameras, keeper.frames, results, gaps, stopped_at),
        "shows_the_password": PASSWORD in log + json.dumps(results),
        "cores_used": round(cpu_seconds / (stopped_at - process.create_time()), 2),
        "readings": readings,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder of real footage")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--encoded", type=Path, help="keeps the cameras' footage between runs")
    arguments = parser.parse_args()
    videos = sorted(path for path in arguments.videos.iterdir() if path.is_file())
    with tempfile.TemporaryDirectory() as scratch:
        (encoded := arguments.encoded or Path(scratch)).mkdir(parents=True, exist_ok=True)
        footage = [
            encode_footage(videos[index :: arguments.cameras], encoded / f"camera{index}.ts")
            for index in range(arguments.cameras)
        ]
        figures = measure(footage, arguments.minutes, Path(scratch))
    report.save("watch", {"cameras": arguments.cameras, "minutes": arguments.minutes, **figures})


if __name__ == "__main__":
    main()

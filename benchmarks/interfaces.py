"""reelcap as users call it, for timing. Each captions a list of clips, and can drop its cache."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import redis

from harness.deployment import Deployment, Replica
from harness.services import ROOT, Stack
from reelcap import Captioner
from reelcap.cache.stores import MemoryStore

WARM_UP = sorted((ROOT / "samples").glob("*.mp4"))


class Library:
    def __init__(self, stride: int | None = None, **settings: object) -> None:
        self._captioner = Captioner(frame_stride=stride, **settings)

    def __call__(self, paths: list[Path]) -> list[str]:
        return [result.caption for result in self._captioner.caption_many(paths)]

    def forget(self) -> None:
        self._captioner._engine().pipeline._stages._store = MemoryStore()


@dataclass
class Worker:
    """From sending the events to reading their committed captions."""

    stack: Stack
    deployment: Deployment
    replica: Replica
    stride: int | None

    def __call__(self, paths: list[Path]) -> list[str]:
        self.deployment.records.clear()
        self.deployment.send(
            *(
                {"clip_id": str(index), "uri": str(path), "frame_stride": self.stride}
                for index, path in enumerate(paths)
            )
        )
        self.deployment.wait_for(len(paths), seconds=3600)
        results = sorted(self.deployment.captions(), key=lambda result: int(result["clip_id"]))
        return [result["caption"] for result in results]

    def forget(self) -> None:
        redis.Redis(port=self.stack.redis.port).flushall()


@contextmanager
def running_worker(media_root: Path, stride: int | None = None) -> Iterator[Worker]:
    """With real Kafka, Triton and Redis on the same cores."""
    roots = f"{media_root},{ROOT / 'samples'}"
    with (
        tempfile.TemporaryDirectory() as scratch,
        Stack(Path(scratch)) as stack,
        Deployment(Path(scratch), stack.environment, media_roots=roots) as deployment,
    ):
        worker = Worker(stack, deployment, deployment.start(), stride)
        for _ in range(10):  # the JVM compiles as it goes
            worker(10 * WARM_UP)
        yield worker


def core_seconds() -> float:
    """Of this process and its decoders, also those that have ended."""
    process = psutil.Process()
    total = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total


def peak_kb(process: psutil.Process) -> dict[int, int]:
    """Of it and each child, by the kernel's count: sampling would catch a peak only by chance."""
    peaks = {}
    with suppress(psutil.Error, OSError):
        for member in [process, *process.children()]:
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{member.pid}/status").read_text()):
                peaks[member.pid] = int(peak[1])
    return peaks


def peak_mb(process: psutil.Process) -> int:
    return sum(peak_kb(process).values()) >> 10


def run_command(*command: object) -> tuple[float, int]:
    """Its seconds, and its peak MB with its children's."""
    peaks, started = {}, time.perf_counter()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            if status := process.wait(0.1):
                raise subprocess.CalledProcessError(status, command)
            return time.perf_counter() - started, sum(peaks.values()) >> 10
        peaks |= peak_kb(process)

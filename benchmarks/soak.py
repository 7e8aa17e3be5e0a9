"""One replica's memory and open files while it works through a long backlog."""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import report
from harness.deployment import Deployment, Replica
from harness.fixtures import still_clip
from harness.services import Stack

READINGS = 10


def reading(replica: Replica, results: int) -> dict[str, int]:
    family = []
    for process in [replica, *replica.children()]:
        with suppress(psutil.NoSuchProcess):
            family.append((process.memory_info().rss >> 20, process.num_fds()))
    return {
        "results": results,
        "worker_mb": family[0][0],
        "decoders_mb": sum(megabytes for megabytes, _ in family[1:]),
        "open_files": sum(files for _, files in family),
        "threads": replica.num_threads(),
    }


def send_backlog(deployment: Deployment, events: int, measured: int, new_every: int) -> None:
    known = still_clip(deployment.folder, 0)

    def event(index: int) -> dict[str, str]:
        is_new = index % new_every == 0 and index < 2 * measured  # the far end is never reached
        clip = still_clip(deployment.folder, index) if is_new else known
        return {"clip_id": f"clip-{index}", "uri": str(clip)}

    for first in range(0, events, 1000):
        deployment.send(*map(event, range(first, min(first + 1000, events))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backlog", type=int, default=100_000, help="events sent before the start")
    parser.add_argument("--clips", type=int, default=20_000, help="results to watch")
    parser.add_argument("--new-every", type=int, default=10, help="every nth misses the cache")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Stack(folder := Path(scratch)) as stack,
        Deployment(folder, stack.environment, media_roots=folder) as deployment,
    ):
        send_backlog(deployment, arguments.backlog, arguments.clips, arguments.new_every)
        replica, readings, started = deployment.start(), [], time.perf_counter()
        for step in range(1, READINGS + 1):
            deployment.wait_for(arguments.clips * step // READINGS, seconds=3600)
            readings.append(reading(replica, len(deployment.records)))
        seconds = round(time.perf_counter() - started)
        seen = {caption["uri"] for caption in deployment.captions()}
        figures = {"distinct_clips": len(seen), "dead_letters": len(deployment.dead_letters())}
    report.save("soak", {**vars(arguments), **figures, "seconds": seconds, "readings": readings})


if __name__ == "__main__":
    main()

"""The delay of good clips on one replica: alone, among failing sources, and behind a backfill.

Settings are the defaults. No two events ask for the same window, so none is a cache hit.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.media import Video, ffmpeg
from harness.deployment import Deployment
from harness.origin import Origin
from harness.services import Stack
from reelcap.sources.folders import video_files

FAILING_SHARE = 0.1
BACKFILL_EVENTS, WARM_EVENTS = 10_000, 12
_WINDOWS = itertools.count(1)


def event(clip_id: str, uri: object) -> dict[str, Any]:
    return {"clip_id": clip_id, "uri": str(uri), "start_seconds": next(_WINDOWS) * 1e-6}


def measure(deployment: Deployment, plan: Sequence[tuple[float, dict[str, Any]]]) -> dict[str, Any]:
    """Sends each event at its time, and reads until every good clip has its result."""
    good = sum(each["clip_id"].startswith("good") for _, each in plan)
    due, sent_at, delays, others = sorted(plan, key=lambda pair: -pair[0]), {}, [], {}
    started, seen = time.monotonic(), deployment.read()
    while len(delays) < good:
        if due and time.monotonic() > started + due[-1][0]:
            sent_at[due[-1][1]["clip_id"]] = time.monotonic()
            deployment.send(due.pop()[1])
        deployment.read(wait_ms=5)
        for record in deployment.records[seen:]:
            result, now = json.loads(record.value), time.monotonic()
            if (clip_id := result["clip_id"]).startswith("good"):
                assert "error" not in result, result
                delays.append(now - sent_at[clip_id])
            elif clip_id in sent_at:
                outcome = result.get("error", {}).get("code", "captioned")
                others[clip_id] = f"{outcome} after {now - sent_at[clip_id]:.0f} s"
        seen = len(deployment.records)
    percentiles = {f"p{p}_seconds": round(np.percentile(delays, p), 3) for p in (50, 99, 100)}
    seconds = round(time.monotonic() - started)
    return {"good_clips": good, **percentiles, "run_seconds": seconds, "other_results": others}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds clips/")
    parser.add_argument("--events", type=int, default=150, help="good clips in each run")
    parser.add_argument("--rate", type=float, default=1.5, help="of those, per second")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve() / "clips"
    clips, film = sorted(video_files(folder)), Video(360, "h264", 7200).cut_from(folder)
    draw = random.Random(1)
    times = list(
        itertools.accumulate(draw.expovariate(arguments.rate) for _ in range(arguments.events))
    )

    figures = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Stack(Path(scratch)) as stack,
        Origin(folder) as healthy,
        Origin(folder, lambda: 503) as failing,
        Origin(Path(scratch)) as camera,
    ):
        ffmpeg("-i", film, "-t", 0.5, "-c", "copy", Path(scratch) / "live.ts")
        hosts = ",".join(origin.host for origin in (healthy, failing, camera))
        roots = f"{folder},{film.parent}"
        for name in ("clean", "failing", "backfill"):
            urls = itertools.cycle(healthy.url(clip.name) for clip in clips)
            plan = [(at, event(f"good-{n}", next(urls))) for n, at in enumerate(times)]
            if name == "failing":
                bad = draw.sample(times, round(len(times) * FAILING_SHARE / (1 - FAILING_SHARE)))
                plan += [(at, event(f"503-{n}", failing.url(n))) for n, at in enumerate(bad)]
                plan += [(1, event("endless", camera.url("endless/live.ts")))]
                plan += [(2, event("two-hours", film))]
            with Deployment(
                Path(scratch), stack.environment, media_roots=roots, allowed_hosts=hosts
            ) as deployment:
                deployment.start()
                deployment.send(*(event(f"warm-{n}", next(urls)) for n in range(WARM_EVENTS)))
                deployment.wait_for(WARM_EVENTS)
                if name == "backfill":
                    archive = zip(range(BACKFILL_EVENTS), itertools.cycle(clips))
                    deployment.send(*(event(f"old-{n}", clip) for n, clip in archive))
                    plan = plan[: len(plan) // 3]
                figures[name] = measure(deployment, plan) | {
                    "all_results": deployment.read() - WARM_EVENTS
                }
            print(name, figures[name], file=sys.stderr)
        figures["failing"]["requests_to_the_failing_host"] = len(failing.requests)
    ratio = figures["failing"]["p99_seconds"] / figures["clean"]["p99_seconds"]
    report.save(
        "delays", {"clips_per_second": arguments.rate, **figures, "p99_ratio": round(ratio, 2)}
    )


if __name__ == "__main__":
    main()

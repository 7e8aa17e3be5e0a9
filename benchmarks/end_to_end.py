"""A data set through two replicas on the real services, compared with `reelcap caption`.

Both clocks leave out loading the networks. CPU time is given too, since it depends less on what
else the machine is doing, and shows where the stream spends more.
"""

import argparse
import json
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import psutil
from jsonschema import Draft202012Validator

from benchmarks import report
from harness.deployment import Deployment
from harness.fixtures import still_clip
from harness.services import REELCAP, ROOT, Stack
from reelcap.training import caption_metrics
from reelcap.training.dataset import Dataset


def run_command(clips: Path) -> tuple[dict[str, str], float, float]:
    """Returns the captions, the seconds and the CPU seconds."""
    started, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    lines = subprocess.check_output([REELCAP, "caption", "--json", clips]).splitlines()
    seconds = time.perf_counter() - started
    captions = {result["clip_id"]: result["caption"] for result in map(json.loads, lines)}
    return captions, seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def cpu_seconds(parts: Mapping[str, list[psutil.Process]]) -> dict[str, float]:
    """Counts each process with its children, alive or ended."""
    return {
        name: sum(sum(p.cpu_times()[:4]) for root in roots for p in [root, *root.children(True)])
        for name, roots in parts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds clips/ and captions.csv")
    parser.add_argument("--clips", type=int, default=200, help="how many (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (clips := Path(scratch, "clips")).mkdir()
        for clip in sorted((arguments.folder / "clips").iterdir())[: arguments.clips]:
            shutil.copy(clip, clips)
        compare(Dataset.load(arguments.folder), clips, Path(scratch))


def compare(dataset: Dataset, clips: Path, scratch: Path) -> None:
    run_command(tiny := still_clip(scratch, 0))  # This prepares the networks.
    _, start_seconds, start_cpu_seconds = run_command(tiny)
    local, whole_seconds, whole_cpu_seconds = run_command(clips)
    command_seconds = whole_seconds - start_seconds
    command_cpu_seconds = whole_cpu_seconds - start_cpu_seconds

    with (
        Stack(scratch) as stack,
        Deployment(scratch, stack.environment, media_roots=scratch) as deployment,
    ):
        replicas = [deployment.start(), deployment.start()]
        deployment.wait_for_group(2)
        # The command's start is taken off its time, so the replicas may start their decoders too.
        warm_up = [still_clip(scratch, seed) for seed in range(1, 13)]
        deployment.send(*({"clip_id": clip.stem, "uri": str(clip)} for clip in warm_up))
        deployment.wait_for(len(warm_up))
        deployment.records.clear()
        parts = {name: [getattr(stack, name).process] for name in ("triton", "kafka", "redis")}
        parts["workers"] = replicas
        started, before = time.perf_counter(), cpu_seconds(parts)
        deployment.send(*({"clip_id": clip.stem, "uri": str(clip)} for clip in clips.iterdir()))
        deployment.wait_for(len(local), seconds=3600)
        stream_seconds = time.perf_counter() - started
        used = {name: after - before[name] for name, after in cpu_seconds(parts).items()}
        for replica in replicas:
            replica.end()
        deployment.read(wait_ms=2000)  # any result too many
        shares = [sum(f" {name}: " in replica.said() for name in local) for replica in replicas]
        results, dead_letters = deployment.captions(), deployment.dead_letters()

    schema = Draft202012Validator(json.loads((ROOT / "schemas/caption_event.json").read_text()))
    streamed = {result["clip_id"]: result["caption"] for result in results}
    scores = {
        name: s.value for name, s in caption_metrics.score(streamed, dataset.captions).items()
    }
    figures = {
        "clips": len(local),
        "captions": len(results),
        "dead_letters": len(dead_letters),
        "valid_against_schema": sum(map(schema.is_valid, results)),
        "same_as_command": sum(streamed.get(name) == caption for name, caption in local.items()),
        "results_per_replica": shares,
        "command_start_seconds": round(start_seconds, 1),
        "command_seconds": round(command_seconds, 1),
        "stream_seconds": round(stream_seconds, 1),
        "command_cpu_seconds": round(command_cpu_seconds, 1),
        "stream_cpu_seconds": {name: round(seconds, 1) for name, seconds in used.items()},
        "of_command_by_time": round(command_seconds / stream_seconds, 3),
        "of_command_by_time_with_its_start": round(whole_seconds / stream_seconds, 3),
        "of_command_by_cpu_time": round(command_cpu_seconds / sum(used.values()), 3),
        "distinct_captions": len(set(streamed.values())),
    }
    report.save("end_to_end", figures | {name: round(value, 2) for name, value in scores.items()})


if __name__ == "__main__":
    main()

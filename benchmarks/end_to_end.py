"""A data set through two replicas on the real services, compared with `reelcap caption`."""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

from jsonschema import Draft202012Validator

from benchmarks import report
from harness.deployment import Deployment
from harness.services import REELCAP, ROOT, Stack
from reelcap.training import caption_metrics
from reelcap.training.dataset import Dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds clips/ and captions.csv")
    folder = parser.parse_args().folder.resolve()
    dataset, clips = Dataset.load(folder), folder / "clips"

    started = time.perf_counter()
    lines = subprocess.check_output([REELCAP, "caption", "--json", clips]).splitlines()
    command_seconds = time.perf_counter() - started
    local = {result["clip_id"]: result["caption"] for result in map(json.loads, lines)}

    with (
        tempfile.TemporaryDirectory() as scratch,
        Stack(Path(scratch)) as stack,
        Deployment(Path(scratch), stack.environment, media_roots=clips) as deployment,
    ):
        replicas = [deployment.start(), deployment.start()]
        deployment.wait_for_group(2)
        started = time.perf_counter()
        deployment.run("submit", clips).check_returncode()
        deployment.wait_for(len(local), seconds=3600)
        stream_seconds = time.perf_counter() - started
        for replica in replicas:
            replica.end()
        deployment.read(wait_ms=2000)  # any result too many
        shares = [int(re.search(r"committing (\d+)", replica.said())[1]) for replica in replicas]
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
        "command_seconds": round(command_seconds, 1),
        "stream_seconds": round(stream_seconds, 1),
        "distinct_captions": len(set(streamed.values())),
    }
    report.save("end_to_end", figures | {name: round(value, 2) for name, value in scores.items()})


if __name__ == "__main__":
    main()

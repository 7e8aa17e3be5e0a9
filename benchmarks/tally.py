"""Counts a deployment's results with Kafka's own Java consumer, apart from our client."""

import json
import subprocess
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import pairwise
from typing import Any

from harness.deployment import Deployment
from harness.services import java

Results = list[dict[str, Any]]


def read_results(deployment: Deployment) -> tuple[Results, Results]:
    """Returns the captions and the dead letters, each with its record's `key` and `timestamp`."""
    kafka = deployment.kafka
    return _read(deployment, kafka.output_topic), _read(deployment, kafka.dead_topic)


def violations(sent: Collection[str], captions: Results, letters: Results) -> dict[str, int]:
    """`sent` holds the clip ids in the order in which they were sent."""
    counts = Counter(result["clip_id"] for result in captions + letters)
    place = {clip_id: index for index, clip_id in enumerate(sent)}
    # Within a topic the log gives the order. Between the two, only the time of sending does.
    by_time = sorted(captions + letters, key=lambda r: (r["timestamp"], place[r["clip_id"]]))
    overtaken = set()
    for results in (captions, letters, by_time):
        places = defaultdict(list)
        for result in results:
            places[result["key"]].append(place[result["clip_id"]])
        overtaken |= {b for each in places.values() for a, b in pairwise(each) if b < a}
    return {
        "lost": len(place.keys() - counts.keys()),
        "duplicated": sum(count - 1 for count in counts.values()),
        "out_of_order_within_a_key": len(overtaken),
    }


def _read(deployment: Deployment, topic: str) -> Results:
    options = ["--bootstrap-server", ",".join(deployment.kafka.kafka_bootstrap), "--topic", topic]
    options += ["--isolation-level", "read_committed", "--from-beginning", "--timeout-ms", 8000]
    for field in ("timestamp", "key"):
        options += ["--formatter-property", f"print.{field}=true"]
    command = java("org.apache.kafka.tools.consumer.ConsoleConsumer", *options)
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    rows = [line.split("\t") for line in lines if line.startswith("CreateTime:")]
    return [
        json.loads(value) | {"key": key, "timestamp": int(time.removeprefix("CreateTime:"))}
        for time, key, value in rows
    ]

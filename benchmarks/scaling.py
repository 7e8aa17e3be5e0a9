"""Throughput from 1 to 8 replicas on real Kafka.

The pipeline is replaced by a 100 ms delay, one clip at a time per replica, so that this measures
the coordination and not the machine's cores. The clock runs from sending to the last result.
"""

import tempfile
import time
from pathlib import Path

from benchmarks import report
from harness import services
from harness.deployment import Deployment

EVENTS_PER_REPLICA = 240


def clips_per_second(deployment: Deployment, replicas: int) -> float:
    def run(count: int) -> float:
        deployment.records.clear()
        event = {"clip_id": "clip", "uri": "none", "metadata": {"seconds": 0.1}}
        started = time.perf_counter()
        for partition in range(deployment.partitions):
            deployment.send(*[event] * (count // deployment.partitions), partition=partition)
        deployment.wait_for(count, seconds=600)
        return count / (time.perf_counter() - started)

    while len(deployment.replicas) < replicas:
        deployment.start_rigged("serial")
    deployment.wait_for_group(replicas)
    run(deployment.partitions)  # warms up
    return run(EVENTS_PER_REPLICA * replicas)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        services.kafka(Path(scratch)) as kafka,
        Deployment(Path(scratch), {"REELCAP_KAFKA_BOOTSTRAP": kafka.address}) as deployment,
    ):
        rates = {replicas: clips_per_second(deployment, replicas) for replicas in (1, 2, 4, 8)}
    rows = [
        {
            "replicas": n,
            "clips_per_second": round(rate, 2),
            "of_linear": round(rate / n / rates[1], 3),
        }
        for n, rate in rates.items()
    ]
    report.save("scaling", {"pipeline": "a 100 ms delay, one clip at a time", "runs": rows})


if __name__ == "__main__":
    main()

"""Two ways to commit past an unfinished record: list it in the metadata, or move it to a topic."""

import random
import statistics
import tempfile
import time
from bisect import bisect_right
from pathlib import Path

from kafka.structs import OffsetAndMetadata, TopicPartition

from benchmarks import report
from harness.clusters import kafka_cluster
from harness.deployment import Deployment
from reelcap.stream.checkpoints import MAX_DONE_CHARACTERS, Checkpoint, done_text
from reelcap.stream.records import Message
from reelcap.stream.transactions import Transactions
from reelcap.util.ranges import Ranges, merged

ROUNDS = 40


def fullest(failing_share: float) -> tuple[int, Ranges]:
    """Returns how many unfinished records, at random places, one partition's metadata can list."""
    draw = random.Random(1)
    gaps = [1 + int(draw.expovariate(failing_share)) for _ in range(20_000)]

    def done(count: int) -> Ranges:
        start, runs = 0, [(0, 0)]
        for gap in gaps[:count]:
            runs += [(start + 1, start + gap)] * (gap > 1)
            start += gap
        return merged(runs)

    fits = bisect_right(
        range(len(gaps)), MAX_DONE_CHARACTERS, key=lambda n: len(done_text(done(n)))
    )
    return fits - 1, done(fits - 1)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        kafka_cluster(Path(scratch)) as cluster,
        Deployment(Path(scratch), {"REELCAP_KAFKA_BOOTSTRAP": cluster.address}) as deployment,
    ):
        kafka = deployment.kafka
        result, moved = (
            Message(kafka.output_topic, b"a", bytes(3000)),
            Message(kafka.dead_topic, b"b", bytes(300)),
        )
        designs = {
            "in_order": ([result], ""),
            "full_metadata": ([result], Checkpoint(fullest(0.1)[1]).metadata()),
            "retry_topic": ([result, moved], ""),
        }
        (sink := Transactions(kafka, "designs")).open()
        times: dict[str, list[float]] = {name: [] for name in designs}
        for offset in range(ROUNDS):
            for name, (messages, metadata) in designs.items():
                offsets = {
                    TopicPartition(kafka.input_topic, 0): OffsetAndMetadata(offset, metadata)
                }
                time.sleep(0.05)  # The broker must first finish the last transaction.
                started = time.perf_counter()
                sink.commit(messages, offsets, kafka.group_id)
                times[name].append(1000 * (time.perf_counter() - started))
        sink.close()
    figures = {
        "median_commit_ms": {name: round(statistics.median(ms), 1) for name, ms in times.items()},
        "unfinished_per_partition": {share: fullest(share)[0] for share in (0.01, 0.1, 0.5)},
    }
    report.save("commit_designs", figures)


if __name__ == "__main__":
    main()

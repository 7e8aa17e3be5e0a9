"""Prints each caption, with kafka-python alone.

python examples/consume.py localhost:9092 captions.out
"""

import json
import sys

from kafka import KafkaConsumer

brokers, topic = sys.argv[1:]
consumer = KafkaConsumer(
    topic,
    bootstrap_servers=brokers.split(","),
    auto_offset_reset="earliest",
    # Without this, results of aborted transactions come too, and look like duplicates.
    isolation_level="read_committed",
)
for record in consumer:
    if record.value is not None:  # a record with no value says that its clip was deleted
        result = json.loads(record.value)
        print(json.dumps([result["clip_id"], result["caption"]]), flush=True)

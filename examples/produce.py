"""Sends a clip event for each path or URL, with kafka-python alone.

python examples/produce.py localhost:9092 videos.incoming /media/cat.mp4
"""

import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

from kafka import KafkaProducer

brokers, topic, *uris = sys.argv[1:]
producer = KafkaProducer(bootstrap_servers=brokers.split(","), enable_idempotence=True)
for uri in uris:
    event = {"clip_id": Path(urlsplit(uri).path).stem, "uri": uri}
    delivery = producer.send(topic, key=event["clip_id"].encode(), value=json.dumps(event).encode())
    delivery.get(timeout=30)  # raises unless the broker has it
producer.close()

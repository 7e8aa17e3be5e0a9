"""Exactly one result per event, through seeded faults that strike while work is in flight.

It runs on three brokers and a Redis Cluster. One origin is down half of the time, and another until
the last fault is over. Exits 1 on any loss, duplicate, wrong order or wrong dead letter.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import report, tally
from harness.clusters import Cluster, ClusteredStack
from harness.deployment import Deployment, Replica, until
from harness.fixtures import other_bundle, still_clip
from harness.origin import Origin, flapping
from harness.services import Service, Stack

REPLICAS = 3
SESSION_SECONDS = 5
BAD_EVERY, NEW_CLIP_SHARE = 20, 0.55
EVENTS_PER_KEY, FLAKY_SHARE = 4, 0.1
COMMON_FAULTS = {  # and how often each is drawn
    "kill_replica": 6,
    "freeze_replica": 4,
    "scale": 4,
    "restart_kafka": 2,
    "freeze_broker": 1,
    "restart_triton": 2,
    "restart_redis": 2,
}


class FaultRun:
    def __init__(
        self,
        stack: Stack,
        deployment: Deployment,
        origins: Sequence[Origin],
        seed: int,
        rig: str | None,
    ) -> None:
        self.flaky, self.down = origins
        self.stack, self.deployment, self.rig = stack, deployment, rig
        self.random = random.Random(seed)
        self.media = deployment.folder / "media"
        self.clips: list[Path] = []
        self.is_good: dict[str, bool] = {}
        self.settings: dict[str, object] = {"allowed_hosts": ",".join(o.host for o in origins)}
        self.live: list[Replica] = []
        self.unclean_exits = self.failing_events = 0

    def run(self, events: int, faults: Sequence[str]) -> int:
        """Returns how many faults struck with results both flowing and still owed."""
        struck = 0
        self.live = [self.start() for _ in range(REPLICAS)]
        for number, fault in enumerate(faults, 1):
            self.submit(events * number // len(faults) - len(self.is_good))
            self.deployment.wait_for(self.deployment.read() + 1, seconds=180)
            time.sleep(self.random.uniform(0, 1))
            owed = len(self.is_good) - self.deployment.read()
            struck += owed > 0
            print(f"{number}/{len(faults)}: {fault}, with {owed} results owed", file=sys.stderr)
            getattr(self, fault)()
        self.flaky.status, self.down.status = lambda: 200, lambda: 404
        self.deployment.wait_for(events, seconds=180 + events / 4)
        self.deployment.wait_for_group(len(self.live))
        for replica in self.live:
            self.stop(replica)
        return struck

    def submit(self, count: int) -> None:
        self.deployment.send(*(self.next_event() for _ in range(count)), key_by="metadata")

    def next_event(self) -> dict[str, Any]:
        index = len(self.is_good)
        clip_id, is_good = f"clip-{index}", index % BAD_EVERY != BAD_EVERY - 1
        self.is_good[clip_id] = is_good
        uri = self.good_uri(index) if is_good else self.bad_uri(index)
        self.failing_events += str(uri).startswith("http")
        return {"clip_id": clip_id, "uri": uri, "metadata": f"key-{(index + 2) // EVENTS_PER_KEY}"}

    def good_uri(self, index: int) -> str:
        if is_new := len(self.clips) <= NEW_CLIP_SHARE * index:
            self.clips.append(still_clip(self.media, index))
        clip = self.clips[-1] if is_new else self.random.choice(self.clips)
        return self.flaky.url(clip.name) if self.random.random() < FLAKY_SHARE else str(clip)

    def bad_uri(self, index: int) -> object:
        (junk := self.media / f"junk-{index}.mp4").write_bytes(self.random.randbytes(500))
        absent = self.media / "absent.mp4"
        return self.random.choice([str(junk), str(absent), "/outside.mp4", 7, self.down.url(index)])

    def start(self) -> Replica:
        if self.rig:
            return self.deployment.start_rigged(self.rig, **self.settings)
        return self.deployment.start(**self.settings)

    def stop(self, replica: Replica) -> None:
        until(lambda: "starting with" in replica.said())  # before that, it has no signal handler
        self.unclean_exits += replica.end() != 0

    def victim(self) -> Replica:
        """One that has joined the group, and so has work to lose."""
        members = until(
            lambda: [replica for replica in self.live if "generation" in replica.said()]
        )
        self.live.remove(victim := self.random.choice(members))
        return victim

    def kill_replica(self) -> None:
        self.victim().end(kill=True)
        self.live.append(self.start())

    def freeze_replica(self) -> None:
        victim = self.victim()
        victim.suspend()
        time.sleep(SESSION_SECONDS + self.random.uniform(2, 7))
        victim.resume()
        self.live.append(victim)

    def scale(self) -> None:
        if len(self.live) > REPLICAS:
            self.stop(self.victim())
        else:
            self.live.append(self.start())
            until(lambda: "generation" in self.live[-1].said())

    def restart_kafka(self) -> None:
        self.restart(self.stack.kafka)

    def freeze_broker(self) -> None:
        broker = self.random.choice(self.stack.kafka.nodes)
        broker.freeze()
        time.sleep(self.random.uniform(2, 12))
        broker.thaw()

    def restart_triton(self) -> None:
        self.restart(self.stack.triton)

    def restart_redis(self) -> None:
        self.restart(self.stack.redis)

    def restart(self, service: Service | Cluster) -> None:
        node = self.random.choice(service.nodes) if isinstance(service, Cluster) else service
        node.stop(kill=self.random.random() < 0.7)
        time.sleep(self.random.uniform(0, 2 if node is service else 6))
        node.start()
        service.wait()

    def upgrade(self) -> None:
        self.settings["model"] = other_bundle(self.deployment.folder / "store" / "new").folder
        self.replace_one_by_one()

    def roll_back(self) -> None:
        del self.settings["model"]
        self.replace_one_by_one()

    def replace_one_by_one(self) -> None:
        for old in list(self.live):
            self.live.append(self.start())
            until(lambda: "generation" in self.live[-1].said())
            self.live.remove(old)
            self.stop(old)


def run_faults(
    folder: Path,
    events: int,
    faults: Sequence[str],
    seed: int,
    rig: str | None = None,
    kind: type[Stack] = ClusteredStack,
) -> dict[str, Any]:
    for name in ("media", "store"):
        (folder / name).mkdir()
    settings = {"media_roots": folder / "media", "session_timeout_seconds": SESSION_SECONDS}
    with (
        kind(folder, "--model-store", folder / "store") as stack,
        Origin(folder / "media", flapping(60)) as flaky,
        Origin(folder / "media", lambda: 503) as down,
        Deployment(folder, stack.environment, decoders=1, **settings) as deployment,
    ):
        run = FaultRun(stack, deployment, (flaky, down), seed, rig)
        struck = run.run(events, faults)
        captions, letters = tally.read_results(deployment)
    return {
        "events": len(run.is_good),
        "bad_events": sum(not is_good for is_good in run.is_good.values()),
        "events_on_failing_hosts": run.failing_events,
        "distinct_clips": len(run.clips),
        "faults": dict(Counter(faults)),
        "faults_with_work_in_flight": struck,
        "captions_by_model": dict(Counter(caption["model_version"] for caption in captions)),
        "wrong": {
            **tally.violations(run.is_good, captions, letters),
            "good_clips_dead_lettered": sum(run.is_good[letter["clip_id"]] for letter in letters),
            "bad_clips_captioned": sum(not run.is_good[caption["clip_id"]] for caption in captions),
            "unclean_exits": run.unclean_exits,
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5000)
    parser.add_argument("--faults", type=int, default=54)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--loose-offsets",
        action="store_true",
        help="take offsets out of the transaction: must fail",
    )
    arguments = parser.parse_args()
    deck = list(Counter(COMMON_FAULTS).elements())
    draw, faults = random.Random(arguments.seed), []
    while len(faults) < arguments.faults - 2:
        faults += draw.sample(deck, min(len(deck), arguments.faults - 2 - len(faults)))
    faults.insert(len(faults) // 3, "upgrade")
    faults.insert(2 * len(faults) // 3, "roll_back")
    rig = "loose-offsets" if arguments.loose_offsets else None
    with tempfile.TemporaryDirectory() as folder:
        figures = run_faults(Path(folder), arguments.events, faults, arguments.seed, rig)
    report.save("faults_loose_offsets" if rig else "faults", figures)
    return int(any(figures["wrong"].values()))


if __name__ == "__main__":
    sys.exit(main())

"""A model of the broker, and of what the worker's loop does with `InFlight`."""

from concurrent.futures import Future
from threading import Event

from reelcap.messages import ClipFailure
from reelcap.stream.checkpoints import Checkpoint
from reelcap.stream.in_flight import InFlight, Limits
from reelcap.stream.records import Message, Record

LIMITS = Limits(running=3, window=4, held_bytes=10**7)


class Broker:
    """A partition maps offsets to keys. A key in capitals stands for a deletion."""

    def __init__(self, *partitions):
        self.keys = [p if isinstance(p, dict) else dict(enumerate(p)) for p in partitions]
        self.stored, self.published = {}, []

    def checkpoint(self, partition):
        return (
            Checkpoint.read(*self.stored[partition]) if partition in self.stored else Checkpoint()
        )

    def record(self, partition, offset):
        key = str(self.keys[partition][offset])
        value = None if key.isupper() else b"{}"
        return Record("", key.lower().encode(), value, partition=partition, offset=offset)

    def apply(self, commit):
        self.published += [message.key for message in commit.messages]
        for partition, checkpoint in commit.checkpoints.items():
            metadata = checkpoint.metadata()
            assert len(metadata) <= 4096
            self.stored[partition] = (checkpoint.offset, metadata)

    def results(self, partition):
        return [offset for source, offset, _ in self.published if source == partition]

    def blamed(self):
        return [(partition, offset) for partition, offset, failed in self.published if failed]


class FakeJob:
    wait, is_long, steps, position_seconds = None, False, 0, 0.0

    def __init__(self, on_cancel):
        self.outcome, self.may_run, self.cancel = Future(), Event(), on_cancel
        self.may_run.set()


class Replica:
    def __init__(self, broker, name="a", limits=LIMITS):
        self.broker, self.name, self.now = broker, name, 0.0
        self.in_flight = InFlight(self, limits, clock=lambda: self.now)
        self.jobs, self.positions, self.reply_bytes, self.starts = {}, {}, 0, 0

    def start(self, record, retries):
        place = (record.partition, record.offset)
        assert place not in self.jobs
        self.starts += 1
        self.jobs[place] = FakeJob(lambda: self.jobs.pop(place, None))
        return self.jobs[place]

    def replies(self, record, result):
        key = (record.partition, record.offset, isinstance(result, ClipFailure))
        return [Message("", key, bytes(self.reply_bytes))]

    def own(self, partitions, is_ordered=False):
        self.in_flight.invalidate_offsets()
        self.in_flight.revoke_all_but(partitions)
        self.positions = {
            p: self.in_flight.resume(p, self.broker.checkpoint(p), is_ordered) or 0
            for p in partitions
        }

    def fetch(self, count):
        for partition in self.in_flight.partitions_with_room():
            offsets = [o for o in self.broker.keys[partition] if o >= self.positions[partition]]
            for offset in offsets[:count]:
                self.in_flight.add([self.broker.record(partition, offset)])
                self.positions[partition] = offset + 1
        self.positions |= self.in_flight.advance(self.positions)

    def end(self, place, error=None):
        outcome = self.jobs.pop(place).outcome
        outcome.set_exception(error) if error else outcome.set_result("caption")

    def prepare(self, is_last=False, has_died=lambda member: True):
        self.in_flight.collect()
        self.in_flight.start_jobs(self.name, is_draining=is_last)
        return self.in_flight.next_commit(self.name, has_died, is_last)

    def step(self, seconds=0.01, fetch=500, **options):
        self.fetch(fetch)
        self.broker.apply(commit := self.prepare(**options))
        self.in_flight.confirm(commit)
        self.status = self.in_flight.status()
        self.now += seconds

    def work(self, steps, errors=None, hanging=(), **options):
        """Ends every job at once, except those that hang."""
        for _ in range(steps):
            self.step(**options)
            for place in [place for place in self.jobs if place not in hanging]:
                self.end(place, errors and errors.get(place))


def started(broker, name="a", limits=LIMITS, is_ordered=False, **options):
    replica = Replica(broker, name, limits)
    replica.own(set(range(len(broker.keys))), is_ordered)
    for _ in range(3):
        replica.step(**options)
    return replica

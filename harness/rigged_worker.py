"""The real worker with one part replaced, to put its delivery under strain.

scripted        The pipeline is a delay, and does what each event's metadata says: wait `seconds`,
                wait `until_file` exists, or `kill` the worker.
serial          The same, one clip at a time.
loose-offsets   Offsets are committed after the transaction, not in it. This must give duplicates.
lost-replies    Every other commit succeeds, but the worker is told that it timed out.
"""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import CancelledError
from contextlib import nullcontext
from pathlib import Path

from kafka.errors import KafkaTimeoutError

from reelcap import cli
from reelcap.cli.commands import worker as command
from reelcap.messages import CaptionEvent, Video
from reelcap.stream import consumer, transactions
from reelcap.util.jobs import Job


class ScriptedPipeline:
    max_running = 8
    turn = nullcontext()

    def __init__(self, *_):
        pass

    def attempt(self, event, retries):
        return Job(lambda job: self._act(event, job))

    def close(self):
        pass

    def _act(self, event, job):
        script = event.metadata or {}
        with self.turn:
            job.cancelled.wait(script.get("seconds", 0))
        while "until_file" in script and not Path(script["until_file"]).exists():
            if job.cancelled.wait(0.05):
                raise CancelledError
        if script.get("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        return CaptionEvent(
            event_id="",
            clip_id=event.clip_id,
            uri=event.uri,
            caption=f"by {os.getpid()}",
            confidence=0,
            tags=[],
            alternatives=[],
            segments=[],
            video=Video(duration_seconds=0, width=0, height=0, frames_sampled=0),
            model_version="scripted",
            warnings=[],
        )


def scripted():
    import reelcap.pipeline.pipeline

    reelcap.pipeline.pipeline.Pipeline = ScriptedPipeline
    command._wait_for = lambda *_: None
    consumer.POLL_INTERVAL_SECONDS = int(os.environ.get("REELCAP_POLL_INTERVAL", "90"))


def serial():
    scripted()
    ScriptedPipeline.turn = threading.Lock()


def loose_offsets():
    transact = transactions._transact

    def in_two_steps(producer, messages, offsets, group):
        if messages:
            producer.begin_transaction()
            for delivery in [transactions.send(producer, message) for message in messages]:
                delivery.get()
            producer.commit_transaction()
        transact(producer, [], offsets, group)

    transactions._transact = in_two_steps


def lost_replies():
    scripted()
    transact, turns = transactions._transact, itertools.count()

    def forgetful(*arguments):
        transact(*arguments)
        if next(turns) % 2:
            raise KafkaTimeoutError("the reply was lost")

    transactions._transact = forgetful


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
    sys.exit(cli.main(["worker"]))

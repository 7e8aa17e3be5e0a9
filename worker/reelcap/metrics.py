"""Where a clip's time goes. The worker publishes these metrics, and benchmarks read them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Histogram

from reelcap.util.jobs import count_step

Stage = Literal[
    "fetch", "decode", "convnet", "lstm", "rerank", "teacher", "speech", "genres", "commit"
]

REGISTRY = CollectorRegistry()  # not the global one, which belongs to a library user's program
STAGE_SECONDS = Histogram(
    "reelcap_stage_seconds",
    "Time of one call of a stage, with its wait for a decoder or a server",
    ["stage"],
    buckets=(0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600),
    registry=REGISTRY,
)
CACHE_LOOKUPS = Counter(
    "reelcap_cache_lookups", "Look-ups in the cache", ["entry", "result"], registry=REGISTRY
)
TEACHER_QUESTIONS = Counter(
    "reelcap_teacher_questions",
    "Questions for the teacher, by outcome; those answered or failed count towards the cap",
    ["outcome"],
    registry=REGISTRY,
)
for _outcome in ("answered", "failed", "down", "busy", "capped"):
    TEACHER_QUESTIONS.labels(_outcome)  # A rate would miss the first of each otherwise.

_timed_seconds = ContextVar("timed_seconds", default=0.0)  # in this thread, so far


@contextmanager
def timed(stage: Stage) -> Iterator[None]:
    """Records the time of a stage, less that of any stages that run inside it."""
    started, before = time.perf_counter(), _timed_seconds.get()
    try:
        yield
    finally:
        elapsed = time.perf_counter() - started
        STAGE_SECONDS.labels(stage).observe(elapsed - (_timed_seconds.get() - before))
        _timed_seconds.set(before + elapsed)
        count_step()

"""Joins the calls of many threads into batches, since a GPU is fast only on large ones."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from reelcap.inference import Outputs

_BATCHES_IN_FLIGHT = 2  # The host gathers one while the device works on the other.

# It takes the rows of several calls, and the arrays that they share, and answers all rows at once.
RunBatch = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], Outputs]


@dataclass(eq=False)
class _Call:
    rows: np.ndarray
    shared: Sequence[np.ndarray]
    kind: Hashable  # Only calls of one kind can join.
    outcome: Future[Outputs] = field(default_factory=Future)


class Batching:
    """No call waits for others to come: a batch is whatever came while the last ones ran."""

    def __init__(self, run: RunBatch, max_rows: int) -> None:
        self._run, self._max_rows = run, max_rows
        self._waiting, self._lock = deque[_Call](), threading.Lock()
        # torch keeps cuDNN's plans for each thread, so the threads that call it must last.
        self._threads = ThreadPoolExecutor(_BATCHES_IN_FLIGHT, "reelcap-batch")

    def __call__(self, rows: np.ndarray, *shared: np.ndarray) -> Outputs:
        kind = (rows.shape[1:], rows.dtype, *(array.tobytes() for array in shared))
        parts = np.split(rows, range(self._max_rows, len(rows), self._max_rows))
        calls = [_Call(part, shared, kind) for part in parts]
        with self._lock:
            self._waiting.extend(calls)
        for _ in calls:
            self._threads.submit(self._run_next_batch)
        by_call = [call.outcome.result() for call in calls]
        return tuple(map(np.concatenate, zip(*by_call, strict=True)))

    def _run_next_batch(self) -> None:
        if not (calls := self._take()):
            return  # An earlier batch had room for the call that this turn was meant for.
        try:
            outputs = self._run([call.rows for call in calls], calls[0].shared)
        except BaseException as error:  # Each caller raises it again.
            for call in calls:
                call.outcome.set_exception(error)
            return
        for call in calls:
            call.outcome.set_result(tuple(output[: len(call.rows)] for output in outputs))
            outputs = tuple(output[len(call.rows) :] for output in outputs)

    def _take(self) -> list[_Call]:
        """Takes the oldest call, and every later one of its kind that fits."""
        taken: list[_Call] = []
        with self._lock:
            room = self._max_rows
            for call in self._waiting:
                if len(call.rows) <= room and call.kind == self._waiting[0].kind:
                    taken.append(call)
                    room -= len(call.rows)
            for call in taken:
                self._waiting.remove(call)
        return taken

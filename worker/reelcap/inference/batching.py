"""Joins the calls of many threads into one, for a device that needs large batches."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

import numpy as np

from reelcap.inference import Outputs


class Batching:
    """No call waits for company: a batch is whatever came while the last one ran."""

    def __init__(self, run: Callable[[np.ndarray], Outputs]) -> None:
        self._run = run
        self._waiting: SimpleQueue[tuple[np.ndarray, Future[Outputs]]] = SimpleQueue()
        self._turn = threading.Lock()

    def __call__(self, rows: np.ndarray) -> Outputs:
        outcome: Future[Outputs] = Future()
        self._waiting.put((rows, outcome))
        with self._turn:
            if not outcome.done():
                self._run_waiting()
        return outcome.result()

    def _run_waiting(self) -> None:
        calls = [self._waiting.get() for _ in range(self._waiting.qsize())]
        try:
            outputs = self._run(np.concatenate([rows for rows, _ in calls]))
        except BaseException as error:  # raised again by each caller
            for _, outcome in calls:
                outcome.set_exception(error)
            return
        for rows, outcome in calls:
            outcome.set_result(tuple(output[: len(rows)] for output in outputs))
            outputs = tuple(output[len(rows) :] for output in outputs)

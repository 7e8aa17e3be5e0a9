"""Measures of one network's runtime: whether load changes its answers, and how fast it is."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from reelcap.util.arrays import unit

Run = Callable[[np.ndarray], np.ndarray]

_ROWS_TRIED_ALONE = 8


def least_cosine(found: np.ndarray, expected: np.ndarray) -> float:
    """Takes off what all inputs share, which would hide an error in what tells them apart."""
    mean = unit(expected).mean(0)
    return float((unit(unit(found) - mean) * unit(unit(expected) - mean)).sum(1).min())


def is_independent_of_batch(run: Run, rows: np.ndarray, together: np.ndarray) -> bool:
    """Says whether rows get the very bits of `together` alone, and in other places of a batch."""
    alone = [run(row[None])[0] for row in rows[-_ROWS_TRIED_ALONE:]]
    backwards = run(rows[::-1].copy())[::-1]
    return np.array_equal(alone, together[-len(alone) :]) and np.array_equal(backwards, together)


def rows_per_second(run: Run, rows: np.ndarray, callers: int, seconds: float) -> float:
    """Each caller sends `rows` from the host, as a clip would, at least once."""

    def call_until(deadline: float) -> int:
        calls = 0
        while not calls or time.perf_counter() < deadline:
            run(rows)
            calls += 1
        return calls

    with ThreadPoolExecutor(callers) as threads:
        started = time.perf_counter()
        calls = sum(threads.map(call_until, [started + seconds] * callers))
        return calls * len(rows) / (time.perf_counter() - started)

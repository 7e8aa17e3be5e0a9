"""Writes and reads what the speech recogniser answers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from reelcap.inference import Hypotheses


def speech_tensors(windows: Sequence[Hypotheses]) -> dict[str, np.ndarray]:
    """The times have an output of their own, so that an older worker can read `hypotheses`."""
    columns: dict[str, Sequence[object]] = {
        "hypotheses": [each.n_best for each in windows],
        "word_seconds": [each.word_seconds for each in windows],
    }
    return {
        name: np.array([[json.dumps(cell).encode()] for cell in cells], object)
        for name, cells in columns.items()
    }


def read_speech(reply: Any) -> Hypotheses:
    return hypotheses_in({name: reply.as_numpy(name) for name in ("hypotheses", "word_seconds")})


def hypotheses_in(tensors: dict[str, np.ndarray]) -> Hypotheses:
    """Reads the first row. An older Triton gives no times."""
    times = tensors.get("word_seconds")
    return Hypotheses(
        [(text, score) for text, score in json.loads(tensors["hypotheses"][0, 0])],
        [] if times is None else [(start, end) for start, end in json.loads(times[0, 0])],
    )

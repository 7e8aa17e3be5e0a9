"""Fits the concept detector, or adds a user's clips to one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcap.captioning.concepts import ConceptDetector, LinearProbe, ZeroShot, joined
from reelcap.captioning.features import Features
from reelcap.training.optimise import Schedule, optimise, to_arrays
from reelcap.util.arrays import Arrays, nest, subset, unit

_QUERY_WIDTH, _RIDGE, _FOLDS = 512, 0.6, 5
_COMBINER_UNITS, _COMBINER_STEPS, _COMBINER_BATCH = 32, 2500, 4096
_EASY_SHARE = 0.02  # Nearly all pairs of a clip and a tag are plainly false, so few are sampled.
_ROWS_AT_ONCE = 256
_OWN_CLIP_WEIGHT = 2  # A user's clip tells more of their footage than one of the base's does.


@dataclass(frozen=True)
class Examples:
    centred: Features
    named: np.ndarray  # (clips, tags), bool
    sources: Sequence[str]

    def folds(self) -> list[np.ndarray]:
        """Splits the clips into parts of like size that share no source."""
        parts: list[list[str]] = [[] for _ in range(_FOLDS)]
        sizes = np.zeros(_FOLDS)
        for source, count in Counter(self.sources).most_common():
            parts[sizes.argmin()].append(source)
            sizes[sizes.argmin()] += count
        return [np.flatnonzero(np.isin(self.sources, part)) for part in parts if part]


@dataclass(frozen=True)
class _Ridge:
    """Keeps its Gram matrix, so that adding clips gives what a fit to all the clips would."""

    probe: LinearProbe
    gram: np.ndarray  # (query, query)

    @classmethod
    def prior(cls, width: int, frequencies: np.ndarray) -> Self:
        probe = LinearProbe(np.zeros((width, len(frequencies)), np.float32), frequencies)
        return cls(probe, _RIDGE * np.eye(width, dtype=np.float32))

    def plus(self, queries: np.ndarray, named: np.ndarray, weight: float = 1) -> "_Ridge":
        """A tag that none of the clips names is left alone, since they may simply not say it."""
        gram = self.gram + weight * queries.T @ queries
        errors = (named - self.probe(queries)) * named.any(0)
        change = np.linalg.solve(gram, weight * queries.T @ errors)
        return _Ridge(LinearProbe(self.probe.weights + change, self.probe.frequencies), gram)

    def arrays(self, projection: np.ndarray) -> Arrays:
        return {
            "projection": projection,
            "weights": self.probe.weights.astype(np.float16),
            "frequencies": self.probe.frequencies,
            "gram": self.gram,
        }


def fit_detector(examples: Examples, vectors: np.ndarray, seed: int) -> tuple[Arrays, np.ndarray]:
    """Also returns each clip's probabilities by a probe that has not seen the clip's source."""
    features, named = joined(examples.centred), examples.named
    projection = np.linalg.eigh(features.T @ features)[1][:, -_QUERY_WIDTH:].astype(np.float16)
    queries = unit(features @ projection)

    def fit(rows: np.ndarray) -> _Ridge:
        prior = _Ridge.prior(queries.shape[1], named[rows].mean(0, np.float32))
        return prior.plus(queries[rows], named[rows])

    every = np.arange(len(named))
    held_out = [(rows, fit(np.setdiff1d(every, rows)).probe) for rows in examples.folds()]
    assert examples.centred.second is not None
    spreads = (examples.centred.second @ vectors.T).std(0) + 1e-3
    zero_shot = {"vectors": vectors.astype(np.float16), "spreads": spreads}
    combiner = _fit_combiner(examples, queries, ZeroShot(zero_shot), held_out, seed)
    parts = {"zero-shot": zero_shot, "probe": fit(every).arrays(projection), "combiner": combiner}
    return (arrays := nest(parts)), _detect(arrays, examples, held_out)


def extend_detector(
    base: Arrays, examples: Examples, new_vectors: np.ndarray
) -> tuple[Arrays, np.ndarray]:
    """Is `fit_detector` for fine-tuning. Footage unlike the new clips keeps its tags."""
    old, named, added = subset(base, "probe"), examples.named, len(new_vectors)
    queries = unit(joined(examples.centred) @ old["projection"])
    weights = np.pad(old["weights"].astype(np.float32), [(0, 0), (0, added)])
    # Each query has unit length, so the trace counts the clips that were learnt.
    clips = np.trace(old["gram"]) - _RIDGE * len(weights) + len(named)
    frequencies = np.append(old["frequencies"], named.sum(0)[named.shape[1] - added :] / clips)
    prior = _Ridge(LinearProbe(weights, frequencies.astype(np.float32)), old["gram"])

    def fit(rows: np.ndarray) -> _Ridge:
        return prior.plus(queries[rows], named[rows], _OWN_CLIP_WEIGHT)

    every, spreads = np.arange(len(named)), base["zero-shot.spreads"]
    held_out = [(rows, fit(np.setdiff1d(every, rows)).probe) for rows in examples.folds()]
    zero_shot = {
        "vectors": np.vstack([base["zero-shot.vectors"], new_vectors], dtype=np.float16),
        "spreads": np.pad(spreads, (0, added), "median"),
    }
    probe, combiner = fit(every).arrays(old["projection"]), subset(base, "combiner")
    arrays = nest({"zero-shot": zero_shot, "probe": probe, "combiner": combiner})
    return arrays, _detect(arrays, examples, held_out)


_HeldOut = list[tuple[np.ndarray, LinearProbe]]  # Each probe has not seen the rows beside it.


def _in_parts(held_out: _HeldOut) -> _HeldOut:
    return [
        (rows[first : first + _ROWS_AT_ONCE], probe)
        for rows, probe in held_out
        for first in range(0, len(rows), _ROWS_AT_ONCE)
    ]


def _detect(arrays: Arrays, examples: Examples, held_out: _HeldOut) -> np.ndarray:
    detector, probabilities = ConceptDetector(arrays), np.zeros(examples.named.shape, np.float32)
    for rows, probe in _in_parts(held_out):
        probabilities[rows] = detector(examples.centred[rows], probe)
    return probabilities


def _fit_combiner(
    examples: Examples, queries: np.ndarray, zero_shot: ZeroShot, held_out: _HeldOut, seed: int
) -> Arrays:
    random, pairs = np.random.default_rng(seed), []
    for rows, probe in _in_parts(held_out):
        signals, named = (
            zero_shot.signals(examples.centred[rows], probe, queries[rows]),
            examples.named[rows],
        )
        is_hard = named | (probe(queries[rows]) > 0.03) | (signals[..., 1] > -1)
        kept = is_hard | (random.random(named.shape) < _EASY_SHARE)
        weights = np.where(is_hard, 1, 1 / _EASY_SHARE)
        pairs.append(np.column_stack([signals[kept], named[kept], weights[kept]]))
    table = torch.tensor(np.vstack(pairs), dtype=torch.float32)
    torch.manual_seed(seed)
    hidden, output = nn.Linear(table.shape[1] - 2, _COMBINER_UNITS), nn.Linear(_COMBINER_UNITS, 1)

    def loss_at(_: int, random: np.random.Generator) -> Tensor:
        batch = table[random.integers(len(table), size=_COMBINER_BATCH)]
        logits = output(hidden(batch[:, :-2]).relu())[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, batch[:, -2], batch[:, -1])

    layers = nn.ModuleList([hidden, output])
    optimise(layers, loss_at, Schedule("Learning concepts", _COMBINER_STEPS, 0.03, seed))
    return to_arrays(layers)

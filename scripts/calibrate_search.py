"""Fits the weights by which search ranks segments, and the bar at which one fits."""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.cluster import KMeans

from harness.queries import CONCEPTS, LabelledQuery, queries_for
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.inference.local import LocalEncoders
from reelcap.pipeline.result_files import StoredSegment, stored_segments
from reelcap.pipeline.search.ranking import CALIBRATED_SEGMENTS
from reelcap.pipeline.search.relevance import (
    NO_SECOND,
    Calibration,
    Query,
    Signals,
    calibration_file,
)
from reelcap.settings import CaptionerSettings
from reelcap.util.arrays import unit
from reelcap.util.text_files import read_table

USUAL_TEXTS = 256
COLLECTIONS = 40
FALSE_FITS_PER_MISS = 3  # To be told that nothing fits, when something does, is the worse error.
BREVITY, SECOND, OFFSET = map(Signals._fields.index, ("brevity", "second_cosine", "offset"))


def usual_texts(encoders: LocalEncoders, tower: Encoder) -> np.ndarray:
    """Clusters the captions of the training pictures."""
    rows = read_table(CONCEPTS.with_name("training_pictures.csv"), ["caption"])
    vectors = encoders.encode_texts([row["caption"] for _, row in rows][::3], tower)
    return unit(KMeans(USUAL_TEXTS, random_state=0).fit(vectors).cluster_centers_)


def signals_of(query: Query, segments: list[StoredSegment]) -> list[Signals]:
    pairs = zip(map(query.signals, segments), query.meanings(segments), strict=True)
    return [signals._replace(meaning=meaning) for signals, meaning in pairs]


def ranking_weights(signals: np.ndarray, shows: np.ndarray, is_true: np.ndarray) -> np.ndarray:
    """Fits a softmax over the segments and "nothing", which is the answer to an absent query.

    `signals` is (queries, segments, signals), and `shows` is (queries, segments).
    """
    is_listed = np.c_[is_true[:, None] | ~shows, np.ones(len(shows), bool)]
    is_right = np.c_[is_true[:, None] & shows, ~is_true]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.c_[signals @ weights, np.zeros(len(shows))]
        listed, right = (np.where(mask, logits, -np.inf) for mask in (is_listed, is_right))
        of_listed, of_right = (logsumexp(each, 1, keepdims=True) for each in (listed, right))
        errors = np.exp(listed - of_listed) - np.exp(right - of_right)
        return (of_listed - of_right).sum(), np.einsum("qs,qsk->k", errors[:, :-1], signals)

    return minimize(loss, np.zeros(signals.shape[-1]), jac=True).x


def bar(log_odds: np.ndarray, shows: np.ndarray, is_true: np.ndarray) -> float:
    """Balances the two errors over random collections of the calibrated size."""
    random, true, absent = np.random.default_rng(0), [], []
    for _ in range(COLLECTIONS):
        some = random.permutation(shows.shape[1])[:CALIBRATED_SEGMENTS]
        best, is_there = log_odds[:, some].max(1), shows[:, some].any(1)
        true += list(best[is_true & is_there])
        absent += list(best[~is_true & ~is_there])
    bars = np.sort(true)
    misses = np.arange(len(bars)) / len(bars)
    false_fits = 1 - np.searchsorted(np.sort(absent), bars) / len(absent)
    return bars[np.argmax(FALSE_FITS_PER_MISS * misses >= false_fits)]


def fit(signals: np.ndarray, queries: list[LabelledQuery], clip_ids: list[str]) -> np.ndarray:
    """The offset and the weight of brevity then move, so that 0 is the bar at either length."""
    shows = np.array([[each in query.clip_ids for each in clip_ids] for query in queries])
    is_true, is_short = np.transpose([(query.is_of_a_clip, query.is_short) for query in queries])
    weights, lengths = ranking_weights(signals, shows, is_true), (is_short, ~is_short)
    means = [(signals[rows, 0, BREVITY].mean(), 1) for rows in lengths]
    for _ in range(5):
        bars = [bar(signals[rows] @ weights, shows[rows], is_true[rows]) for rows in lengths]
        weights[[BREVITY, OFFSET]] -= np.linalg.solve(means, bars)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with captions.csv and labels.csv")
    parser.add_argument("results", type=Path, help="their JSON lines, with embeddings")
    arguments, settings = parser.parse_args(), CaptionerSettings.load()
    bundle, encoders = Bundle.load(settings.model), LocalEncoders(settings.device, settings)
    arrays = {
        "usual_texts": usual_texts(encoders, bundle.convnet.require_text_tower()).astype("f2"),
        "mean_picture": bundle.arrays["means.first"],
    }
    ones = np.ones(len(Signals._fields))
    masks = {bundle.second_network.version: ones, NO_SECOND: np.arange(len(ones)) != SECOND}
    unfitted = Calibration(*(array.astype("f4") for array in arrays.values()), masks)
    remembered = cache(encoders.encode_texts)
    segments = [each for _, each in stored_segments(arguments.results) if each.embedding]
    queries = list(queries_for(arguments.folder))
    each_query = (
        Query(query.text, lambda texts, tower: remembered(tuple(texts), tower), lambda _: unfitted)
        for query in queries
    )
    signals = np.array([np.array(signals_of(query, segments)) for query in each_query])
    for name, mask in masks.items():
        weights = fit(signals * mask, queries, [segment.clip_id for segment in segments])
        print(name, dict(zip(Signals._fields, weights.round(2).tolist(), strict=True)))
        arrays[f"weights.{name}"] = weights
    safetensors.numpy.save_file(arrays, calibration_file(bundle.convnet))


if __name__ == "__main__":
    main()

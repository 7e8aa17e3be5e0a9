"""Linear models, and their weighted sum as one calibrated linear model."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from scipy.special import log_softmax, softmax
from sklearn.metrics import average_precision_score

from reelcap.genres.terms import Row
from reelcap.training.genres.examples import folds

log = logging.getLogger(__name__)

_FOLDS = 5
_ENOUGH_TO_SCORE = 50  # transcripts
_PULL = 0.3  # towards the first learner alone; it matters only with few transcripts
_LEAST_FIRST_WEIGHT = 0.25  # a few unlucky transcripts must not mute the model


class Linear(NamedTuple):
    weights: np.ndarray  # (features, genres)
    bias: np.ndarray  # (genres,)

    @classmethod
    def of(cls, fitted: Any) -> Self:
        """Converts a scikit-learn model, which has only one score if there are two classes."""
        weights, bias = fitted.coef_.T, fitted.intercept_
        if len(bias) == 1:
            return cls(weights * [-0.5, 0.5], bias * [-0.5, 0.5])
        return cls(weights, bias)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array.astype(np.float32) for name, array in self._asdict().items()}


Learner = Callable[[csr_matrix, np.ndarray], Linear]  # features and labels


def matrix_of(rows: Sequence[Row]) -> csr_matrix:
    """Makes a matrix that is as wide as the last column that is used."""
    columns, values = map(np.concatenate, zip(*rows, strict=True))
    starts = np.cumsum([0, *(len(row.columns) for row in rows)])
    return csr_matrix((values, columns, starts), dtype=np.float32)


def stack(learners: Sequence[Learner], features: csr_matrix, labels: np.ndarray) -> Linear:
    """Weighs the learners by how they score transcripts that they have not seen."""
    warnings.filterwarnings("ignore", "The number of unique classes")  # we warn of rare genres
    scores, truths = [], []
    for kept, held_back in folds(labels, _FOLDS):
        models = [learn(features[kept], labels[kept]) for learn in learners]
        scores.append(np.stack([features[held_back] @ w + bias for w, bias in models], -1))
        truths.append(labels[held_back])
    unseen, truth = np.concatenate(scores), np.concatenate(truths)
    mix, offsets = _calibrate(unseen, truth)
    if len(truth) >= _ENOUGH_TO_SCORE:
        predicted = softmax(unseen @ mix + offsets, axis=1)
        genres = np.unique(truth)
        precisions = [average_precision_score(truth == g, predicted[:, g]) for g in genres]
        log.info("MAP %.3f in %d-fold cross-validation", np.mean(precisions), _FOLDS)
    weights, biases = zip(*(learn(features, labels) for learn in learners), strict=True)
    return Linear(np.stack(weights, -1) @ mix, np.stack(biases, -1) @ mix + offsets)


def _calibrate(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression on (rows, genres, learners): a weight a learner, an offset a genre."""
    _, genres, learners = scores.shape
    truth = np.eye(genres)[labels]
    start = np.eye(learners + genres)[0]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(scores @ point[:learners] + point[learners:], axis=1)
        errors, drift = np.exp(log_probabilities) - truth, point - start
        gradient = np.append(np.tensordot(errors, scores), errors.sum(0)) + _PULL * drift
        return _PULL * drift @ drift / 2 - (truth * log_probabilities).sum(), gradient

    least = [_LEAST_FIRST_WEIGHT] + [0] * (learners - 1) + [-np.inf] * genres
    best = minimize(loss_and_gradient, start, jac=True, bounds=[(low, None) for low in least]).x
    return best[:learners], best[learners:]

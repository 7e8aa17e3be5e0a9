"""The default model: three linear learners on the same features, stacked into one."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from reelcap.bundles.genre_bundle import GenreBundle
from reelcap.genres.fused import PASSAGES, Embed, fused_rows
from reelcap.genres.terms import words_of
from reelcap.training.genres.examples import Examples, common_terms, fit_tf_idf
from reelcap.training.genres.linear import Learner, Linear, matrix_of, stack
from reelcap.util.arrays import unit

# Chosen by cross-validation on the shipped model's training file.
_C = 0.2
_WORD_VECTOR_SCALE = 0.7
_STYLE_SCALE = 0.2
_SMOOTHING = 1000


def train_fused(examples: Examples, embed: Embed, phrases: Sequence[Sequence[str]]) -> GenreBundle:
    """`phrases` say, for each genre, what it is about."""
    documents = [words_of(transcript.text) for transcript in examples.transcripts]
    words = common_terms(map(set, documents), examples.min_count)
    tf_idf = fit_tf_idf(words, documents)
    features = matrix_of(fused_rows(tf_idf, embed, examples.transcripts))
    word_vectors = _WORD_VECTOR_SCALE * _contrasts(embed(words))
    genre_vectors = _contrasts(np.array([embed(some).mean(0) for some in phrases]))
    learners: list[Learner] = [
        partial(_regression, word_vectors),
        partial(_naive_bayes, len(words)),
        partial(_similarity, word_vectors, genre_vectors),
    ]
    model = stack(learners, features, examples.labels)
    return GenreBundle("fused", examples.genres, words, {"idf": tf_idf.idf, **model.arrays()})


def _regression(word_vectors: np.ndarray, features: csr_matrix, labels: np.ndarray) -> Linear:
    """Sees the words only as the sum of their vectors, so that like words learn together."""
    words, width = word_vectors.shape
    dense = features[:, words:].toarray()
    scales = np.ones(dense.shape[1], np.float32)
    style = slice(PASSAGES * width, None)
    scales[style] = _STYLE_SCALE / (dense[:, style].std(0) + 0.1)
    inputs = np.hstack([features[:, :words] @ word_vectors, dense * scales])
    centre = inputs.mean(0)
    weights, bias = Linear.of(LogisticRegression(C=_C, max_iter=300).fit(inputs - centre, labels))
    unfolded = np.vstack([word_vectors @ weights[:width], scales[:, None] * weights[width:]])
    return Linear(unfolded, bias - centre @ weights)


def _naive_bayes(words: int, features: csr_matrix, labels: np.ndarray) -> Linear:
    """P(word | genre) as in the DBN, but counted in tf-idf, against P(word)."""
    counts = features[:, :words].T @ np.eye(labels.max() + 1)[labels]
    overall = counts.sum(1, keepdims=True) + 0.1
    overall /= overall.sum()
    by_genre = (counts + _SMOOTHING * overall) / (counts.sum(0) + _SMOOTHING)
    return _centred(np.log(by_genre / overall), features)


def _similarity(
    word_vectors: np.ndarray, genre_vectors: np.ndarray, features: csr_matrix, _: np.ndarray
) -> Linear:
    """Compares what is said with the genres' phrases. It needs no labels, so helps rare genres."""
    weights = np.vstack([word_vectors @ genre_vectors.T, *[genre_vectors.T] * PASSAGES])
    return _centred(weights, features)


def _centred(first_weights: np.ndarray, features: csr_matrix) -> Linear:
    """Gives the remaining features no weight, and each genre a mean score of 0."""
    weights = np.pad(first_weights, [(0, features.shape[1] - len(first_weights)), (0, 0)])
    return Linear(weights, -(features @ weights).mean(0))


def _contrasts(vectors: np.ndarray) -> np.ndarray:
    """Returns each vector's difference from their mean, at unit length."""
    return unit(vectors - vectors.mean(0))

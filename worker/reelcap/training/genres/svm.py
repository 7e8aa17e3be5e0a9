"""The paper's SVM: linear, on tf-idf of 1- to 3-grams, with logistic regression on top."""

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.svm import LinearSVC

from reelcap.bundles.genre_bundle import GenreBundle
from reelcap.genres.terms import ngrams_of
from reelcap.training.genres.examples import Examples, common_terms, fit_tf_idf
from reelcap.training.genres.linear import Linear, matrix_of, stack

_C = 0.5
_MIN_COUNT = 4


def train_svm(examples: Examples) -> GenreBundle:
    documents = [ngrams_of(transcript.text) for transcript in examples.transcripts]
    terms = common_terms(documents, _MIN_COUNT)
    tf_idf = fit_tf_idf(terms, documents)
    features = matrix_of([tf_idf.row(document) for document in documents])
    model = stack([_svm], features, examples.labels)
    return GenreBundle("svm", examples.genres, terms, {"idf": tf_idf.idf, **model.arrays()})


def _svm(features: csr_matrix, labels: np.ndarray) -> Linear:
    return Linear.of(LinearSVC(C=_C, random_state=0).fit(features, labels))

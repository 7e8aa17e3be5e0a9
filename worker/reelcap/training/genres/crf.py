"""The paper's CRFs, trained by CRFsuite."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Literal

import numpy as np
import pycrfsuite

from reelcap.bundles.genre_bundle import GenreBundle
from reelcap.genres.crf import Windows, slots_of
from reelcap.training.genres.examples import Examples, common_terms
from reelcap.training.genres.linear import Linear

_SETTINGS = {"c2": 1.0, "max_iterations": 100}


def train_crf(examples: Examples, method: Literal["crf", "crf-confusion"]) -> GenreBundle:
    networks = [slots_of(each, method == "crf-confusion") for each in examples.transcripts]
    words = common_terms((slot for slots in networks for slot in slots), examples.min_count)
    windows = Windows(words)
    trainer = pycrfsuite.Trainer("lbfgs", _SETTINGS, verbose=False)
    for slots, label in zip(networks, examples.labels, strict=True):
        features = [
            {str(column): probability for column, probability in slot.items()}
            for slot in windows.features(slots)
        ]
        trainer.append(features, [str(label)] * len(slots))
    with tempfile.TemporaryDirectory() as folder, closing(pycrfsuite.Tagger()) as tagger:
        path = str(Path(folder, "model"))
        trainer.train(path)
        tagger.open(path)
        learnt = tagger.info()

    weights = np.zeros((windows.transition_column + 1, len(examples.genres)))
    for (column, label), weight in learnt.state_features.items():
        weights[int(column), int(label)] = weight
    for (label, _), weight in learnt.transitions.items():  # a label only ever follows itself
        weights[windows.transition_column, int(label)] = weight
    model = Linear(weights, np.zeros(len(examples.genres)))
    return GenreBundle(method, examples.genres, words, model.arrays())

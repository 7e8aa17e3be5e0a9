"""Chooses the reranker's weights, and fits confidence, on validation clips. See rerank.py."""

import argparse
import itertools
from pathlib import Path

import numpy as np

from reelcap import rerank
from reelcap.arrays import unit, weighted_feature_sum
from reelcap.bundle import Bundle
from reelcap.inference.local import LocalInference
from reelcap.settings import CaptionerSettings, TrainSettings
from reelcap.training import metrics
from reelcap.training.dataset import Dataset
from reelcap.training.features import clip_features
from reelcap.words import split_words
from reelcap.writer import Writer


def logistic_fit(inputs: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """By Newton's method; the first weight is the constant."""
    inputs = np.column_stack([np.ones(len(inputs)), inputs])
    weights = np.zeros(inputs.shape[1])
    for _ in range(20):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        curvature = (inputs.T * chances * (1 - chances)) @ inputs
        weights += np.linalg.solve(curvature, inputs.T @ (outcomes - chances))
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds clips/ and captions.csv")
    dataset, settings = Dataset.load(parser.parse_args().folder), CaptionerSettings()
    bundle = Bundle.load(settings.model)
    writer = Writer(bundle, LocalInference(bundle, settings), settings)
    found = clip_features(dataset.clips, TrainSettings())
    pooled = [unit(weighted_feature_sum(f.features, f.weights)) for f in found.values()]
    drafts = [writer.draft(feature[None])[0] for feature in pooled]

    references = [list(map(split_words, dataset.captions[name])) for name in found]
    cider = metrics.CiderD(references)
    scores = [
        {c.sentence: 100 * cider(c.sentence.split(), truth) for c in draft.candidates}
        for draft, truth in zip(drafts, references, strict=True)
    ]

    def choose(weights: rerank.Weights) -> tuple[list, np.ndarray]:
        chosen = [rerank.rerank(draft, {}, weights)[0][1] for draft in drafts]
        return chosen, np.array([of[c.sentence] for of, c in zip(scores, chosen, strict=True)])

    print(f"likeliest: {choose(rerank.Weights(0, 1, 0))[1].mean():.1f}")
    for likelihood, tags in itertools.product([0, 0.01, 0.03], [0, 0.2, 0.35, 0.5, 0.8]):
        weights = rerank.Weights(likelihood=likelihood, predicted_tags=tags)
        print(f"{weights}: {choose(weights)[1].mean():.1f}")

    chosen, earned = choose(rerank.Weights())
    inputs = np.array(list(map(rerank.confidence_inputs, drafts, chosen)))
    fitted = logistic_fit(inputs, earned > np.median(earned))
    print(f"confidence: {fitted.round(2).tolist()}, for a CIDEr-D above {np.median(earned):.0f}")


if __name__ == "__main__":
    main()

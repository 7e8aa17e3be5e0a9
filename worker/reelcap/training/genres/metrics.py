"""Average precision: how well a genre's scores rank the transcripts."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from sklearn.metrics import average_precision_score

from reelcap.messages import Genre


class Scores(NamedTuple):
    map: float  # the mean of `ap`
    accuracy: float  # of the best genre
    ap: dict[str, float]  # of each genre in the truth


def score(tagged: Sequence[Sequence[Genre]], truth: Sequence[str]) -> Scores:
    """A genre that was not given scores 0, so silent transcripts count against the model."""
    given = [{each.genre: each.score for each in genres} for genres in tagged]
    ap = {}
    for genre in sorted(set(truth)):
        predicted = [scores.get(genre, 0) for scores in given]
        ap[genre] = float(average_precision_score([label == genre for label in truth], predicted))
    hits = [label == next(iter(scores), None) for label, scores in zip(truth, given, strict=True)]
    return Scores(fmean(ap.values()), fmean(hits), ap)

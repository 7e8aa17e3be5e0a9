"""BLEU-4, CIDEr-D, ROUGE-L and METEOR as the COCO caption benchmark defines them, times 100."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from reelcap.bundles.vocabulary import split_words

Words = list[str]
Pair = tuple[Words, list[Words]]  # a caption and its references
Phrase = tuple[str, ...]
# The pairs, and how often each counts in each (draws, pairs) -> the score of each draw.
Metric = Callable[[Sequence[Pair], np.ndarray], np.ndarray]

_LENGTHS = (1, 2, 3, 4)
_CIDER_LENGTH_SIGMA = 6.0
_ROUGE_BETA = 1.2
_DRAWS = 1000


class Score(NamedTuple):
    value: float
    low: float  # the 95% bootstrap interval, over clips
    high: float


def score(
    captions: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    meteor: Metric | None = None,
) -> dict[str, Score]:
    pairs = [
        (split_words(caption), list(map(split_words, references[clip_id])))
        for clip_id, caption in captions.items()
    ]
    even = np.full(len(pairs), 1 / len(pairs))
    resampled = np.random.default_rng(0).multinomial(len(pairs), even, _DRAWS)
    counts = np.vstack([np.ones(len(pairs)), resampled], dtype=np.float32)
    metrics = {"BLEU-4": bleu_4, "METEOR": meteor, "CIDEr-D": cider_d, "ROUGE-L": rouge_l}
    draws = {name: 100 * metric(pairs, counts) for name, metric in metrics.items() if metric}
    return {
        name: Score(float(values[0]), *np.percentile(values[1:], [2.5, 97.5]).tolist())
        for name, values in draws.items()
    }


def bleu_4(pairs: Sequence[Pair], counts: np.ndarray) -> np.ndarray:
    totals = counts @ np.array([_bleu_counts(*pair) for pair in pairs])
    matched, said, closest_length = totals[:, :4], np.maximum(totals[:, 4:8], 1), totals[:, 8]
    brevity = np.minimum(0, 1 - closest_length / said[:, 0])
    return np.asarray(np.exp(brevity) * (matched / said).prod(1) ** (1 / len(_LENGTHS)))


def _bleu_counts(caption: Words, references: list[Words]) -> list[int]:
    """Phrases matched and phrases said, of each length; then the closest reference's length."""
    matched, said = [], []
    for length in _LENGTHS:
        ours, allowed = _phrases(caption, length), Counter[Phrase]()
        for reference in references:
            allowed |= ours & _phrases(reference, length)
        matched.append(allowed.total())
        said.append(ours.total())
    closest = min((abs(len(words) - len(caption)), len(words)) for words in references)[1]
    return [*matched, *said, closest]


def cider_d(pairs: Sequence[Pair], counts: np.ndarray) -> np.ndarray:
    """Each bootstrap draw weighs phrases by their frequency in the whole set."""
    reranker = CiderD([references for _, references in pairs])
    return np.asarray(counts @ [reranker(*pair) for pair in pairs] / len(pairs))


class CiderD:
    """Scores one caption, with each phrase weighted by how few of the clips have it."""

    def __init__(self, references_by_clip: Sequence[list[Words]]) -> None:
        self._clips = len(references_by_clip)
        self._clips_with = Counter(
            phrase
            for references in references_by_clip
            for phrase in {p for words in references for n in _LENGTHS for p in _phrases(words, n)}
        )

    def __call__(self, caption: Words, references: list[Words]) -> float:
        return self.of_each([caption], references)[0]

    def of_each(self, captions: Sequence[Words], references: list[Words]) -> list[float]:
        theirs = [(len(words), self._vectors(words)) for words in references]

        def mean_similarity(caption: Words) -> float:
            ours = self._vectors(caption)
            return fmean(
                math.exp(-((len(caption) - length) ** 2) / (2 * _CIDER_LENGTH_SIGMA**2))
                * fmean(map(_clipped_cosine, ours, vectors))
                for length, vectors in theirs
            )

        return [10 * mean_similarity(caption) for caption in captions]

    def _vectors(self, words: Words) -> list[dict[Phrase, float]]:
        by_length = (_phrases(words, length).items() for length in _LENGTHS)
        return [{phrase: n * self._idf(phrase) for phrase, n in counts} for counts in by_length]

    def _idf(self, phrase: Phrase) -> float:
        return math.log(self._clips / max(1, self._clips_with[phrase]))


def _clipped_cosine(ours: dict[Phrase, float], theirs: dict[Phrase, float]) -> float:
    overlap = sum(min(ours[p], theirs[p]) * theirs[p] for p in ours if p in theirs)
    return overlap and overlap / math.hypot(*ours.values()) / math.hypot(*theirs.values())


def rouge_l(pairs: Sequence[Pair], counts: np.ndarray) -> np.ndarray:
    def f_measure(caption: Words, references: list[Words]) -> float:
        common = [_common_subsequence(caption, reference) for reference in references]
        if not any(common):
            return 0.0
        precision = max(common) / len(caption)
        recall = max(count / len(words) for count, words in zip(common, references, strict=True))
        return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)

    return np.asarray(counts @ [f_measure(*pair) for pair in pairs] / len(pairs))


def _phrases(words: Words, length: int) -> Counter[Phrase]:
    return Counter(zip(*(words[start:] for start in range(length)), strict=False))


def _common_subsequence(first: Words, second: Words) -> int:
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for index, other in enumerate(second):
            row.append(above[index] + 1 if word == other else max(above[index + 1], row[-1]))
    return row[-1]

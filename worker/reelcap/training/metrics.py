"""BLEU-4, CIDEr-D and ROUGE-L as the COCO caption benchmark defines them, times 100."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import starmap
from statistics import fmean

from reelcap.words import split_words

Words = list[str]
Pair = tuple[Words, list[Words]]  # a caption and its references
Phrase = tuple[str, ...]

_LENGTHS = (1, 2, 3, 4)
_CIDER_LENGTH_SIGMA = 6.0
_ROUGE_BETA = 1.2


def score(captions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> dict[str, float]:
    pairs = [
        (split_words(caption), list(map(split_words, references[clip_id])))
        for clip_id, caption in captions.items()
    ]
    scores = {"BLEU-4": bleu_4(pairs), "CIDEr-D": cider_d(pairs), "ROUGE-L": rouge_l(pairs)}
    return {name: 100 * value for name, value in scores.items()}


def bleu_4(pairs: Sequence[Pair]) -> float:
    precisions = []
    for length in _LENGTHS:
        matched = said = 0
        for caption, references in pairs:
            allowed: Counter[Phrase] = Counter()
            for reference in references:
                allowed |= _phrases(reference, length)
            matched += (_phrases(caption, length) & allowed).total()
            said += _phrases(caption, length).total()
        if not matched:
            return 0.0
        precisions.append(matched / said)
    closest_lengths = sum(
        min((abs(len(reference) - len(caption)), len(reference)) for reference in references)[1]
        for caption, references in pairs
    )
    brevity = min(0.0, 1 - closest_lengths / sum(len(caption) for caption, _ in pairs))
    return math.exp(brevity + fmean(map(math.log, precisions)))


def cider_d(pairs: Sequence[Pair]) -> float:
    return fmean(starmap(CiderD([references for _, references in pairs]), pairs))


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
        return 10 * fmean(self._similarity(caption, r, n) for r in references for n in _LENGTHS)

    def _similarity(self, caption: Words, reference: Words, length: int) -> float:
        ours, theirs = self._vector(caption, length), self._vector(reference, length)
        overlap = sum(min(ours[p], theirs[p]) * theirs[p] for p in ours if p in theirs)
        norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
        penalty = math.exp(-((len(caption) - len(reference)) ** 2) / (2 * _CIDER_LENGTH_SIGMA**2))
        return penalty * overlap / norms if norms else 0.0

    def _vector(self, words: Words, length: int) -> dict[Phrase, float]:
        return {
            phrase: count * math.log(self._clips / max(1, self._clips_with[phrase]))
            for phrase, count in _phrases(words, length).items()
        }


def rouge_l(pairs: Sequence[Pair]) -> float:
    def f_measure(caption: Words, references: list[Words]) -> float:
        common = [_common_subsequence(caption, reference) for reference in references]
        if not any(common):
            return 0.0
        precision = max(common) / len(caption)
        recall = max(count / len(words) for count, words in zip(common, references, strict=True))
        return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)

    return fmean(f_measure(*pair) for pair in pairs)


def _phrases(words: Words, length: int) -> Counter[Phrase]:
    return Counter(zip(*(words[start:] for start in range(length)), strict=False))


def _common_subsequence(first: Words, second: Words) -> int:
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for index, other in enumerate(second):
            row.append(above[index] + 1 if word == other else max(above[index + 1], row[-1]))
    return row[-1]

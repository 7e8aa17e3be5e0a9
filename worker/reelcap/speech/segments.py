"""Groups timed words into segments that are short enough to show as subtitles."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from reelcap.messages import SpeechSegment

_MAX_SECONDS, _MAX_CHARACTERS = 6, 84  # A subtitle holds two lines of 42.
_PAUSE_SECONDS = 0.7
_MIN_SECONDS_AT_MARK = {".": 1, "?": 1, "!": 1, ",": 3, ";": 3, ":": 3}


def timed_words(
    text: str, word_seconds: Sequence[tuple[float, float]], start_seconds: float, end_seconds: float
) -> list[SpeechSegment]:
    """Places one window's words in the video. If they have no times, they share it evenly."""
    words, length = text.split(), end_seconds - start_seconds
    if len(word_seconds) != len(words):
        edges = np.linspace(0, length, len(words) + 1).tolist()
        word_seconds = list(pairwise(edges))
    return [
        SpeechSegment(
            start_seconds=round(start_seconds + min(start, length), 3),
            end_seconds=round(start_seconds + min(end, length), 3),
            text=word,
        )
        for word, (start, end) in zip(words, word_seconds, strict=True)
    ]


def grouped(words: Iterable[SpeechSegment]) -> Iterator[SpeechSegment]:
    held = None
    for word in words:
        if held and _ends_before(held, word):
            yield held.model_copy(update={"end_seconds": min(held.end_seconds, word.start_seconds)})
            held = None
        start, text = (held.start_seconds, f"{held.text} ") if held else (word.start_seconds, "")
        held = SpeechSegment(
            start_seconds=start, end_seconds=word.end_seconds, text=text + word.text
        )
    if held:
        yield held


def _ends_before(held: SpeechSegment, word: SpeechSegment) -> bool:
    seconds = word.start_seconds - held.start_seconds
    return seconds > 0 and (
        word.start_seconds - held.end_seconds > _PAUSE_SECONDS
        or word.end_seconds - held.start_seconds > _MAX_SECONDS
        or len(held.text) + len(word.text) >= _MAX_CHARACTERS
        or seconds >= _MIN_SECONDS_AT_MARK.get(held.text[-1], np.inf)
    )

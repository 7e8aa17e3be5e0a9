"""When each recognised word was said, from Whisper's alignment of its tokens with the sound."""

from collections.abc import Callable, Sequence

import numpy as np

from reelcap.bundles.encoders import SOUND_RATE
from reelcap.inference import Span

VOICE_STEP_SAMPLES = 512  # The voice detector gives a verdict for each 32 ms.
_STEP_SECONDS = VOICE_STEP_SAMPLES / SOUND_RATE
_FRAME_SECONDS = 0.02  # Whisper's encoder gives a frame for each.


def aligned_words(
    tokens: list[int], path: Sequence[tuple[int, int]], decode: Callable[[list[int]], str]
) -> np.ndarray:
    """-> (words, 2) seconds. `path` pairs tokens with frames, in the order of time."""
    token_of, frame_of = np.transpose(path)
    first_frames = frame_of[
        np.searchsorted(token_of, range(len(tokens) + 1)).clip(max=len(path) - 1)
    ]
    spans: list[list[int]] = []
    for index, token in enumerate(tokens):
        words = len(decode(tokens[: index + 1]).split())
        spans += [[first_frames[index]] * 2 for _ in range(words - len(spans))]
        if spans and any(map(str.isalnum, decode([token]))):  # A full stop takes the pause.
            spans[-1][1] = first_frames[index + 1]
    return np.asarray(np.reshape(spans, (-1, 2)) * _FRAME_SECONDS)


def in_window(spans: np.ndarray, kept_steps: np.ndarray, is_voice: np.ndarray) -> list[Span]:
    """Moves spans from the sound that Whisper heard, which is `kept_steps`, to the whole window.

    The alignment leaves no gaps, so a word shrinks to its longest stretch of voice.
    """
    moved, earliest = [], 0
    for first, last in (spans / _STEP_SECONDS).astype(int).clip(0, len(kept_steps) - 1):
        steps = kept_steps[first : max(first + 1, last)]
        voiced = steps[is_voice[steps]] if is_voice[steps].any() else steps[-1:]
        run = max(np.split(voiced, np.flatnonzero(np.diff(voiced) > 1) + 1), key=len)
        earliest = max(earliest, int(run[0]))
        end = max(earliest, int(run[-1])) + 1
        moved.append((round(earliest * _STEP_SECONDS, 3), round(end * _STEP_SECONDS, 3)))
    return moved

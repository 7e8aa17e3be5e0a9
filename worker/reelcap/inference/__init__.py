"""The networks behind one interface, in process or in Triton."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import Beams

Outputs = tuple[np.ndarray, ...]  # of a network; each has a row for every row of the input
NBest = list[tuple[str, float]]  # Texts and their log probabilities, best first.
Span = tuple[float, float]  # A start and an end, in seconds.


@dataclass(frozen=True)
class Hypotheses:
    """What may have been said in a window of sound."""

    n_best: NBest = field(default_factory=list)
    # Each word of the best text, as spaces divide it, is timed from the window's start.
    word_seconds: list[Span] = field(default_factory=list)

    @property
    def best(self) -> str:
        return self.n_best[0][0] if self.n_best else ""


class Inference(Protocol):
    """Safe to call from many threads. A remote one may raise `ServiceDown` from any method."""

    def precision(self, encoder: Encoder) -> str:
        """Returns the precision that an encoder of frames runs in, such as "int8"."""

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        """(frames, side, side, 3) uint8 -> (frames, feature)."""

    def encode_texts(self, texts: Sequence[str], encoder: Encoder) -> np.ndarray:
        """-> (texts, feature), unit length."""

    def speech_version(self) -> str:
        """Returns the version of the model behind `recognise`."""

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        """(samples,) int16, up to 30 s at 16 kHz. Empty where nothing is said."""

    def beam_search(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        """(segments, context), and the keys of phrases that no sentence may hold."""

"""The networks behind one interface, in process or in Triton."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from reelcap.encoders import CONVNET, TEXT_TOWER, Encoder
from reelcap.transcripts import Hypotheses


@dataclass(frozen=True)
class Beams:
    """The sentences found for each segment."""

    words: np.ndarray  # (segments, beams, MAX_SENTENCE_WORDS) ids, padded
    log_probabilities: np.ndarray  # (segments, beams); -inf where there are fewer sentences


Outputs = tuple[np.ndarray, ...]  # of a network; each has a row for every row of the input
WriteSentences = Callable[[np.ndarray, np.ndarray], Beams]  # as `Inference.write_sentences`


class Inference(Protocol):
    """Safe to call from many threads. A remote one may raise `ServiceDown` from any method."""

    def precision(self) -> str:
        """Of the ConvNet, such as "int8"."""

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder = CONVNET) -> np.ndarray:
        """(frames, side, side, 3) uint8 -> (frames, feature)."""

    def encode_texts(self, texts: Sequence[str], encoder: Encoder = TEXT_TOWER) -> np.ndarray:
        """-> (texts, feature), unit length."""

    def speech_version(self) -> str:
        """Of the model behind `recognise`."""

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        """(samples,) int16, up to 30 s at 16 kHz. Empty where nothing is said."""

    def write_sentences(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        """(segments, context), and the keys of phrases that no sentence may hold."""

"""A known input and its answer for each network, to catch one that runs but computes wrongly.

The same checks run as a network loads, inside Triton, and in a worker on what Triton answers.
"""

from collections.abc import Callable
from functools import cache
from typing import Self

import numpy as np
import safetensors.numpy
from PIL import Image

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import GIVEN, Beams
from reelcap.bundles.vocabulary import split_words
from reelcap.errors import DeploymentFault
from reelcap.inference import Hypotheses
from reelcap.inference.beam_search import beam_search
from reelcap.inference.reference_lstm import ReferenceStep
from reelcap.settings import SHIPPED
from reelcap.util.arrays import Arrays, unit

# scripts/make_known_answers.py writes these.
PICTURE_FILE = SHIPPED / "known_answers" / "picture.png"
SPEECH_FILE = SHIPPED / "known_answers" / "speech.npy"
VECTORS_FILE = SHIPPED / "known_answers" / "vectors.safetensors"

TEXT = "A tabby cat is looking at the camera."
SPOKEN_TEXT = "Good morning, my friend."

# The least cosine to the answer of torch in f32. The encoders reach 0.982 in int8, 0.9993 in bf16
# and 0.9999 in f16, which is also the precision of a GPU's convolutions in f32. The same picture
# with red and blue swapped reaches 0.91.
_MIN_COSINE = {"int8": 0.95, "bf16": 0.99, "f16": 0.998, "f32": 0.998}
_MAX_LOG_PROBABILITY_ERROR = 0.02
NOTHING_BARRED = np.zeros(0, np.uint64)


class WrongAnswer(DeploymentFault):
    """Nothing that this network gives can be trusted."""

    @classmethod
    def of(cls, network: str, finding: str) -> Self:
        return cls(f"{network} gives a wrong answer to a known input: {finding}")


def known_frames(encoder: Encoder, count: int = 1) -> np.ndarray:
    """-> (count, side, side, 3) uint8, all alike."""
    with Image.open(PICTURE_FILE) as picture:
        frame_rgb = np.asarray(picture.resize((encoder.side, encoder.side)))
    return np.tile(frame_rgb, (count, 1, 1, 1))


def check_text_vectors(vectors: np.ndarray, encoder: Encoder) -> None:
    """Allows for the lowest precision that this tower runs in, since Triton does not name it."""
    check_vectors(vectors, encoder, "int8" if encoder.int8_weights else "bf16")


def check_vectors(vectors: np.ndarray, encoder: Encoder, precision: str) -> None:
    """`vectors` is the encoder's answer to `known_frames`, or to `TEXT`."""
    if (expected := _known_vectors().get(encoder.version)) is None:
        return  # An encoder that is still being tried out has no answer yet.
    if vectors.shape[1:] != expected.shape:
        raise WrongAnswer.of(encoder.version, f"its shape is {vectors.shape}")
    cosine, least = (
        (unit(vectors) @ expected).min(),
        _MIN_COSINE.get(precision, _MIN_COSINE["int8"]),
    )
    if not cosine >= least:  # It may be NaN.
        raise WrongAnswer.of(
            encoder.version, f"its cosine to the right one is {cosine:.4f}, under {least}"
        )


@cache
def _known_vectors() -> Arrays:
    return safetensors.numpy.load_file(VECTORS_FILE)


class KnownSentence:
    """The best sentence of a bundle's LSTM for a made-up context, worked out from its weights."""

    def __init__(self, bundle: Bundle) -> None:
        self._name = f"the LSTM of {bundle.version}"
        self.contexts = np.zeros((1, bundle.context_width), np.float32)
        some = np.linspace(0, bundle.context_width - 1, 8, dtype=int)
        self.contexts[0, some] = [GIVEN, *np.linspace(0.9, 0.3, len(some) - 1)]
        step, search = ReferenceStep(bundle.part("lstm")), bundle.manifest.search
        self._expected = Beams(*beam_search(step, search, self.contexts, NOTHING_BARRED))

    def check(self, found: Beams) -> None:
        """`found` answers `contexts`. Any beam may match, since rounding swaps those that tie."""
        expected = self._expected
        has_words = (found.words[0] == expected.words[0, 0]).all(axis=1)
        has_score = np.isclose(
            found.log_probabilities[0],
            expected.log_probabilities[0, 0],
            0,
            _MAX_LOG_PROBABILITY_ERROR,
        )
        if not (has_words & has_score).any():
            raise WrongAnswer.of(self._name, "the best sentence is missing, or has another score")


def check_speech(recognise: Callable[[np.ndarray], Hypotheses]) -> None:
    """Asks for most of the words, since users may bring a Whisper that hears less well."""
    text = recognise(np.load(SPEECH_FILE)).best
    spoken = set(split_words(SPOKEN_TEXT))
    if len(spoken & set(split_words(text))) <= len(spoken) / 2:
        raise WrongAnswer.of("the speech model", f"it hears {text[:80]!r} for {SPOKEN_TEXT!r}")

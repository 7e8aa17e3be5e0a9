"""Transcripts to vectors, for the genre model."""

from collections.abc import Callable, Sequence

import numpy as np

from reelcap.encoders import SENTENCE_NETWORK
from reelcap.inference.local import load_pretrained
from reelcap.inference.texts import TextEncoder
from reelcap.settings import RuntimeSettings

_MAX_TOKENS = 48  # time grows with them; SENTENCE_NETWORK.version covers this number


def load_sentence_encoder(
    device: str, settings: RuntimeSettings
) -> Callable[[Sequence[str]], np.ndarray]:
    """Texts -> (texts, width), unit length."""
    network = load_pretrained(SENTENCE_NETWORK, device, settings)
    return TextEncoder(network, settings.cache_dir, SENTENCE_NETWORK, _MAX_TOKENS)

"""The networks in this process: OpenVINO on the CPU, torch on a GPU."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import Beams, BeamSearch
from reelcap.inference import Hypotheses, openvino_runtime
from reelcap.settings import InferenceSettings, RuntimeSettings
from reelcap.util.lazy import Lazy

if TYPE_CHECKING:
    from reelcap.inference.text_encoder import TextEncoder
    from reelcap.inference.whisper import Recogniser


class EncoderRunner(Protocol):
    """Turns frames, or token sequences of one length, into their features."""

    precision: str

    def __call__(self, rows: np.ndarray) -> np.ndarray: ...


def load_runner(encoder: Encoder, device: str, settings: RuntimeSettings) -> EncoderRunner:
    if device == "cpu":
        return openvino_runtime.EncoderRunner(encoder, settings.cache_dir, settings.precision)
    from reelcap.inference import torch_runtime

    return torch_runtime.EncoderRunner(encoder, device, settings)


def load_text_encoder(encoder: Encoder, device: str, settings: RuntimeSettings) -> "TextEncoder":
    from reelcap.inference.text_encoder import TextEncoder  # most runs need no tokenizer

    return TextEncoder(load_runner(encoder, device, settings), encoder, settings.cache_dir)


def load_recogniser(source: str, device: str, settings: RuntimeSettings) -> "Recogniser":
    from reelcap.inference.whisper import Recogniser

    return Recogniser(source, device, settings.cache_dir)


def load_lstm(bundle: Bundle, device: str, settings: RuntimeSettings) -> BeamSearch:
    if device == "cpu":
        return openvino_runtime.load_lstm(bundle, settings)
    from reelcap.inference import torch_runtime

    return torch_runtime.load_lstm(bundle, device)


class LocalEncoders:
    """Each encoder loads on first use."""

    def __init__(self, device: str, settings: RuntimeSettings) -> None:
        self._device, self._settings = device, settings
        self.networks: dict[Encoder, Lazy[Any]] = {}

    def network(self, encoder: Encoder) -> Lazy[Any]:
        load = load_text_encoder if encoder.tokenizer else load_runner
        lazy = Lazy(partial(load, encoder, self._device, self._settings))
        return self.networks.setdefault(encoder, lazy)

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        return np.asarray(self.network(encoder).get()(frames_rgb))

    def encode_texts(self, texts: Sequence[str], encoder: Encoder) -> np.ndarray:
        return np.asarray(self.network(encoder).get()(texts))


class LocalInference(LocalEncoders):
    def __init__(self, bundle: Bundle, settings: InferenceSettings) -> None:
        device = settings.device
        super().__init__(device, settings)
        self._precision: str = self.network(bundle.convnet).get().precision
        self._search = load_lstm(bundle, device, settings)
        self._recogniser = Lazy(partial(load_recogniser, settings.speech_model, device, settings))

    def precision(self) -> str:
        return self._precision

    def speech_version(self) -> str:
        return self._recogniser.get().version

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        return self._recogniser.get()(sound)

    def beam_search(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        return self._search(contexts, barred_phrases)

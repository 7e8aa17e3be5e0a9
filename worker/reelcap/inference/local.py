"""The networks in this process: OpenVINO on the CPU, torch on a GPU."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from reelcap.bundle import Bundle
from reelcap.encoders import CONVNET, TEXT_TOWER, Encoder
from reelcap.inference import Beams, WriteSentences, openvino_runtime
from reelcap.settings import InferenceSettings, RuntimeSettings
from reelcap.transcripts import Hypotheses

if TYPE_CHECKING:
    from reelcap.inference.whisper import Recogniser

T = TypeVar("T")


class Pretrained(Protocol):
    """Frames, or texts' tokens of one length, to their features."""

    precision: str

    def __call__(self, rows: np.ndarray) -> np.ndarray: ...


def load_pretrained(encoder: Encoder, device: str, settings: RuntimeSettings) -> Pretrained:
    if device == "cpu":
        return openvino_runtime.Pretrained(encoder, settings.cache_dir, settings.precision)
    from reelcap.inference import torch_runtime

    return torch_runtime.Pretrained(encoder, device, settings)


def load_text_encoder(
    encoder: Encoder, device: str, settings: RuntimeSettings
) -> Callable[[Sequence[str]], np.ndarray]:
    from reelcap.inference.texts import TextEncoder  # most runs need no tokenizer

    return TextEncoder(load_pretrained(encoder, device, settings), encoder, settings.cache_dir)


def load_recogniser(source: str, device: str, settings: RuntimeSettings) -> "Recogniser":
    from reelcap.inference.whisper import Recogniser

    return Recogniser(source, device, settings.cache_dir)


def load_lstm(bundle: Bundle, device: str, settings: RuntimeSettings) -> WriteSentences:
    if device == "cpu":
        return openvino_runtime.load_lstm(bundle, settings)
    from reelcap.inference import torch_runtime

    return torch_runtime.load_lstm(bundle, device)


class LocalInference:
    """All but the ConvNet and the LSTM load on first use."""

    def __init__(self, bundle: Bundle, settings: InferenceSettings) -> None:
        self._settings = settings
        self._loaded: dict[Hashable, Any] = {}
        self._loading: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._precision = self._once(load_pretrained, CONVNET).precision
        self._write = load_lstm(bundle, settings.device, settings)

    def precision(self) -> str:
        return self._precision

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder = CONVNET) -> np.ndarray:
        return self._once(load_pretrained, encoder)(frames_rgb)

    def encode_texts(self, texts: Sequence[str], encoder: Encoder = TEXT_TOWER) -> np.ndarray:
        return self._once(load_text_encoder, encoder)(texts)

    def speech_version(self) -> str:
        return self._once(load_recogniser, self._settings.speech_model).version

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        return self._once(load_recogniser, self._settings.speech_model)(sound)

    def write_sentences(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        return self._write(contexts, barred_phrases)

    def _once(self, load: Callable[[Any, str, RuntimeSettings], T], which: Hashable) -> T:
        with self._loading[which]:
            if which not in self._loaded:
                self._loaded[which] = load(which, self._settings.device, self._settings)
        network: T = self._loaded[which]
        return network

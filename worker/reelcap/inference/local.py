"""The networks in this process: OpenVINO on the CPU, torch on a GPU."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Protocol

import numpy as np

from reelcap.bundle import Bundle
from reelcap.encoders import CONVNET, TEXT_TOWER, Encoder
from reelcap.inference import Beams, WriteSentences, openvino_runtime
from reelcap.settings import DeviceSettings, RuntimeSettings


class Pretrained(Protocol):
    """Frames, or texts' tokens of one length, to their features."""

    precision: str

    def __call__(self, rows: np.ndarray) -> np.ndarray: ...


def load_pretrained(encoder: Encoder, device: str, settings: RuntimeSettings) -> Pretrained:
    if device == "cpu":
        return openvino_runtime.Pretrained(encoder, settings)
    from reelcap.inference import torch_runtime

    return torch_runtime.Pretrained(encoder, device, settings)


def load_text_encoder(
    device: str, settings: RuntimeSettings
) -> Callable[[Sequence[str]], np.ndarray]:
    from reelcap.inference.texts import TextEncoder  # most runs need no tokenizer

    return TextEncoder(load_pretrained(TEXT_TOWER, device, settings), settings.cache_dir)


def load_lstm(bundle: Bundle, device: str, settings: RuntimeSettings) -> WriteSentences:
    if device == "cpu":
        return openvino_runtime.load_lstm(bundle, settings)
    from reelcap.inference import torch_runtime

    return torch_runtime.load_lstm(bundle, device)


class LocalInference:
    """The second network and the text tower load on first use."""

    def __init__(self, bundle: Bundle, settings: DeviceSettings) -> None:
        device = settings.device
        self._pretrained = cache(partial(load_pretrained, device=device, settings=settings))
        self._text_encoder = cache(partial(load_text_encoder, device, settings))
        self._loading: dict[Encoder, threading.Lock] = defaultdict(threading.Lock)
        self._precision = self._pretrained(CONVNET).precision
        self._write = load_lstm(bundle, device, settings)

    def precision(self) -> str:
        return self._precision

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder = CONVNET) -> np.ndarray:
        with self._loading[encoder]:
            network = self._pretrained(encoder)
        return network(frames_rgb)

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        with self._loading[TEXT_TOWER]:
            network = self._text_encoder()
        return network(texts)

    def write_sentences(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        return self._write(contexts, barred_phrases)

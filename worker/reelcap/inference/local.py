"""The networks in this process: OpenVINO on the CPU, torch on a GPU."""

from typing import Protocol

import numpy as np

from reelcap.bundle import Bundle
from reelcap.inference import Beams, openvino_runtime
from reelcap.inference.beam_search import Step, beam_search
from reelcap.settings import DeviceSettings, RuntimeSettings


class FrameEncoder(Protocol):
    precision: str

    def __call__(self, frames_rgb: np.ndarray) -> np.ndarray: ...


def load_frame_encoder(device: str, settings: RuntimeSettings) -> FrameEncoder:
    if device == "cpu":
        return openvino_runtime.FrameEncoder(settings)
    from reelcap.inference import torch_runtime

    return torch_runtime.FrameEncoder(device, settings)


def load_beam_step(bundle: Bundle, device: str, settings: RuntimeSettings) -> Step:
    if device == "cpu":
        return openvino_runtime.load_beam_step(bundle, settings)
    from reelcap.inference import torch_runtime

    return torch_runtime.load_beam_step(bundle, device)


class LocalInference:
    def __init__(self, bundle: Bundle, settings: DeviceSettings) -> None:
        self._encoder = load_frame_encoder(settings.device, settings)
        self._step = load_beam_step(bundle, settings.device, settings)

    def precision(self) -> str:
        return self._encoder.precision

    def encode_frames(self, frames_rgb: np.ndarray) -> np.ndarray:
        return self._encoder(frames_rgb)

    def write_sentences(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        return beam_search(self._step, contexts, barred_phrases)

"""The networks in this process: OpenVINO on the CPU, torch on a GPU.

With `check`, a network must give its known answer as it loads.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import Beams, BeamSearch
from reelcap.errors import DeploymentFault
from reelcap.inference import Hypotheses, known_answers, openvino_runtime
from reelcap.inference.gpu.driver import find_gpus
from reelcap.settings import InferenceSettings, RuntimeSettings
from reelcap.util.lazy import Lazy

if TYPE_CHECKING:
    from reelcap.inference.text_encoder import TextEncoder
    from reelcap.inference.whisper import Recogniser


class EncoderRunner(Protocol):
    """Turns frames, or token sequences of one length, into their features."""

    precision: str

    def __call__(self, rows: np.ndarray) -> np.ndarray: ...


def _runner(encoder: Encoder, device: str, settings: RuntimeSettings) -> EncoderRunner:
    if device == "cpu":
        return openvino_runtime.EncoderRunner(encoder, settings.cache_dir, settings.precision)
    find_gpus(device)  # It names what is missing, torch included.
    from reelcap.inference import torch_runtime

    return torch_runtime.EncoderRunner(encoder, device, settings)


def load_frame_encoder(
    encoder: Encoder, device: str, settings: RuntimeSettings, check: bool = True
) -> EncoderRunner:
    runner = _runner(encoder, device, settings)
    if check:
        features = runner(known_answers.known_frames(encoder))
        known_answers.check_vectors(features, encoder, runner.precision)
    return runner


def load_text_encoder(
    encoder: Encoder, device: str, settings: RuntimeSettings, check: bool = True
) -> "TextEncoder":
    from reelcap.inference.text_encoder import TextEncoder  # most runs need no tokenizer

    text_encoder = TextEncoder(_runner(encoder, device, settings), encoder, settings.cache_dir)
    if check:
        known_answers.check_text_vectors(text_encoder([known_answers.TEXT]), encoder)
    return text_encoder


def load_recogniser(
    source: str, device: str, settings: RuntimeSettings, check: bool = True
) -> "Recogniser":
    from reelcap.inference.whisper import Recogniser

    recogniser = Recogniser(source, device, settings.cache_dir)
    if check:
        try:
            known_answers.check_speech(recogniser)
        except RuntimeError as error:  # CTranslate2 meets a GPU's libraries only as it runs.
            raise DeploymentFault(f"the speech model cannot run on {device}: {error}") from None
    return recogniser


def load_lstm(
    bundle: Bundle, device: str, settings: RuntimeSettings, check: bool = True
) -> BeamSearch:
    if device == "cpu":
        search = openvino_runtime.load_lstm(bundle, settings)
    else:
        find_gpus(device)
        from reelcap.inference import torch_runtime

        search = torch_runtime.load_lstm(bundle, device)
    if check:
        known = known_answers.KnownSentence(bundle)
        known.check(search(known.contexts, known_answers.NOTHING_BARRED))
    return search


class LocalEncoders:
    """Each encoder loads on first use."""

    def __init__(
        self, device: str, settings: RuntimeSettings, unchecked: Sequence[Encoder] = ()
    ) -> None:
        self._device, self._settings, self._unchecked = device, settings, unchecked
        self._networks: dict[Encoder, Lazy[Any]] = {}

    def network(self, encoder: Encoder) -> Lazy[Any]:
        load = load_text_encoder if encoder.tokenizer else load_frame_encoder
        lazy = Lazy(
            partial(load, encoder, self._device, self._settings, encoder not in self._unchecked)
        )
        return self._networks.setdefault(encoder, lazy)

    def loaded(self) -> dict[Encoder, Any]:
        return {encoder: lazy.loaded for encoder, lazy in [*self._networks.items()] if lazy.loaded}

    def precision(self, encoder: Encoder) -> str:
        return str(self.network(encoder).get().precision)

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        return np.asarray(self.network(encoder).get()(frames_rgb))

    def encode_texts(self, texts: Sequence[str], encoder: Encoder) -> np.ndarray:
        return np.asarray(self.network(encoder).get()(texts))


class LocalInference(LocalEncoders):
    def __init__(self, bundle: Bundle, settings: InferenceSettings) -> None:
        device = settings.device
        # The costly known answers would slow a short command. On a CPU the ConvNet's tries the
        # runtime, and the checksums vouch for the other exports.
        check = device != "cpu"
        super().__init__(device, settings, [] if check else [bundle.second_network])
        self.network(bundle.convnet).get()
        self._search = load_lstm(bundle, device, settings, check)
        load = partial(load_recogniser, settings.speech_model, device, settings, check)
        self._recogniser = Lazy(load)

    def speech_version(self) -> str:
        return self._recogniser.get().version

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        return self._recogniser.get()(sound)

    def beam_search(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        return self._search(contexts, barred_phrases)

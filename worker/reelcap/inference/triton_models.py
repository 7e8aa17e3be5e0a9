"""What runs inside Triton's Python backend. model_repo/ holds the tensors' names and shapes."""

import json
import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import triton_python_backend_utils as triton

from reelcap.encoders import CONVNET, FRAME_SIDE, SECOND_NETWORK, SENTENCE_NETWORK, TEXT_TOWER
from reelcap.errors import DeploymentFault
from reelcap.inference.local import Pretrained, load_pretrained, load_recogniser, load_text_encoder
from reelcap.inference.shelf import BundleShelf
from reelcap.jobs import Job
from reelcap.processes import usable_cores
from reelcap.settings import ServeSettings

Tensors = dict[str, np.ndarray]
T = TypeVar("T")


class _OnDemand(Generic[T]):
    """A network that most servers never need. It loads in the background when first asked for."""

    def __init__(self, name: str, load: Callable[[], T]) -> None:
        self._name, self._load = name, load
        self._loading: Job[T] | None = None

    @property
    def is_loaded(self) -> bool:
        outcome = self._loading and self._loading.outcome
        return bool(outcome and outcome.done() and not outcome.exception())

    def get(self) -> T:
        self._loading = loading = self._loading or Job(lambda _: self._load())
        if not loading.outcome.done():
            raise DeploymentFault(f"it is preparing {self._name}")
        if error := loading.outcome.exception():
            self._loading = None
            raise DeploymentFault(f"it cannot load {self._name}: {error}")
        return loading.outcome.result()


class _BatchingModel:
    """Joins the requests that can run together, and answers each on its own."""

    def initialize(self, arguments: dict[str, str]) -> None:
        if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
            raise RuntimeError("under numpy 2 this backend reads zeros; install reelcap[serve]")
        on_gpu = arguments["model_instance_kind"] == "GPU"
        device = f"cuda:{arguments['model_instance_device_id']}" if on_gpu else "cpu"
        self.load(device, ServeSettings.load())
        self.self_test()

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        batches: dict[Hashable, dict[int, np.ndarray]] = defaultdict(dict)
        replies = {}
        for slot, request in enumerate(requests):
            try:
                kind, rows = self.read(request, json.loads(request.parameters() or "{}"))
                batches[kind][slot] = rows
            except ValueError as error:
                replies[slot] = _refusal(error, triton.TritonError.INVALID_ARG)
            except DeploymentFault as error:
                replies[slot] = _refusal(error, triton.TritonError.NOT_FOUND)
        for kind, batch in batches.items():
            replies.update(zip(batch, self._answer(kind, list(batch.values())), strict=True))
        return [replies[slot] for slot in range(len(requests))]

    def _answer(self, kind: Any, batch: list[np.ndarray]) -> list[Any]:
        try:
            outputs = self.run(kind, np.concatenate(batch))
        except Exception as error:
            if len(batch) > 1:  # spare the others
                return [reply for rows in batch for reply in self._answer(kind, [rows])]
            self._exit_if_broken()
            return [_refusal(error, triton.TritonError.INTERNAL)]
        ends = np.cumsum([len(rows) for rows in batch])
        return [
            triton.InferenceResponse(
                [triton.Tensor(name, rows[start:end]) for name, rows in outputs.items()]
            )
            for start, end in zip([0, *ends], ends, strict=False)
        ]

    def _exit_if_broken(self) -> None:
        """After a CUDA fault nothing works, yet Triton stays healthy. Dying gets us restarted."""
        try:
            self.self_test()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    def load(self, device: str, settings: ServeSettings) -> None:
        raise NotImplementedError

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        """What a request must share with others to join them, and its rows."""
        raise NotImplementedError

    def run(self, kind: Any, rows: np.ndarray) -> Tensors:
        raise NotImplementedError

    def self_test(self) -> None:
        raise NotImplementedError


class FrameEncoderModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._convnet = load_pretrained(CONVNET, device, settings)
        self._second = _OnDemand(
            SECOND_NETWORK.source, lambda: load_pretrained(SECOND_NETWORK, device, settings)
        )

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Any, np.ndarray]:
        wanted = parameters.get("feature_version", CONVNET.version)
        if wanted not in (CONVNET.version, SECOND_NETWORK.version):
            raise DeploymentFault(f"it makes features {CONVNET.version}, not {wanted}")
        network = self._convnet if wanted == CONVNET.version else self._second.get()
        return network, _input(request, "frames_rgb")

    def run(self, kind: Pretrained, rows: np.ndarray) -> Tensors:
        precision = np.full((len(rows), 1), kind.precision.encode(), object)
        return {"features": kind(rows), "precision": precision}

    def self_test(self) -> None:
        self._convnet(np.zeros((1, FRAME_SIDE, FRAME_SIDE, 3), np.uint8))


class TextEncoderModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._encoders = {
            each.version: _OnDemand(each.name, partial(load_text_encoder, each, device, settings))
            for each in (TEXT_TOWER, SENTENCE_NETWORK)
        }

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        wanted = parameters.get("feature_version", TEXT_TOWER.version)
        if wanted not in self._encoders:
            raise DeploymentFault(f"it makes vectors {' and '.join(self._encoders)}, not {wanted}")
        return self._encoders[wanted].get(), _input(request, "texts")

    def run(self, kind: Callable[[list[str]], np.ndarray], rows: np.ndarray) -> Tensors:
        return {"vectors": kind([text.decode() for text in rows[:, 0]])}

    def self_test(self) -> None:
        for encoder in self._encoders.values():
            if encoder.is_loaded:
                encoder.get()(["a video"])


class SpeechRecogniserModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        source = settings.speech_model
        self._recogniser = _OnDemand(source, partial(load_recogniser, source, device, settings))
        self._threads = ThreadPoolExecutor(usable_cores())

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        sounds = _input(request, "sound")  # of different lengths, so they join only as objects
        return self._recogniser.get(), np.fromiter(sounds, object, len(sounds))

    def run(self, kind: Any, rows: np.ndarray) -> Tensors:
        heard = [[json.dumps(hypotheses).encode()] for hypotheses in self._threads.map(kind, rows)]
        version = np.full((len(rows), 1), kind.version.encode(), object)
        return {"hypotheses": np.array(heard, object), "version": version}

    def self_test(self) -> None:
        if self._recogniser.is_loaded:
            self._recogniser.get()(np.zeros(1, np.int16))


class CaptionerModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._shelf = BundleShelf(device, settings)

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        version = parameters.get("bundle_version", self._shelf.default_version)
        contexts, width = _input(request, "contexts"), self._shelf.get(version).context_width
        if contexts.shape[1] != width or not np.isfinite(contexts).all():
            raise ValueError(f"each context must be {width} finite numbers")
        return (version, _input(request, "barred_phrases")[0].tobytes()), contexts

    def run(self, kind: tuple[str, bytes], rows: np.ndarray) -> Tensors:
        version, barred = kind
        beams = self._shelf.get(version).write(rows, np.frombuffer(barred, np.uint64))
        return {"words": beams.words, "log_probabilities": beams.log_probabilities}

    def self_test(self) -> None:
        version = self._shelf.default_version
        self.run((version, b""), np.zeros((1, self._shelf.get(version).context_width), np.float32))


def _input(request: Any, name: str) -> np.ndarray:
    array: np.ndarray = triton.get_input_tensor_by_name(request, name).as_numpy()
    return array


def _refusal(error: Exception, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(str(error), code))

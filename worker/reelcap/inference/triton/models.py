"""What runs inside Triton's Python backend. model_repo/ holds the tensors' names and shapes."""

import json
import os
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np
import triton_python_backend_utils as triton

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import ENCODERS, Encoder
from reelcap.bundles.method import Beams
from reelcap.errors import DeploymentFault
from reelcap.inference import known_answers
from reelcap.inference.local import EncoderRunner, LocalEncoders, load_recogniser
from reelcap.inference.triton import CANNOT_LOAD, PREPARING
from reelcap.inference.triton.backend import instance_device, read_input, refusal
from reelcap.inference.triton.registry import BundleRegistry
from reelcap.inference.triton.speech_reply import hypotheses_in, speech_tensors
from reelcap.settings.services import ServeSettings
from reelcap.util.lazy import Lazy
from reelcap.util.processes import usable_cores

Tensors = dict[str, np.ndarray]
T = TypeVar("T")

_SELF_TEST_SECONDS = 60  # No request is answered on an older test than this.


class _BatchingModel:
    """Joins the requests that can run together, and answers each on its own."""

    def initialize(self, arguments: dict[str, str]) -> None:
        self.load(instance_device(arguments), ServeSettings.load())
        self._kinds = ThreadPoolExecutor(len(ENCODERS))
        self.self_test()
        self._tested_at = time.monotonic()

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        if time.monotonic() > self._tested_at + _SELF_TEST_SECONDS:
            self._exit_if_broken()
        batches: dict[Hashable, dict[int, np.ndarray]] = defaultdict(dict)
        replies = {}
        for index, request in enumerate(requests):
            try:
                kind, rows = self.read(request, json.loads(request.parameters() or "{}"))
                batches[kind][index] = rows
            except ValueError as error:
                replies[index] = refusal(error, triton.TritonError.INVALID_ARG)
            except DeploymentFault as error:
                replies[index] = refusal(error, triton.TritonError.NOT_FOUND)
        # The kinds run side by side, since one frame for the second network fills only one core.
        rows_by_kind = (list(batch.values()) for batch in batches.values())
        answers = self._kinds.map(self._answer, batches, rows_by_kind)
        for batch, answered in zip(batches.values(), answers, strict=True):
            replies.update(zip(batch, answered, strict=True))
        return [replies[index] for index in range(len(requests))]

    def _answer(self, kind: Any, batch: list[np.ndarray]) -> list[Any]:
        try:
            outputs = self.run(kind, np.concatenate(batch))
        except Exception as error:
            if len(batch) > 1:  # One bad request must not fail the others.
                return [reply for rows in batch for reply in self._answer(kind, [rows])]
            self._exit_if_broken()
            return [refusal(error, triton.TritonError.INTERNAL)]
        cuts = np.cumsum([len(rows) for rows in batch[:-1]], dtype=int)
        by_request = zip(*(np.split(rows, cuts) for rows in outputs.values()), strict=True)
        return [triton.InferenceResponse(list(map(triton.Tensor, outputs, r))) for r in by_request]

    def _exit_if_broken(self) -> None:
        """After a CUDA fault nothing works, yet Triton stays healthy. Dying gets us restarted."""
        try:
            self.self_test()
        except Exception:
            traceback.print_exc()
            os._exit(1)
        self._tested_at = time.monotonic()

    def load(self, device: str, settings: ServeSettings) -> None:
        raise NotImplementedError

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        """Returns a key and the request's rows. Requests with equal keys run as one batch."""
        raise NotImplementedError

    def run(self, kind: Any, rows: np.ndarray) -> Tensors:
        raise NotImplementedError

    def self_test(self) -> None:
        """Raises unless `run` gives the known answer of each network that is loaded."""
        raise NotImplementedError


class FrameEncoderModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        bundle = Bundle.load(settings.model)
        self._encoders, self._default = LocalEncoders(device, settings), bundle.convnet
        for encoder in bundle.encoders({}):
            self._encoders.network(encoder).get()

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        encoder, frames = _asked_for(parameters, self._default), read_input(request, "frames_rgb")
        if frames.shape[1:3] != (encoder.side, encoder.side):
            raise ValueError(f"{encoder.version} takes frames of {encoder.side} pixels a side")
        return _if_ready(self._encoders.network(encoder), encoder.version), frames

    def run(self, kind: EncoderRunner, rows: np.ndarray) -> Tensors:
        precision = np.full((len(rows), 1), kind.precision.encode(), object)
        return {"features": kind(rows), "precision": precision}

    def self_test(self) -> None:
        for encoder, runner in self._encoders.loaded().items():
            features = self.run(runner, known_answers.known_frames(encoder))["features"]
            known_answers.check_vectors(features, encoder, runner.precision)


class TextEncoderModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._encoders = LocalEncoders(device, settings)
        self._default = Bundle.load(settings.model).convnet.require_text_tower()

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        encoder = _asked_for(parameters, self._default)
        return _if_ready(self._encoders.network(encoder), encoder.version), read_input(
            request, "texts"
        )

    def run(self, kind: Callable[[list[str]], np.ndarray], rows: np.ndarray) -> Tensors:
        return {"vectors": kind([text.decode() for text in rows[:, 0]])}

    def self_test(self) -> None:
        for encoder, tower in self._encoders.loaded().items():
            vectors = self.run(tower, np.array([[known_answers.TEXT.encode()]]))["vectors"]
            known_answers.check_text_vectors(vectors, encoder)


class SpeechRecogniserModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._source = source = settings.speech_model
        self._recogniser = Lazy(partial(load_recogniser, source, device, settings))
        self._threads = ThreadPoolExecutor(usable_cores())

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        sounds = read_input(request, "sound")  # of different lengths, so they join only as objects
        return _if_ready(self._recogniser, self._source), np.fromiter(sounds, object, len(sounds))

    def run(self, kind: Any, rows: np.ndarray) -> Tensors:
        version = np.full((len(rows), 1), kind.version.encode(), object)
        return speech_tensors(list(self._threads.map(kind, rows))) | {"version": version}

    def self_test(self) -> None:
        if recogniser := self._recogniser.loaded:
            known_answers.check_speech(
                lambda sound: hypotheses_in(self.run(recogniser, sound[None]))
            )


class CaptionerModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._registry = BundleRegistry(device, settings)

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        version = parameters.get("bundle_version", self._registry.default_version)
        contexts, width = read_input(request, "contexts"), self._registry.get(version).context_width
        if contexts.shape[1] != width or not np.isfinite(contexts).all():
            raise ValueError(f"each context must be {width} finite numbers")
        return (version, read_input(request, "barred_phrases")[0].tobytes()), contexts

    def run(self, kind: tuple[str, bytes], rows: np.ndarray) -> Tensors:
        version, barred = kind
        beams = self._registry.get(version).beam_search(rows, np.frombuffer(barred, np.uint64))
        return {"words": beams.words, "log_probabilities": beams.log_probabilities}

    def self_test(self) -> None:
        for version in self._registry.versions:
            known = self._registry.get(version).known_sentence
            known.check(Beams(**self.run((version, b""), known.contexts)))


def _asked_for(parameters: dict[str, Any], default: Encoder) -> Encoder:
    encoder = ENCODERS.get(version := parameters.get("feature_version", default.version))
    if encoder is None or bool(encoder.tokenizer) != bool(default.tokenizer):
        raise DeploymentFault(f"it has no encoder {version}; upgrade it to the workers' release")
    return encoder


def _if_ready(network: Lazy[T], name: str) -> T:
    """A request never waits for a load, which would hold up the requests of other workers."""
    try:
        loaded = network.get_nowait()
    except Exception as error:
        raise DeploymentFault(f"{CANNOT_LOAD} {name}: {error}") from error
    if loaded is None:
        raise DeploymentFault(f"{PREPARING} {name}")
    return loaded

"""What runs inside Triton's Python backend. model_repo/ holds the tensors' names and shapes."""

import json
import os
import traceback
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from reelcap.bundle import FEATURE_VERSION, FRAME_SIDE
from reelcap.errors import DeploymentFault
from reelcap.inference.beam_search import beam_search
from reelcap.inference.local import load_frame_encoder
from reelcap.inference.shelf import BundleShelf
from reelcap.settings import ServeSettings

Outputs = dict[str, np.ndarray]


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

    def run(self, kind: Any, rows: np.ndarray) -> Outputs:
        raise NotImplementedError

    def self_test(self) -> None:
        raise NotImplementedError


class FrameEncoderModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._encoder = load_frame_encoder(device, settings)

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[None, np.ndarray]:
        if (wanted := parameters.get("feature_version", FEATURE_VERSION)) != FEATURE_VERSION:
            raise DeploymentFault(f"it makes features {FEATURE_VERSION}, not {wanted}")
        return None, _input(request, "frames_rgb")

    def run(self, kind: None, rows: np.ndarray) -> Outputs:
        precision = np.full((len(rows), 1), self._encoder.precision.encode(), object)
        return {"features": self._encoder(rows), "precision": precision}

    def self_test(self) -> None:
        self._encoder(np.zeros((1, FRAME_SIDE, FRAME_SIDE, 3), np.uint8))


class CaptionerModel(_BatchingModel):
    def load(self, device: str, settings: ServeSettings) -> None:
        self._shelf = BundleShelf(device, settings)

    def read(self, request: Any, parameters: dict[str, Any]) -> tuple[Hashable, np.ndarray]:
        version = parameters.get("bundle_version", self._shelf.default_version)
        contexts, width = _input(request, "contexts"), self._shelf.get(version).context_width
        if contexts.shape[1] != width or not np.isfinite(contexts).all():
            raise ValueError(f"each context must be {width} finite numbers")
        return (version, np.sort(_input(request, "barred_phrases")[0]).tobytes()), contexts

    def run(self, kind: tuple[str, bytes], rows: np.ndarray) -> Outputs:
        version, barred = kind
        beams = beam_search(self._shelf.get(version).step, rows, np.frombuffer(barred, np.uint64))
        return {"words": beams.words, "log_probabilities": beams.log_probabilities}

    def self_test(self) -> None:
        version = self._shelf.default_version
        self.run((version, b""), np.zeros((1, self._shelf.get(version).context_width), np.float32))


def _input(request: Any, name: str) -> np.ndarray:
    array: np.ndarray = triton.get_input_tensor_by_name(request, name).as_numpy()
    return array


def _refusal(error: Exception, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(str(error), code))

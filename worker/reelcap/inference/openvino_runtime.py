"""Networks on the CPU, exported once and run by OpenVINO."""

import json
import math
import os
import platform
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import Beams, BeamSearch
from reelcap.inference import Outputs
from reelcap.inference.beam_search import beam_search
from reelcap.inference.export_cache import exported
from reelcap.models.quiet_openvino import BIN_FILE, XML_FILE, openvino
from reelcap.settings import RuntimeSettings
from reelcap.util.processes import usable_cores

_EXPORT_FORMAT = 1  # raise it when a network's inputs, outputs or arithmetic change
_TEXTS_PER_CALL = 32
# The bindings set up statics on first use; two threads doing so at once deadlock on the GIL.
_FIRST_CALL = threading.Lock()
# A fork waits for it, since no thread would release it in the child.
os.register_at_fork(
    before=_FIRST_CALL.acquire,
    after_in_parent=_FIRST_CALL.release,
    after_in_child=_FIRST_CALL.release,
)


class _Compiled:
    """An export, ready to run. OpenVINO maps its weights, so a change to the file reaches it."""

    def __init__(self, folder: Path, config: dict[str, object], cores: int) -> None:
        self._weights = os.open(folder / BIN_FILE, os.O_RDONLY)
        weakref.finalize(self, os.close, self._weights)
        self._fingerprint_at_load = self._fingerprint()
        compiled = openvino.Core().compile_model(folder / XML_FILE, "CPU", config)
        self._idle_requests: SimpleQueue[openvino.InferRequest] = SimpleQueue()
        for _ in range(cores):
            self._idle_requests.put(compiled.create_infer_request())

    def __call__(self, inputs: tuple[np.ndarray, ...]) -> Outputs:
        request = self._idle_requests.get()
        try:
            return tuple(request.infer(inputs).to_tuple())
        finally:
            self._idle_requests.put(request)

    def has_changed(self) -> bool:
        return self._fingerprint() != self._fingerprint_at_load

    def _fingerprint(self) -> tuple[int, int]:
        status = os.fstat(self._weights)
        return status.st_size, status.st_mtime_ns


class Network:
    """Runs one single-threaded call per core at a time, which gets the most from each core."""

    def __init__(self, cache_dir: Path, name: str, encoder_or_bundle: str, precision: str) -> None:
        stored, computed = ("int8", "f32") if precision == "int8" else ("f32", precision)
        name = f"{name}-{stored}-{_EXPORT_FORMAT}"
        export = partial(
            exported, cache_dir, name, "reelcap.models.export", encoder_or_bundle, stored
        )
        self.cores = cores = usable_cores()
        config = {
            "INFERENCE_PRECISION_HINT": computed,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128,  # It applies only to `int8_weights`.
            "NUM_STREAMS": cores,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # decoders share these cores
        }
        self._load: Callable[[], _Compiled] = lambda: _Compiled(export(), config, cores)
        self._compiled, self._reloading = self._load(), threading.Lock()
        self._has_run = False
        self._threads = ThreadPoolExecutor(cores, "reelcap-network")

    def __call__(self, *inputs: np.ndarray) -> Outputs:
        if not self._has_run:
            with _FIRST_CALL:
                if not self._has_run:
                    outputs, self._has_run = self._run(inputs), True
                    return outputs
        return self._run(inputs)

    def across_cores(
        self, work: Callable[[np.ndarray], Outputs], rows: np.ndarray, rows_per_call: int
    ) -> Outputs:
        parts = np.split(rows, range(rows_per_call, len(rows), rows_per_call))
        return tuple(map(np.concatenate, zip(*self._threads.map(work, parts), strict=True)))

    def _run(self, inputs: tuple[np.ndarray, ...]) -> Outputs:
        """Gives only what was computed from weights that have not changed since their check."""
        while True:
            with self._reloading:
                if self._compiled.has_changed():
                    self._compiled = self._load()
                compiled = self._compiled
            outputs = compiled(inputs)
            if not compiled.has_changed():
                return outputs


class EncoderRunner:
    def __init__(self, encoder: Encoder, cache_dir: Path, precision: str) -> None:
        self.precision = _fastest_precision(encoder) if precision == "auto" else precision
        record = json.dumps(asdict(encoder), default=str)
        self._network = Network(cache_dir, encoder.version, record, self.precision)
        # Frames go one by one, so that no feature depends on its batch.
        self._rows_per_call = _TEXTS_PER_CALL if encoder.max_tokens else 1

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._network.across_cores(self._network, rows, self._rows_per_call)[0]


def load_lstm(bundle: Bundle, settings: RuntimeSettings) -> BeamSearch:
    name, folder = f"beam_step-{bundle.version}", str(bundle.folder.absolute())
    step = Network(settings.cache_dir, name, folder, "f32")  # Less precision reorders sentences.

    def write(contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        search = partial(beam_search, step, bundle.manifest.search, barred_phrases=barred_phrases)
        return Beams(*step.across_cores(search, contexts, math.ceil(len(contexts) / step.cores)))

    return write


def _fastest_precision(encoder: Encoder) -> str:
    # OpenVINO's int8 kernels are written for x86-64.
    has_int8 = (encoder.int8_calibration or encoder.int8_weights) and platform.machine() == "x86_64"
    return "int8" if has_int8 else fastest_float()


def fastest_float() -> str:
    has_bf16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bf16" if has_bf16 else "f32"

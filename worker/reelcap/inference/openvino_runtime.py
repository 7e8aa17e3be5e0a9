"""Networks on the CPU, exported once and run by OpenVINO."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from reelcap.bundle import Bundle
from reelcap.encoders import Encoder
from reelcap.inference.prepared import prepared
from reelcap.models.quiet_openvino import XML_FILE, openvino
from reelcap.processes import usable_cores
from reelcap.settings import RuntimeSettings

_EXPORT_FORMAT = 1  # raise it when a network's inputs, outputs or arithmetic change
_TEXTS_PER_CALL = 32
# The bindings set up statics on first use; two threads doing so at once deadlock on the GIL.
_FIRST_CALL = threading.Lock()


class Network:
    """Runs one call per core at a time, each on one thread: the most work per core."""

    def __init__(self, xml_path: Path, precision: str) -> None:
        cores = usable_cores()
        config = {
            "INFERENCE_PRECISION_HINT": precision,
            "NUM_STREAMS": cores,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # decoders share these cores
        }
        compiled = openvino.Core().compile_model(xml_path, "CPU", config)
        self._has_run = False
        self._idle_requests: SimpleQueue[openvino.InferRequest] = SimpleQueue()
        for _ in range(cores):
            self._idle_requests.put(compiled.create_infer_request())

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        if not self._has_run:
            with _FIRST_CALL:
                if not self._has_run:
                    outputs, self._has_run = self._run(inputs), True
                    return outputs
        return self._run(inputs)

    def _run(self, inputs: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        request = self._idle_requests.get()
        try:
            return tuple(request.infer(inputs).to_tuple())
        finally:
            self._idle_requests.put(request)


class Pretrained:
    def __init__(self, encoder: Encoder, settings: RuntimeSettings) -> None:
        has_bf16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self.precision = "bf16" if settings.precision == "auto" and has_bf16 else "f32"
        xml_path = _exported(settings.cache_dir, f"{encoder.name}-{encoder.version}", encoder.name)
        self._network = Network(xml_path, self.precision)
        self._rows_per_call = _TEXTS_PER_CALL if encoder.reads_tokens else 1
        self._threads = ThreadPoolExecutor(usable_cores(), f"reelcap-{encoder.name}")

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Frames go one by one across the cores, so that no feature depends on its batch."""
        size = self._rows_per_call
        outputs = self._threads.map(self._network, np.split(rows, range(size, len(rows), size)))
        return np.concatenate([features for (features,) in outputs])


def load_beam_step(bundle: Bundle, settings: RuntimeSettings) -> Network:
    folder = str(bundle.folder.absolute())
    xml_path = _exported(settings.cache_dir, f"beam_step-{bundle.version}", folder)
    return Network(xml_path, "f32")  # lower precision would reorder near-equal sentences


def _exported(cache_dir: Path, name: str, encoder_or_bundle: str) -> Path:
    module = "reelcap.models.export"
    return prepared(cache_dir, f"{name}-{_EXPORT_FORMAT}", module, encoder_or_bundle) / XML_FILE

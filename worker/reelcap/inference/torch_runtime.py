"""Networks on a GPU, run as their torch modules."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache, partial
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor, nn

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import Beams, BeamSearch, Search
from reelcap.errors import DeploymentFault
from reelcap.inference import Outputs
from reelcap.inference.beam_search import beam_search
from reelcap.models.loading import load_encoder
from reelcap.models.lstm import BeamStep, SentenceModel
from reelcap.settings import RuntimeSettings

_RECORDED_BATCHES = (8, 32, 128)  # frames; a batch is padded to the next of these


class Batching:
    """Joins the calls of many threads into one, since a GPU needs large batches.

    No call waits for others: a batch is whatever came while the last one ran.
    """

    def __init__(self, run: Callable[[np.ndarray], Outputs]) -> None:
        self._run = run
        self._waiting: SimpleQueue[tuple[np.ndarray, Future[Outputs]]] = SimpleQueue()
        self._turn = threading.Lock()

    def __call__(self, rows: np.ndarray) -> Outputs:
        outcome: Future[Outputs] = Future()
        self._waiting.put((rows, outcome))
        with self._turn:
            if not outcome.done():
                self._run_waiting()
        return outcome.result()

    def _run_waiting(self) -> None:
        calls = [self._waiting.get() for _ in range(self._waiting.qsize())]
        try:
            outputs = self._run(np.concatenate([rows for rows, _ in calls]))
        except BaseException as error:  # raised again by each caller
            for _, outcome in calls:
                outcome.set_exception(error)
            return
        for rows, outcome in calls:
            outcome.set_result(tuple(output[: len(rows)] for output in outputs))
            outputs = tuple(output[len(rows) :] for output in outputs)


def checked_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise DeploymentFault(f"torch finds no GPU {name}; use the device cpu")
    return device


class _CudaGraphs:
    """The ConvNet as CUDA graphs: launching its kernels one by one takes longer than they run."""

    @torch.inference_mode()
    def __init__(self, convnet: nn.Module, side: int, device: torch.device) -> None:
        shape = (_RECORDED_BATCHES[-1], side, side, 3)
        self._frames = torch.zeros(shape, dtype=torch.uint8, device=device)
        self._convnet = convnet  # the graphs point into its weights
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        with torch.cuda.device(device):
            for size in _RECORDED_BATCHES:
                convnet(self._frames[:size])  # cuDNN picks its kernels on the first call
                graph = torch.cuda.CUDAGraph()
                stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._graphs[size] = graph, convnet(self._frames[:size])

    def __call__(self, frames_rgb: Tensor) -> Tensor:
        parts = []
        for batch in torch.split(frames_rgb, len(self._frames)):
            graph, features = self._graphs[min(n for n in self._graphs if n >= len(batch))]
            self._frames[: len(batch)] = batch
            graph.replay()
            parts.append(features[: len(batch)].clone())
        return torch.cat(parts)


class EncoderRunner:
    def __init__(self, encoder: Encoder, device: str, settings: RuntimeSettings) -> None:
        self._device = checked_device(device)
        self.precision = "f16" if settings.precision == "auto" else "f32"
        dtype = torch.float16 if self.precision == "f16" else torch.float32
        module = load_encoder(encoder).to(self._device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        is_recorded = encoder.side and encoder.frames == "all" and self._device.type == "cuda"
        self._module = _CudaGraphs(module, encoder.side, self._device) if is_recorded else module
        self._joined = self._run if encoder.max_tokens else Batching(self._run)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._joined(rows)[0]

    @torch.inference_mode()
    def _run(self, rows: np.ndarray) -> Outputs:
        return (self._module(torch.tensor(rows, device=self._device)).float().cpu().numpy(),)


def load_lstm(bundle: Bundle, device: str, search: Search | None = None) -> BeamSearch:
    step = BeamStep(SentenceModel.from_arrays(bundle.part("lstm"))).to(checked_device(device))

    @torch.inference_mode()
    def run(barred_phrases: np.ndarray, contexts: np.ndarray) -> Outputs:
        on_device = torch.tensor(contexts, device=device)
        found = beam_search(step, search or bundle.manifest.search, on_device, barred_phrases)
        return tuple(part.cpu().numpy() for part in found)

    @lru_cache(16)
    def joined(barred_phrases: bytes) -> Batching:
        return Batching(partial(run, np.frombuffer(barred_phrases, np.uint64)))

    return lambda contexts, barred_phrases: Beams(*joined(barred_phrases.tobytes())(contexts))

"""Runs a network on batches of one size, so that no row's answer depends on the load.

cuDNN and cuBLAS choose their kernels by the size of a batch, and each kernel rounds in its own way.
"""

import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from reelcap.inference import Outputs

Network = Callable[..., Sequence[Tensor]]  # It takes a batch, and then what its rows share.

_WARM_UP_RUNS = 3
# A batch's copies and kernels must follow each other in the device's one queue, and torch records
# one graph at a time. The lock is not held while the device works.
_QUEUEING = threading.Lock()


class FixedBatches:
    """A `RunBatch`. The rows that a batch leaves unused keep old values, and are not read back."""

    def __init__(self, network: Network, device: torch.device, size: int, is_graph: bool) -> None:
        """A CUDA graph starts all kernels with one call, but needs memory for each input shape."""
        self._network, self._device, self._size = network, device, size
        self._is_cuda, self._is_graph = device.type == "cuda", is_graph
        self._by_shapes: dict[Hashable, tuple[list[Tensor], Callable[[], Sequence[Tensor]]]] = {}

    @torch.inference_mode()
    def __call__(self, parts: Sequence[np.ndarray], shared: Sequence[np.ndarray]) -> Outputs:
        staged = [self._staged(parts), *(self._staged([array]) for array in shared)]
        # A negative index leaves the current device alone.
        with torch.cuda.device(self._device if self._is_cuda else -1):
            with _QUEUEING:
                outputs = self._enqueue(staged)
                finished = _mark_in_queue() if self._is_cuda else None
            if finished is not None:
                finished.synchronize()
        return tuple(output.numpy() for output in outputs)

    def _staged(self, parts: Sequence[np.ndarray]) -> Tensor:
        """Joins the parts in pinned memory, which the device reads without the host's help."""
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        dtype = getattr(torch, parts[0].dtype.name)
        staged = torch.empty(shape, dtype=dtype, pin_memory=self._is_cuda)
        np.concatenate(parts, out=staged.numpy())
        return staged

    def _enqueue(self, staged: list[Tensor]) -> list[Tensor]:
        """Returns host tensors, which the device may not have filled yet."""
        rows, *shared = staged
        shapes = ((self._size, *rows.shape[1:]), *(tensor.shape for tensor in shared))
        if shapes not in self._by_shapes:
            inputs = [
                torch.zeros(shape, dtype=tensor.dtype, device=self._device)
                for shape, tensor in zip(shapes, staged, strict=True)
            ]
            self._by_shapes[shapes] = inputs, self._bound_to(inputs)
        inputs, run = self._by_shapes[shapes]
        for on_device, on_host in zip(inputs, staged, strict=True):
            on_device[: len(on_host)].copy_(on_host, non_blocking=True)
        return [output[: len(rows)].to("cpu", non_blocking=True, copy=True) for output in run()]

    def _bound_to(self, inputs: list[Tensor]) -> Callable[[], Sequence[Tensor]]:
        if not (self._is_cuda and self._is_graph):
            return lambda: self._network(*inputs)
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # The libraries set themselves up on their first calls.
            for _ in range(_WARM_UP_RUNS):
                self._network(*inputs)
        # Other threads may meanwhile pin memory, or run Whisper or a teacher.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = self._network(*inputs)

        def replay() -> Sequence[Tensor]:
            graph.replay()
            return outputs

        return replay


def _mark_in_queue() -> torch.cuda.Event:
    """A wait for this event sleeps. By default it would spin, on a core that decoders need."""
    event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
    event.record()
    return event

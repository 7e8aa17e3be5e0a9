"""Networks run as their torch modules: on a GPU, and on the CPU for training.

On a GPU, the calls of all clips are joined into batches of one size. On the CPU each call runs
alone, unless a `batch_size` asks for the GPU's way, which is how that way is checked without one.
"""

import copy
import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import Beams, BeamSearch, Search
from reelcap.inference import Outputs
from reelcap.inference.beam_search import barred_table, search_with_table
from reelcap.inference.gpu.batching import Batching
from reelcap.inference.gpu.driver import find_gpus
from reelcap.inference.gpu.fixed_batches import FixedBatches, Network
from reelcap.inference.gpu.fusion import fuse_convolutions
from reelcap.models.loading import load_encoder
from reelcap.models.lstm import BeamStep, SentenceModel
from reelcap.settings import RuntimeSettings

log = logging.getLogger(__name__)

_FRAMES_PER_BATCH = 128
_SHOTS_PER_BATCH = 32  # This is for an encoder that sees one frame of each shot.
_TEXTS_PER_BATCH = 32
_SEARCHES_PER_BATCH = 64
_BARRED_TABLE_STEP = 4096  # Tables are padded to a multiple of it, so that they share one graph.


def checked_device(name: str) -> torch.device:
    """A GPU always gets its number, since each thread has a current one of its own."""
    return torch.device(name) if name == "cpu" else torch.device("cuda", min(find_gpus(name)))


class EncoderRunner:
    def __init__(
        self,
        encoder: Encoder,
        device: str,
        settings: RuntimeSettings,
        batch_size: int | None = None,
        load: Callable[[Encoder], nn.Module] = load_encoder,
    ) -> None:
        place = checked_device(device)
        self.precision = "f16" if settings.precision == "auto" else "f32"
        dtype = torch.float16 if self.precision == "f16" else torch.float32
        module = load(encoder).to(place, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if place.type == "cuda":
            batch_size = batch_size or _batch_size(encoder)
            if encoder.side:
                shape = (batch_size, encoder.side, encoder.side, 3)
                module = fused_if_it_runs(module, torch.zeros(shape, dtype=torch.uint8).to(place))
        # Texts come in too many lengths to keep a graph for each.
        self._run = _runner(
            lambda rows: [module(rows).float()], place, batch_size, encoder.side > 0
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._run(rows)[0]


def load_lstm(
    bundle: Bundle, device: str, search: Search | None = None, batch_size: int | None = None
) -> BeamSearch:
    place = checked_device(device)
    if place.type == "cuda":
        batch_size = batch_size or _SEARCHES_PER_BATCH
    step = BeamStep(SentenceModel.from_arrays(bundle.part("lstm"))).to(place)
    network = partial(
        search_with_table, step, search or bundle.manifest.search, fixed_shapes=bool(batch_size)
    )
    run = _runner(network, place, batch_size, is_graph=True)

    def write(contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        size = (len(barred_phrases) // _BARRED_TABLE_STEP + 1) * _BARRED_TABLE_STEP
        return Beams(*run(np.asarray(contexts, np.float32), barred_table(barred_phrases, size)))

    return write


def fused_if_it_runs(module: nn.Module, frames_rgb: Tensor) -> nn.Module:
    """cuDNN lacks fused kernels for some GPUs and shapes, and says so only when it is called."""
    fuse_convolutions(fused := copy.deepcopy(module))
    try:
        with torch.inference_mode():
            fused(frames_rgb)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        log.warning("running the ConvNet unfused, which is slower: %s", cause)
        return module
    return fused


def _batch_size(encoder: Encoder) -> int:
    if encoder.max_tokens:
        return _TEXTS_PER_BATCH
    return _FRAMES_PER_BATCH if encoder.frames == "all" else _SHOTS_PER_BATCH


def _runner(
    network: Network, device: torch.device, batch_size: int | None, is_graph: bool
) -> Callable[..., Outputs]:
    if batch_size:
        return Batching(FixedBatches(network, device, batch_size, is_graph), batch_size)

    @torch.inference_mode()
    def run_alone(*arrays: np.ndarray) -> Outputs:
        outputs: Sequence[Tensor] = network(*map(torch.tensor, arrays))
        return tuple(output.numpy() for output in outputs)

    return run_alone

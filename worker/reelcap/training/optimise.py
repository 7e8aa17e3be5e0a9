"""The one training loop."""

import io
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelcap.util.arrays import Arrays
from reelcap.util.atomic_files import write_atomically
from reelcap.util.checksums import read_if_intact, with_checksum
from reelcap.util.progress import progress_bar

log = logging.getLogger(__name__)

_WEIGHT_DECAY = 0.05
_CHECKPOINT_SECONDS = 30

Loss = Callable[[int, np.random.Generator], Tensor]  # of a step's batch


@dataclass(frozen=True)
class Schedule:
    label: str
    steps: int
    peak_learning_rate: float
    seed: int
    checkpoint: Path | None = None  # kept up to date, and resumed from if it is there


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """The softmax's tiny gradients are slow on a CPU. The caller's own arithmetic is restored."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_flushing_denormals()
def optimise(model: nn.Module, loss_at: Loss, schedule: Schedule) -> None:
    """Each step is seeded on its own, so a resumed run gives what an unbroken one would."""
    model.train().requires_grad_(True)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, schedule.peak_learning_rate, total_steps=schedule.steps, pct_start=0.15
    )
    parts: list[Any] = [model, optimiser, rates]
    if schedule.checkpoint and (stored := read_if_intact(schedule.checkpoint)):
        for part, state in zip(parts, torch.load(io.BytesIO(stored), "cpu"), strict=True):
            part.load_state_dict(state)
        log.info("resuming at step %d of %d", rates.last_epoch, schedule.steps)

    steps = range(rates.last_epoch, schedule.steps)
    progress, recent_loss, saved_at = progress_bar(schedule.label, len(steps), steps), 0.0, 0.0
    for step in progress:
        random = np.random.default_rng([schedule.seed, step])
        torch.manual_seed(random.integers(2**31))
        loss = loss_at(step, random)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        rates.step()
        recent_loss += (loss.item() - recent_loss) / min(50, step - steps.start + 1)
        progress.set_postfix(loss=f"{recent_loss:.3f}", refresh=False)
        is_due = time.monotonic() > saved_at + _CHECKPOINT_SECONDS or step == steps[-1]
        if schedule.checkpoint and is_due:
            torch.save([part.state_dict() for part in parts], saved := io.BytesIO())
            write_atomically({schedule.checkpoint: with_checksum(saved.getvalue())})
            saved_at = time.monotonic()
    model.eval().requires_grad_(False)


def start_from(model: nn.Module, base: Arrays) -> None:
    """Copies in a trained model's weights. Rows and columns beyond them stay as they are."""
    for name, weights in base.items():
        model.state_dict()[name][tuple(map(slice, weights.shape))] = torch.tensor(weights)


def to_arrays(model: nn.Module) -> dict[str, np.ndarray]:
    return {
        name: value.cpu().numpy() for name, value in deepcopy(model).half().state_dict().items()
    }

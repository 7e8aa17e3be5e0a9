"""Networks on a GPU, run as their torch modules."""

import numpy as np
import torch

from reelcap.bundle import Bundle
from reelcap.encoders import Encoder
from reelcap.errors import DeploymentFault
from reelcap.inference.beam_search import Step
from reelcap.models.lstm import BeamStep, SentenceModel
from reelcap.models.pretrained import load_encoder
from reelcap.settings import RuntimeSettings


def checked_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise DeploymentFault(f"torch finds no GPU {name}; use the device cpu")
    return device


class Pretrained:
    def __init__(self, encoder: Encoder, device: str, settings: RuntimeSettings) -> None:
        self._device = checked_device(device)
        self.precision = "f16" if settings.precision == "auto" else "f32"
        self._module = load_encoder(encoder).to(self._device)

    @torch.inference_mode()
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with torch.autocast(self._device.type, torch.float16, enabled=self.precision == "f16"):
            features: torch.Tensor = self._module(torch.tensor(rows, device=self._device))
        return features.float().cpu().numpy()


def load_beam_step(bundle: Bundle, device: str) -> Step:
    module = BeamStep(SentenceModel.from_arrays(bundle.part("lstm"))).to(checked_device(device))

    @torch.inference_mode()
    def step(*inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = module(*(torch.tensor(array, device=device) for array in inputs))
        return tuple(output.cpu().numpy() for output in outputs)

    return step

"""Builds the torch module that an encoder's record names."""

import pkgutil

import torch
from torch import nn

from reelcap.bundles.encoders import Encoder
from reelcap.util.arrays import Arrays


def load_encoder(encoder: Encoder) -> nn.Module:
    module: nn.Module = pkgutil.resolve_name(encoder.definition)(encoder)
    return module.eval().requires_grad_(False)


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    """Every weight of the module must be given, and nothing else."""
    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})

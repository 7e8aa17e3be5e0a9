"""An encoder of frames with the right shapes and made-up weights, for a machine with no hub."""

import pkgutil

import torch
from torch import nn

from reelcap.bundles.encoders import Encoder


def random_encoder(encoder: Encoder) -> nn.Module:
    """Gives the same weights at every call."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module: nn.Module = pkgutil.resolve_name(encoder.definition)(encoder, is_pretrained=False)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                # With torch's own scale, every picture would fade to nearly the same feature.
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
    return module.eval().requires_grad_(False)

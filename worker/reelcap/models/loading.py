"""Builds the torch module that an encoder's record names."""

import pkgutil

from torch import nn

from reelcap.bundles.encoders import Encoder


def load_encoder(encoder: Encoder) -> nn.Module:
    module: nn.Module = pkgutil.resolve_name(encoder.definition)(encoder)
    return module.eval().requires_grad_(False)

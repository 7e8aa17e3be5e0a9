"""Traces the torch definitions into OpenVINO graphs whose weights are inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from reelcap.bundles.captioner_bundle import LSTM_UNITS
from reelcap.bundles.encoders import Encoder
from reelcap.models import int8
from reelcap.models.graph import WEIGHT_PREFIX, Graph
from reelcap.models.loading import load_encoder
from reelcap.models.lstm import BeamStep, SentenceModel
from reelcap.models.quiet_openvino import openvino
from reelcap.models.weights import read_weights

# No other size in the LSTM equals these, so they mark the axes that differ between bundles.
_CONTEXT_WIDTH, _VOCABULARY_SIZE = 37, 41


def trace_encoder(encoder: Encoder, precision: str) -> Graph:
    module = load_encoder(encoder)
    rounded = int8.transformer_weights(module) if encoder.int8_weights else []
    if precision == "int8" and encoder.int8_calibration:
        rounded += int8.round_activations(module, encoder.int8_calibration)
    example, free_axes = torch.zeros(1, encoder.side, encoder.side, 3, dtype=torch.uint8), {}
    if encoder.max_tokens:
        example, free_axes = torch.ones(2, 3, dtype=torch.int64), {0: Dim.AUTO, 1: Dim.AUTO}
    weights: dict[str, Tensor] = {name: each.data for name, each in module.named_parameters()}
    model = _trace(module, [example], weights, [free_axes, *({} for _ in weights)])
    given = read_weights(encoder)
    derived = {
        name: weight.contiguous().numpy()
        for name, weight in weights.items()
        if not np.array_equal(weight.numpy(), given.get(name, ()))
    }
    return Graph(model, rounded, derived)


def trace_beam_step(kind: type[SentenceModel]) -> Graph:
    step = BeamStep(kind(_CONTEXT_WIDTH, _VOCABULARY_SIZE).requires_grad_(False))
    contexts, words = torch.zeros(2, _CONTEXT_WIDTH), torch.ones(2, 3, dtype=torch.int64)
    examples = [contexts, words, torch.zeros(2, 3, LSTM_UNITS), torch.zeros(2, 3, LSTM_UNITS)]
    weights = {n: w for n, w in step.state_dict().items() if not n.startswith("model.lstm.")}
    free_sizes = (_CONTEXT_WIDTH, _VOCABULARY_SIZE)
    free_axes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC} for _ in examples] + [
        {axis: Dim.DYNAMIC for axis, size in enumerate(weight.shape) if size in free_sizes}
        for weight in weights.values()
    ]
    return Graph(_trace(step, examples, weights, free_axes), [], {})


class _WeightsAsInputs(nn.Module):
    def __init__(self, module: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, inputs: list[Tensor]) -> Any:
        own = len(inputs) - len(self.names)
        weights = dict(zip(self.names, inputs[own:], strict=True))
        return torch.func.functional_call(self.module, weights, tuple(inputs[:own]))


def _trace(
    module: nn.Module,
    examples: list[Tensor],
    weights: dict[str, Tensor],
    free_axes: Sequence[dict[int, Any]],
) -> Any:
    inputs = [*examples, *weights.values()]
    wrapper = _WeightsAsInputs(module, list(weights))
    program = torch.export.export(wrapper, (inputs,), dynamic_shapes=(free_axes,))
    minimum = openvino.frontend.ConversionExtension(str(torch.sym_min), _least_size)
    model = openvino.convert_model(program, extension=minimum)
    for slot, name in zip(model.get_parameters()[len(examples) :], weights, strict=True):
        slot.set_friendly_name(WEIGHT_PREFIX + name)
    return model


def _least_size(node: Any) -> Any:
    """OpenVINO has no rule of its own for the smaller of two sizes."""
    sizes = (openvino.opset13.convert(node.get_input(place), np.int64) for place in (0, 1))
    return openvino.opset13.minimum(*sizes).outputs()

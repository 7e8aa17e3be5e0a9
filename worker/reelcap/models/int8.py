"""The ConvNet in 8-bit integers, in the form that OpenVINO recognises in an export.

Plain calibration ruins this network. Its activations have large means, so a layer's rounded
weights shift each output the same way for every picture, and the shifts add up over 50 layers.
Taking each shift out of its layer's bias mends that.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from reelcap.models.weights import to_8_bits

_PEAK_QUANTILE = 0.95  # of frames' peaks: clipping the few above it gives the rest finer steps


class _RoundedActivations(nn.Module):
    def __init__(self, peak: float) -> None:
        super().__init__()
        self.step = peak / 255

    def forward(self, activations: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(activations, self.step, 0, 0, 255)


def transformer_weights(network: nn.Module) -> list[str]:
    """Rounding these is enough for a transformer, whose activations OpenVINO rounds as it runs."""
    layers = network.named_modules()
    return [f"{name}.weight" for name, each in layers if isinstance(each, nn.Linear | nn.Embedding)]


def round_activations(network: nn.Module, calibration: Path) -> list[str]:
    """Changes the network in place, and returns the weights whose rounding its biases expect."""
    rounded = []
    for name, measured in safetensors.torch.load_file(calibration).items():
        layer = network.get_submodule(name)
        if isinstance(layer, nn.Conv2d):
            assert layer.bias is not None
            counts, steps = to_8_bits(layer.weight.numpy())
            errors = torch.from_numpy(counts * steps) - layer.weight
            layer.bias.sub_(errors.sum((2, 3)) @ measured)
            rounded.append(f"{name}.weight")
        else:
            network.set_submodule(name, nn.Sequential(layer, _RoundedActivations(measured.item())))
    return rounded


@torch.inference_mode()
def calibrate(network: nn.Module, frames_rgb: Tensor) -> dict[str, Tensor]:
    """Measures the mean of each convolution's inputs and the peak of each activation."""
    means: dict[str, list[Tensor]] = defaultdict(list)
    peaks: dict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            means[name].append(inputs[0].mean((2, 3)))
        else:
            peaks[name].append(output.amax((1, 2, 3)))

    kinds = nn.Conv2d | nn.ReLU | nn.AvgPool2d
    layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, kinds)]
    for name, layer in layers[1:-1]:  # the pixels and the last feature map stay in float
        layer.register_forward_hook(partial(record, name))
    for batch in torch.split(frames_rgb, 4):
        network(batch)
    return {name: torch.cat(rows).mean(0) for name, rows in means.items()} | {
        name: torch.cat(rows).quantile(_PEAK_QUANTILE) for name, rows in peaks.items()
    }

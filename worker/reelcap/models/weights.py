"""Each network's weights, under the names of its torch definition, with no need of torch.

The definitions load these, and so do their OpenVINO graphs.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from reelcap.bundles.encoders import Encoder
from reelcap.models.hub_tensors import fetch_tensors
from reelcap.util.arrays import Arrays, subset

_BATCH_NORM_EPSILON = 1e-5
_ROWS_AT_ONCE = 4096  # SigLIP's table of tokens takes 786 MB.


def clip_resnet(encoder: Encoder) -> Arrays:
    def renamed(name: str) -> str:
        if stage := re.match(r"layer(\d)", name):
            return f"stages.{int(stage[1]) - 1}{name[stage.end() :]}"
        return name.removeprefix("attn") if name.startswith("attnpool") else f"stem.{name}"

    folded = _fold_batch_norms(subset(fetch_tensors(encoder.weights), "visual"))
    return {renamed(name): array for name, array in folded.items()}


def clip_vit(encoder: Encoder) -> Arrays:
    return _under("visual", subset(fetch_tensors(encoder.weights), "visual"))


def clip_text(encoder: Encoder) -> Arrays:
    tensors = fetch_tensors(encoder.weights)
    return {f"clip.{name}": tensors[name] for name in tensors if not name.startswith("visual.")}


def siglip_vision(encoder: Encoder) -> Arrays:
    return _under("model", subset(fetch_tensors(encoder.weights), "vision_model"))


def siglip_text(encoder: Encoder) -> Arrays:
    return _under("model", subset(fetch_tensors(encoder.weights), "text_model"))


def minilm(encoder: Encoder) -> Arrays:
    return _under("bert", fetch_tensors(encoder.weights))


_READERS: dict[str, Callable[[Encoder], Arrays]] = {
    "reelcap.models.minilm:MiniLM": minilm,
    "reelcap.models.openai_clip:ResNet": clip_resnet,
    "reelcap.models.openai_clip:TextTower": clip_text,
    "reelcap.models.openai_clip:VisionTransformer": clip_vit,
    "reelcap.models.siglip:TextTower": siglip_text,
    "reelcap.models.siglip:VisionTransformer": siglip_vision,
}


def read_weights(encoder: Encoder) -> Arrays:
    """A definition with no reader here loads its weights itself."""
    return _READERS[encoder.definition](encoder) if encoder.definition in _READERS else {}


def beam_step(lstm: Arrays) -> Arrays:
    """Takes a bundle's `lstm` part, which may be stored in half precision."""
    exact = {n: a.astype(np.float32 if a.dtype.kind == "f" else np.int64) for n, a in lstm.items()}
    return {**_under("model", exact), **gate_weights(exact)}


def gate_weights(lstm: Mapping[str, Any]) -> dict[str, Any]:
    """Splits the gates' weights by what they read. It takes numpy arrays or torch tensors."""
    words, from_inputs = lstm["words.weight"], lstm["lstm.weight_ih_l0"]
    word_gates = words @ from_inputs[:, : words.shape[1]].T
    return {
        "word_gates": word_gates + lstm["lstm.bias_ih_l0"] + lstm["lstm.bias_hh_l0"],
        "from_context": from_inputs[:, words.shape[1] :],
        "from_hidden": lstm["lstm.weight_hh_l0"],
    }


def to_8_bits(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 counts and each output's step, whose product is nearly `weight`."""
    inputs = tuple(range(1, weight.ndim))
    peaks = np.maximum(weight.max(inputs, keepdims=True), -weight.min(inputs, keepdims=True))
    counts, steps = np.empty(weight.shape, np.int8), peaks.clip(1e-12) / np.float32(127)
    for start in range(0, len(weight), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        counts[rows] = np.rint(weight[rows] / steps[rows])
    return counts, steps


def _fold_batch_norms(tensors: Arrays) -> Arrays:
    """Folds each batch norm into the convolution before it."""
    folded = dict(tensors)
    for norm in [name.removesuffix(".running_var") for name in tensors if "running_var" in name]:
        convolution = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
        kinds = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (folded.pop(f"{norm}.{kind}") for kind in kinds)
        scale = 1 / np.sqrt(variance + _BATCH_NORM_EPSILON)
        kernel = tensors[f"{convolution}.weight"]
        folded[f"{convolution}.weight"] = kernel * (gain * scale).reshape(-1, 1, 1, 1)
        folded[f"{convolution}.bias"] = -mean * scale * gain + bias
    return folded


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}

"""OpenAI's CLIP: the ResNet-50, the text tower that shares its space, and the ViT-B/32."""

from collections import OrderedDict
from itertools import takewhile
from typing import Any

import open_clip
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcap.bundles.encoders import Encoder
from reelcap.models import weights
from reelcap.models.hub import fetch
from reelcap.models.loading import load_arrays

_DOWNSCALE = 32  # pixels per cell of the last feature map


def load_clip(encoder: Encoder, architecture: str = "RN50-quickgelu") -> Any:
    """Returns CLIP as it was published, to compare with the definitions below."""
    model = open_clip.create_model(architecture, str(fetch(encoder.weights)))
    return model.eval().requires_grad_(False)


def _untrained_clip(architecture: str) -> Any:
    return open_clip.CLIP(**open_clip.get_model_config(architecture))


class _Pixels(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(
            255 * torch.tensor(open_clip.OPENAI_DATASET_MEAN).view(3, 1, 1), persistent=False
        )
        self.std = nn.Buffer(
            255 * torch.tensor(open_clip.OPENAI_DATASET_STD).view(3, 1, 1), persistent=False
        )

    def forward(self, frames_rgb: Tensor) -> Tensor:
        """(frames, side, side, 3) uint8 -> (frames, 3, side, side), as CLIP expects them."""
        return (frames_rgb.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) / self.std


class ResNet(nn.Module):
    def __init__(self, encoder: Encoder, is_pretrained: bool = True) -> None:
        super().__init__()
        visual = _untrained_clip("RN50-quickgelu").visual
        _remove_batch_norms(visual)
        self.pixels = _Pixels()
        stem = takewhile(lambda child: child[0] != "layer1", visual.named_children())
        self.stem = nn.Sequential(OrderedDict(stem))
        self.stages = nn.Sequential(visual.layer1, visual.layer2, visual.layer3, visual.layer4)
        self.pool = visual.attnpool
        if is_pretrained:
            load_arrays(self, weights.clip_resnet(encoder))
        self.positions = nn.Buffer(
            _resize_positions(self.pool.positional_embedding.detach(), encoder.side)
        )

    def forward(self, frames_rgb: Tensor) -> Tensor:
        """(frames, side, side, 3) uint8 -> (frames, 1024), not normalised."""
        cells = self.stages(self.stem(self.pixels(frames_rgb))).flatten(2).transpose(1, 2)
        return self._attend(torch.cat([cells.mean(1, keepdim=True), cells], 1) + self.positions)

    def _attend(self, tokens: Tensor) -> Tensor:
        """CLIP's attention pool for the one query whose answer it keeps.

        Projecting that query and its answer, instead of every token, gives the same result
        for an eighth less work in the whole network.
        """
        pool, width = self.pool, tokens.shape[-1]
        heads, head_width = pool.num_heads, width // pool.num_heads
        query = pool.q_proj(tokens[:, 0]).view(-1, heads, head_width).transpose(0, 1)
        # The key bias shifts all of a head's logits alike, so the softmax drops it.
        query = (query @ pool.k_proj.weight.view(heads, head_width, width)).transpose(0, 1)
        attention = (query @ tokens.transpose(1, 2) / head_width**0.5).softmax(-1)
        mixed = (attention @ tokens).transpose(0, 1)  # (heads, frames, width)
        values = mixed @ pool.v_proj.weight.view(heads, head_width, width).transpose(1, 2)
        features: Tensor = pool.c_proj(values.transpose(0, 1).flatten(1) + pool.v_proj.bias)
        return features


def _remove_batch_norms(network: nn.Module) -> None:
    """The weights come with each batch norm folded into the convolution before it."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d):
            layer.bias = nn.Parameter(torch.zeros(layer.out_channels))
        elif isinstance(layer, nn.BatchNorm2d):
            network.set_submodule(name, nn.Identity())


def _resize_positions(positions: Tensor, side: int, antialias: bool = False) -> Tensor:
    """Fits the position table, learnt at 224 pixels, to our frames."""
    learnt_side = round((len(positions) - 1) ** 0.5)
    grid = positions[1:].T.reshape(1, -1, learnt_side, learnt_side)
    grid = functional.interpolate(
        grid, size=side // _DOWNSCALE, mode="bicubic", antialias=antialias
    )
    return torch.cat([positions[:1], grid[0].flatten(1).T])


class VisionTransformer(nn.Module):
    def __init__(self, encoder: Encoder, is_pretrained: bool = True) -> None:
        super().__init__()
        self.pixels = _Pixels()
        self.visual = visual = _untrained_clip("ViT-B-32-quickgelu").visual
        if is_pretrained:
            load_arrays(self, weights.clip_vit(encoder))
        positions = _resize_positions(visual.positional_embedding, encoder.side, antialias=True)
        visual.positional_embedding = nn.Parameter(positions)

    def forward(self, frames_rgb: Tensor) -> Tensor:
        """(frames, side, side, 3) uint8 -> (frames, 512), not normalised."""
        features: Tensor = self.visual(self.pixels(frames_rgb))
        return features


class TextTower(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.clip = _untrained_clip("RN50-quickgelu")
        del self.clip.visual
        load_arrays(self, weights.clip_text(encoder))

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, length) ids, with no padding -> (texts, 1024), not normalised.

        Attention is causal, so leaving out CLIP's padding to 77 tokens changes nothing.
        """
        clip, length = self.clip, tokens.shape[1]
        states = clip.token_embedding(tokens) + clip.positional_embedding[:length]
        states = clip.transformer(states, attn_mask=clip.attn_mask[:length, :length])
        vectors: Tensor = clip.ln_final(states[:, -1]) @ clip.text_projection
        return vectors

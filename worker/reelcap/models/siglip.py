"""Google's SigLIP 2 (ViT-B/16), and the text tower that shares its space."""

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional
from transformers import SiglipTextConfig, SiglipTextModel, SiglipVisionConfig, SiglipVisionModel

from reelcap.bundles.encoders import Encoder
from reelcap.models.hub import fetch

_PATCH_SIDE, _VOCABULARY_SIZE = 16, 256_000


class VisionTransformer(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        weights, name = _weights(encoder, "vision_model."), "embeddings.position_embedding.weight"
        # The position table was learnt at 224 pixels, and is resized to fit our frames.
        grid = weights[name].T.reshape(1, encoder.width, 224 // _PATCH_SIDE, -1)
        grid = functional.interpolate(grid, size=encoder.side // _PATCH_SIDE, mode="bicubic")
        self.model = SiglipVisionModel(SiglipVisionConfig(image_size=encoder.side))
        self.model.load_state_dict(weights | {name: grid[0].flatten(1).T})

    def forward(self, frames_rgb: Tensor) -> Tensor:
        """(frames, side, side, 3) uint8 -> (frames, 768), not normalised."""
        pixels = frames_rgb.permute(0, 3, 1, 2).to(self.model.dtype) / 127.5 - 1
        features: Tensor = self.model(pixels).pooler_output
        return features


class TextTower(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.length = encoder.max_tokens
        self.model = SiglipTextModel(SiglipTextConfig(vocab_size=_VOCABULARY_SIZE))
        self.model.load_state_dict(_weights(encoder, "text_model."))

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, length) ids, with no padding -> (texts, 768), not normalised.

        The tower was trained on padded texts, and gives nonsense without the padding.
        """
        model, padding = self.model, tokens.new_zeros(tokens.shape[0], self.length)
        padded = torch.cat([tokens, padding], 1)[:, : self.length]
        states = model.encoder(model.embeddings(padded)).last_hidden_state
        vectors: Tensor = model.head(model.final_layer_norm(states[:, self.length - 1]))
        return vectors


def _weights(encoder: Encoder, prefix: str) -> dict[str, Tensor]:
    with safe_open(fetch(encoder.weights), "pt") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

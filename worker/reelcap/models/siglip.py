"""Google's SigLIP 2 (ViT-B/16), and the text tower that shares its space."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import SiglipTextConfig, SiglipTextModel, SiglipVisionConfig, SiglipVisionModel

from reelcap.bundles.encoders import Encoder
from reelcap.models import weights
from reelcap.models.loading import load_arrays

_PATCH_SIDE, _VOCABULARY_SIZE = 16, 256_000
_POSITIONS = "model.embeddings.position_embedding.weight"


class VisionTransformer(nn.Module):
    def __init__(self, encoder: Encoder, is_pretrained: bool = True) -> None:
        super().__init__()
        self.model = SiglipVisionModel(SiglipVisionConfig(image_size=encoder.side))
        if is_pretrained:
            arrays = weights.siglip_vision(encoder)
            positions = _resize_positions(torch.tensor(arrays[_POSITIONS]), encoder.side)
            load_arrays(self, {**arrays, _POSITIONS: positions.numpy()})

    def forward(self, frames_rgb: Tensor) -> Tensor:
        """(frames, side, side, 3) uint8 -> (frames, 768), not normalised."""
        pixels = frames_rgb.permute(0, 3, 1, 2).to(self.model.dtype) / 127.5 - 1
        features: Tensor = self.model(pixels).pooler_output
        return features


def _resize_positions(positions: Tensor, side: int) -> Tensor:
    """Fits the position table, learnt at 224 pixels, to our frames."""
    grid = positions.T.reshape(1, positions.shape[1], 224 // _PATCH_SIDE, -1)
    grid = functional.interpolate(grid, size=side // _PATCH_SIDE, mode="bicubic")
    return grid[0].flatten(1).T


class TextTower(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.length = encoder.max_tokens
        self.model = SiglipTextModel(SiglipTextConfig(vocab_size=_VOCABULARY_SIZE))
        load_arrays(self, weights.siglip_text(encoder))

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, length) ids, with no padding -> (texts, 768), not normalised.

        The tower was trained on padded texts, and gives nonsense without the padding.
        """
        model, padding = self.model, tokens.new_zeros(tokens.shape[0], self.length)
        padded = torch.cat([tokens, padding], 1)[:, : self.length]
        states = model.encoder(model.embeddings(padded)).last_hidden_state
        vectors: Tensor = model.head(model.final_layer_norm(states[:, self.length - 1]))
        return vectors

"""MiniLM, a six-layer BERT, which embeds transcripts for the genre model."""

from torch import Tensor, nn
from transformers import BertConfig, BertModel

from reelcap.bundles.encoders import Encoder
from reelcap.models import weights
from reelcap.models.loading import load_arrays


class MiniLM(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        width = encoder.width
        config = BertConfig(hidden_size=width, intermediate_size=4 * width, num_hidden_layers=6)
        self.bert = BertModel(config)
        load_arrays(self, weights.minilm(encoder))

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, length) ids, with no padding -> (texts, 384), not normalised."""
        vectors: Tensor = self.bert.encoder(self.bert.embeddings(tokens)).last_hidden_state.mean(1)
        return vectors

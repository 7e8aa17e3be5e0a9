"""The LSTM that writes sentences from a clip's context: its feature and embedded tags."""

from typing import Self

import torch
from torch import Tensor, nn

from reelcap.bundle import LSTM_UNITS, Arrays

WORD_WIDTH = 256
WORDS_PER_BEAM = 24  # that the search may choose from


class SentenceModel(nn.Module):
    def __init__(self, context_width: int, vocabulary_size: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.context = nn.Linear(context_width, WORD_WIDTH)
        self.words = nn.Embedding(vocabulary_size, WORD_WIDTH)
        self.lstm = nn.LSTM(2 * WORD_WIDTH, LSTM_UNITS, batch_first=True)
        self.output = nn.Linear(LSTM_UNITS, WORD_WIDTH)
        self.word_bias = nn.Parameter(torch.zeros(vocabulary_size))
        nn.init.normal_(self.words.weight, std=0.1)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        model = cls(arrays["context.weight"].shape[1], len(arrays["word_bias"]))
        model.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return model.eval().requires_grad_(False)

    def forward(self, contexts: Tensor, previous_words: Tensor) -> Tensor:
        """(clips, context), (clips, words) -> (clips, words, LSTM_UNITS)."""
        gist = self.gist(contexts)[:, None].expand(-1, previous_words.shape[1], -1)
        inputs = self.dropout(torch.cat([self.words(previous_words), gist], 2))
        states: Tensor = self.lstm(inputs)[0]
        return states

    def gist(self, contexts: Tensor) -> Tensor:
        """(..., context) -> (..., WORD_WIDTH)."""
        return torch.tanh(self.context(self.dropout(contexts)))

    def logits(self, states: Tensor) -> Tensor:
        """(..., LSTM_UNITS) -> (..., vocabulary); the output shares the word embedding."""
        outputs = self.output(self.dropout(states))
        return nn.functional.linear(outputs, self.words.weight, self.word_bias)


class BeamStep(nn.Module):
    """One word further for every beam of every clip."""

    def __init__(self, model: SentenceModel) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(
        self, contexts: Tensor, previous_words: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(clips, context), (clips, beams), (clips, beams, 2 * LSTM_UNITS) ->

        the likeliest next words' log probabilities and ids, both (clips, beams, WORDS_PER_BEAM),
        and the new state.
        """
        model, linear = self.model, nn.functional.linear
        from_inputs, from_hidden, input_bias, hidden_bias = model.lstm.parameters()
        hidden, cell = state[..., :LSTM_UNITS], state[..., LSTM_UNITS:]
        # nn.LSTM's cell, spelt out so that the context is projected per clip, not per beam.
        gates = (
            linear(model.words(previous_words), from_inputs[:, :WORD_WIDTH], input_bias)
            + linear(model.gist(contexts), from_inputs[:, WORD_WIDTH:])[:, None]
            + linear(hidden, from_hidden, hidden_bias)
        )
        admit, keep, candidate, emit = torch.split(gates, LSTM_UNITS, -1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        best = model.logits(hidden).log_softmax(-1).topk(min(WORDS_PER_BEAM, len(model.word_bias)))
        return best.values, best.indices, torch.cat([hidden, cell], -1)

"""The LSTM that writes sentences from a clip's context: its feature and embedded tags.

The runtimes are checked against inference/reference_lstm.py, which must change with this file.
"""

import torch
from torch import Tensor, nn

from reelcap.bundles.captioner_bundle import LSTM_UNITS, WORDS_PER_BEAM
from reelcap.models.weights import gate_weights
from reelcap.util.arrays import Arrays

WORD_WIDTH = 256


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

    @staticmethod
    def from_arrays(arrays: Arrays) -> "SentenceModel":
        kind = ConceptSentenceModel if "tag_of_word" in arrays else SentenceModel
        model = kind(arrays["context.weight"].shape[1], len(arrays["word_bias"]))
        model.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return model.eval().requires_grad_(False)

    def forward(self, contexts: Tensor, previous_words: Tensor) -> Tensor:
        """(clips, context), (clips, words) -> (clips, words, LSTM_UNITS)."""
        projected = self.context_projection(contexts)[:, None]
        repeated = projected.expand(-1, previous_words.shape[1], -1)
        inputs = self.dropout(torch.cat([self.words(previous_words), repeated], 2))
        states: Tensor = self.lstm(inputs)[0]
        return states

    def context_projection(self, contexts: Tensor) -> Tensor:
        """(..., context) -> (..., WORD_WIDTH)."""
        return torch.tanh(self.context(self.dropout(contexts)))

    def logits(self, states: Tensor, contexts: Tensor) -> Tensor:
        """(clips, n, LSTM_UNITS) -> (clips, n, vocabulary), through the word embedding."""
        outputs = self.output(self.dropout(states))
        return nn.functional.linear(outputs, self.words.weight, self.word_bias)


class ConceptSentenceModel(SentenceModel):
    """Reads the probability of each tag, and adds that evidence to the logits of the tag's words.

    So a word that training met only thrice is said as readily as a common one, if it is detected.
    """

    def __init__(self, context_width: int, vocabulary_size: int, dropout: float = 0.0) -> None:
        super().__init__(context_width, vocabulary_size, dropout)
        # A word that claims nothing has the tag `context_width`.
        self.tag_of_word = nn.Buffer(torch.zeros(vocabulary_size, dtype=torch.int64))
        self.embedded_tags = nn.Linear(2 * WORD_WIDTH, WORD_WIDTH, bias=False)
        self.evidence_gates = nn.Linear(LSTM_UNITS, 2)
        nn.init.zeros_(self.context.weight)

    def context_projection(self, contexts: Tensor) -> Tensor:
        by_word = self._by_word(contexts, 0)
        evidence = torch.stack([by_word.clamp(max=1), (by_word - 1).relu()], 1)
        embedded = self.embedded_tags(self.dropout((evidence @ self.words.weight).flatten(1)) / 2)
        return torch.tanh(self.context(contexts.clamp(max=1)) + embedded)

    def logits(self, states: Tensor, contexts: Tensor) -> Tensor:
        by_word = self._by_word(contexts, 1)
        evidence = torch.stack([(by_word.clamp(max=1) + 1e-3).log(), 4 * (by_word - 1).relu()], 1)
        gates = nn.functional.softplus(self.evidence_gates(states))
        return super().logits(states, contexts) + gates @ evidence

    def _by_word(self, contexts: Tensor, of_no_tag: float) -> Tensor:
        """(clips, tags) -> (clips, vocabulary)."""
        return nn.functional.pad(contexts, (0, 1), value=of_no_tag).index_select(
            1, self.tag_of_word
        )


class BeamStep(nn.Module):
    """One word further for every beam of every clip.

    nn.LSTM's cell is spelt out, so that the words' share of the gates is a table, and the
    context's is worked out per clip and not per beam.
    """

    def __init__(self, model: SentenceModel) -> None:
        super().__init__()
        self.model = model
        gates = gate_weights(model.state_dict())
        self.word_gates = nn.Buffer(gates["word_gates"])
        self.from_context = nn.Buffer(gates["from_context"].contiguous())
        self.from_hidden = nn.Buffer(gates["from_hidden"].clone())
        self.eval()

    def forward(
        self, contexts: Tensor, previous_words: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """(clips, context), (clips, beams), and twice (clips, beams, LSTM_UNITS) ->

        the likeliest next words' log probabilities and ids, both (clips, beams, WORDS_PER_BEAM),
        and the new `hidden` and `cell`.
        """
        model, linear = self.model, nn.functional.linear
        gates = (
            nn.functional.embedding(previous_words, self.word_gates)
            + linear(model.context_projection(contexts), self.from_context)[:, None]
            + linear(hidden, self.from_hidden)
        )
        input_gate, forget_gate, candidate, output_gate = torch.split(gates, LSTM_UNITS, -1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        best = (
            model.logits(hidden, contexts)
            .log_softmax(-1)
            .topk(torch.sym_min(WORDS_PER_BEAM, model.word_bias.shape[0]))
        )
        return best.values, best.indices, hidden, cell

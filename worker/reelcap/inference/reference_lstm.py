"""The LSTM of models/lstm.py in plain numpy, as a second opinion on what a runtime computes.

Every bundle has other weights, so no answer can be shipped, and a worker has no torch.
"""

import numpy as np

from reelcap.bundles.captioner_bundle import WORDS_PER_BEAM
from reelcap.inference import Outputs
from reelcap.util.arrays import Arrays, sigmoid


class ReferenceStep:
    """Takes and gives what `BeamStep` does, but for one clip alone."""

    def __init__(self, arrays: Arrays) -> None:
        self._weights = {name: array.astype(np.float32) for name, array in arrays.items()}
        self._tag_of_word = arrays.get("tag_of_word")

    def __call__(
        self, contexts: np.ndarray, previous_words: np.ndarray, hidden: np.ndarray, cell: np.ndarray
    ) -> Outputs:
        weights, (context,) = self._weights, contexts
        words = weights["words.weight"][previous_words[0]]
        inputs = np.hstack([words, np.tile(self._context_projection(context), (len(words), 1))])
        gates = inputs @ weights["lstm.weight_ih_l0"].T + weights["lstm.bias_ih_l0"]
        gates += hidden[0] @ weights["lstm.weight_hh_l0"].T + weights["lstm.bias_hh_l0"]
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)
        hidden = sigmoid(output_gate) * np.tanh(cell)

        logits = self._logits(hidden[0], context)[None]
        logits -= logits.max(2, keepdims=True)
        logits -= np.log(np.exp(logits).sum(2, keepdims=True))
        count = min(WORDS_PER_BEAM, logits.shape[2])
        best = np.argpartition(logits, -count)[..., -count:]
        return np.take_along_axis(logits, best, 2), best, hidden, cell

    def _context_projection(self, context: np.ndarray) -> np.ndarray:
        if self._tag_of_word is None:
            return np.asarray(np.tanh(self._linear("context", context)))
        by_word = np.append(context, np.float32(0))[self._tag_of_word]
        evidence = np.stack([by_word.clip(max=1), (by_word - 1).clip(0)])
        embedded = (evidence @ self._weights["words.weight"]).ravel() / 2
        projected = self._linear("context", context.clip(max=1))
        return np.asarray(np.tanh(projected + self._weights["embedded_tags.weight"] @ embedded))

    def _logits(self, hidden: np.ndarray, context: np.ndarray) -> np.ndarray:
        logits: np.ndarray = self._linear("output", hidden) @ self._weights["words.weight"].T
        logits += self._weights["word_bias"]
        if self._tag_of_word is not None:
            by_word = np.append(context, np.float32(1))[self._tag_of_word]
            evidence = np.stack([np.log(by_word.clip(max=1) + 1e-3), 4 * (by_word - 1).clip(0)])
            logits += np.logaddexp(0, self._linear("evidence_gates", hidden)) @ evidence
        return logits

    def _linear(self, layer: str, rows: np.ndarray) -> np.ndarray:
        return np.asarray(
            rows @ self._weights[f"{layer}.weight"].T + self._weights[f"{layer}.bias"]
        )

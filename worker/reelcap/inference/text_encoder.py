"""Texts to vectors, by a network that reads tokens."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from reelcap.bundles.encoders import Encoder
from reelcap.errors import UsageError
from reelcap.inference.export_cache import cached_folder
from reelcap.models import hub
from reelcap.util.arrays import unit

_TOKENIZER_FILE = "tokenizer.json"
_SURROGATE = re.compile("[\ud800-\udfff]")  # stands for a byte that was not UTF-8


class TextEncoder:
    def __init__(
        self, network: Callable[[np.ndarray], np.ndarray], encoder: Encoder, cache_dir: Path
    ) -> None:
        self._network, self._width = network, encoder.width
        self._tokenizer = Tokenizer.from_file(str(_tokenizer_file(encoder, cache_dir)))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(encoder.max_tokens)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """-> (texts, feature), unit length."""
        by_length: dict[int, dict[int, list[int]]] = defaultdict(dict)
        for row, text in enumerate(texts):
            if not text.strip() or _SURROGATE.search(text):
                raise UsageError(f"cannot embed {text[:80]!r}: give some words, in UTF-8")
            tokens = self._tokenizer.encode(text.lower()).ids  # Every tower learnt lower case.
            by_length[len(tokens)][row] = tokens
        vectors = np.empty((len(texts), self._width), np.float32)
        for alike in by_length.values():
            vectors[list(alike)] = self._network(np.array(list(alike.values()), np.int64))
        return unit(vectors)


def _tokenizer_file(encoder: Encoder, cache_dir: Path) -> Path:
    """Keeps a copy, so that later runs need no network."""

    def copy(folder: Path) -> None:
        assert encoder.tokenizer
        shutil.copyfile(hub.fetch(encoder.tokenizer), folder / _TOKENIZER_FILE)

    return cached_folder(cache_dir, f"{encoder.version}-tokenizer", copy) / _TOKENIZER_FILE

"""The default model's features: words, sentence embeddings and style, side by side."""

from collections.abc import Callable, Sequence

import numpy as np

from reelcap.genres.terms import Row, TfIdf, words_of
from reelcap.speech.transcripts import Transcript

Embed = Callable[[Sequence[str]], np.ndarray]  # texts -> (texts, width), unit length

PASSAGES = 2  # The sentence network reads a transcript's opening and its keywords.
_OPENING_CHARACTERS = 400  # more than the network reads
_KEYWORDS = 32
_USUAL_LOG_WORDS = 4


def fused_rows(tf_idf: TfIdf, embed: Embed, transcripts: Sequence[Transcript]) -> list[Row]:
    """The columns are the known words, each passage's embedding, then the measures of style."""
    spoken = [words_of(transcript.text) for transcript in transcripts]
    passages = [
        passage
        for transcript, words in zip(transcripts, spoken, strict=True)
        for passage in (_opening(transcript.text), " ".join(tf_idf.keywords(words, _KEYWORDS)))
    ]
    rows = []
    for words, embeddings in zip(spoken, embed(passages).reshape(len(spoken), -1), strict=True):
        # An embedding has unit length however little was said, but few words are weak evidence.
        evidence = np.log1p(len(set(words))) / _USUAL_LOG_WORDS
        dense = np.append(evidence * embeddings, _style(words))
        columns, values = tf_idf.row(words)
        dense_columns = len(tf_idf.terms) + np.arange(len(dense))
        rows.append(Row(np.append(columns, dense_columns), np.append(values, dense)))
    return rows


def _opening(text: str) -> str:
    return text.lstrip()[:_OPENING_CHARACTERS].encode(errors="replace").decode()


def _style(words: list[str]) -> list[float]:
    """Measures length and repetition. Case and punctuation differ too much between recognisers."""
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return [
        np.log1p(len(words)),
        np.log1p(len(set(words))),
        len(set(words)) / (len(words) + 1),
        len(set(trigrams)) / (len(trigrams) + 1),
        np.log(sum(map(len, words)) / len(words)),
    ]

"""A data set in the form that training reads: ids of words, shares of tags, and features."""

import hashlib
import logging
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.vocabulary import MAX_SENTENCE_WORDS, pad_sentences, split_words
from reelcap.captioning.features import Features
from reelcap.pipeline.shot_groups import FrameFeatures
from reelcap.training.dataset import Captions
from reelcap.util.arrays import SparseRows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """A row per video. Those with a clip come first, and the rest have text alone."""

    names: list[str]
    digests: np.ndarray  # (videos,), see `video_digest`
    sentences: list[np.ndarray]  # per video, (captions, words) ids
    shares: SparseRows  # (videos, tags), see `Lexicon.seen_shares`
    tag_count: int
    frames: list[FrameFeatures]  # per clip
    centred: Features  # per clip

    def dense_shares(self, videos: np.ndarray) -> np.ndarray:
        """-> (videos, tags)."""
        one = np.ones(1, np.float32)
        rows = [self.shares.weighted_sum(at, one, self.tag_count) for at in videos[:, None]]
        return np.stack(rows)


def build_corpus(
    captions: Captions, frames: list[FrameFeatures], centred: Features, lexicon: Lexicon
) -> Corpus:
    uncut = [sentence_ids(texts, lexicon) for texts in captions.values()]
    if cut := sum(ids.shape[1] > MAX_SENTENCE_WORDS for ids in uncut):
        problem = f"{cut} videos have no caption of at most {MAX_SENTENCE_WORDS} words"
        log.warning("%s, so the LSTM learns theirs cut short", problem)
    rows = [(np.flatnonzero(s), s[s > 0]) for s in map(lexicon.seen_shares, uncut)]
    sentences = [ids[:, :MAX_SENTENCE_WORDS] for ids in uncut]
    digests = np.array(list(starmap(video_digest, captions.items())), np.uint64)
    shares = SparseRows.of(rows, tag_count := len(lexicon.tags))
    return Corpus([*captions], digests, sentences, shares, tag_count, frames, centred)


def sentence_ids(captions: list[str], lexicon: Lexicon) -> np.ndarray:
    """Uses long captions only if there are no others, since cut ones teach stopping midway."""
    every = [lexicon.tokens(split_words(caption)) for caption in captions]
    short = [words for words in every if len(words) <= MAX_SENTENCE_WORDS]
    return pad_sentences(list(map(lexicon.ids, short or every)))


def video_digest(name: str, captions: list[str]) -> int:
    """Lets fine-tuning recognise a video that its base was trained on."""
    return int.from_bytes(hashlib.sha256(repr([name, captions]).encode()).digest()[:8])

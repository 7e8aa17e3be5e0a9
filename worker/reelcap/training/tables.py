"""Everything in a bundle but the LSTM: what tags a clip, and what judges its sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.method import Channel, Method
from reelcap.bundles.vocabulary import MAX_PHRASE_WORDS, PAD, UNKNOWN, phrase_keys
from reelcap.captioning.consensus import PhraseTable
from reelcap.captioning.labels import label_vectors
from reelcap.captioning.neighbours import Neighbours
from reelcap.training import linear_channels, neighbour_keys, perceptrons
from reelcap.training.batches import FeatureAugmenter
from reelcap.training.corpus import Corpus
from reelcap.training.dataset import Captions
from reelcap.training.features import TextVectors
from reelcap.training.wordlist import WordList
from reelcap.util.arrays import Arrays, SparseRows, nest, subset, unit

_LABELS_IN_MEAN = 200


@dataclass(frozen=True)
class TableMaker:
    method: Method
    corpus: Corpus
    words: WordList
    lexicon: Lexicon
    categories: Mapping[str, str]
    texts: TextVectors
    base: Arrays  # of the bundle that is being fine-tuned; else empty
    seed: int

    def make(self, captions: Captions, means: Arrays) -> tuple[Arrays, FeatureAugmenter]:
        """`means` are those by which the corpus's features were centred."""
        corpus = self.corpus
        shares = self._all_shares()
        means = {**means, **self._tag_means(shares), "label": self._label_mean()}
        parts: dict[str, Arrays] = {"means": means, "shares": vars(shares)}
        known = self.base.get("videos.digests", corpus.digests[:0])
        parts["videos"] = {"digests": np.append(known, corpus.digests)}
        parts["consensus"] = phrase_statistics(corpus.sentences, subset(self.base, "consensus"))

        text_predicted = None
        if self.method.as_published:
            parts["neighbours"] = neighbour_keys.feature_keys(corpus.centred.first)
        else:
            parts["text"], text_predicted = self._predict_from_text(self.texts.of_videos(captions))
            parts["neighbours"] = self._caption_keys(text_predicted)
        augmenter = FeatureAugmenter(corpus, means["first"], text_predicted)

        for channel in self.method.channels:
            if channel != "neighbours":
                parts[channel] = self._channel(channel, parts, augmenter)
        return nest(parts | self._word2visualvecs()), augmenter

    def _all_shares(self) -> SparseRows:
        old = SparseRows(**subset(self.base, "shares")).rows() if self.base else []
        return SparseRows.of([*old, *self.corpus.shares.rows()], self.corpus.tag_count)

    def _tag_means(self, shares: SparseRows) -> Arrays:
        videos, tags = len(shares.starts) - 1, self.corpus.tag_count
        with_tag = np.bincount(shares.columns, minlength=tags)
        lengths = (np.concatenate(self.corpus.sentences) != PAD).sum(1)
        return {
            "shares": (np.bincount(shares.columns, shares.values, tags) / videos).astype("f4"),
            "tag_rarity": np.log((videos + 1) / np.maximum(with_tag, 1)).astype("f4"),
            "length": np.array([lengths.mean()], np.float32),
        }

    def _label_mean(self) -> np.ndarray:
        """What the vectors of all labels have in common."""
        if self.base:
            return self.base["means.label"]
        tags = self.lexicon.tags[:_LABELS_IN_MEAN]
        uncentred = label_vectors(tags, self.texts.encode, {"label": np.zeros(1, "f4")})
        return np.asarray(uncentred.mean(0))

    def _predict_from_text(self, texts: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """The map from text, and every video's feature as its captions suggest it."""
        if not (arrays := subset(self.base, "text")):
            seen = unit(texts - texts.mean(0))[: len(self.corpus.frames)]
            to_feature = neighbour_keys.fit_text_to_feature(seen, self.corpus.centred.first)
            arrays = {"mean": texts.mean(0), "to_feature": to_feature.astype(np.float16)}
        return arrays, unit(texts - arrays["mean"]) @ arrays["to_feature"].astype(np.float32)

    def _caption_keys(self, text_predicted: np.ndarray) -> Arrays:
        centred = self.corpus.centred.first
        if base := subset(self.base, "neighbours"):
            is_replaced = np.isin(self.base["videos.digests"], self.corpus.digests)
            return neighbour_keys.added_keys(base, is_replaced, text_predicted, centred)
        return neighbour_keys.caption_keys(text_predicted, centred)

    def _channel(
        self, channel: Channel, parts: Mapping[str, Arrays], augmenter: FeatureAugmenter
    ) -> Arrays:
        corpus, means = self.corpus, parts["means"]
        if channel == "learnt":
            neighbours, base = Neighbours(parts["neighbours"]), subset(self.base, channel)
            return perceptrons.fit_learnt_tagger(
                corpus, augmenter, neighbours, means["shares"], base, self.seed
            )
        if channel == "second-neighbours":
            assert corpus.centred.second is not None
            return neighbour_keys.feature_keys(corpus.centred.second)
        if channel == "categories":
            return linear_channels.svm_channel(corpus, self.lexicon, self.categories)
        if channel == "objects":
            labels = {tag: tag for tag in self.words.objects()}
        else:
            labels = {tag: f"someone {doing}" for tag, doing in self.words.actions().items()}
            labels |= {tag: tag for tag in linear_channels.SPORTS if tag in self.lexicon.tag_ids}
        vectors = label_vectors(list(labels.values()), self.texts.encode, means)
        tags = [self.lexicon.tag_ids[tag] for tag in labels]
        return linear_channels.calibrated_channel(channel, tags, vectors, corpus)

    def _word2visualvecs(self) -> dict[str, Arrays]:
        corpus, made = self.corpus, {}
        spaces = {"similarity": corpus.centred.first, "second-similarity": corpus.centred.second}
        for name, rows in spaces.items():
            if known := subset(self.base, name):
                made[name] = perceptrons.with_more_tags(known, corpus.tag_count)
            elif rows is not None:
                made[name] = perceptrons.fit_word2visualvec(corpus, rows, self.lexicon, self.seed)
        return made


def phrase_statistics(videos: Sequence[np.ndarray], base: Arrays) -> Arrays:
    """Builds the arrays of `Consensus` from each video's (captions, words) ids, after `base`'s."""
    keys, video_counts = _common_phrases(videos)
    rows: list[tuple[np.ndarray, np.ndarray]] = []
    total = len(videos) + (len(base["videos.starts"]) - 1 if base else 0)
    idf = np.log((total + 1) / video_counts)
    if base:
        # Known phrases keep their idf, on which the base's own rows were built.
        keys, firsts = np.unique(np.concatenate([base["keys"], keys]), return_index=True)
        idf = np.concatenate([base["rarity"][:-1], idf])[firsts]
        moved = np.searchsorted(keys, base["keys"])
        rows = [(moved[at], values) for at, values in SparseRows(**subset(base, "videos")).rows()]
    arrays = {"keys": keys, "rarity": np.append(idf, np.log(total + 1)).astype(np.float16)}

    table = PhraseTable(arrays)
    for sentences in videos:
        _, phrases, weights = table.vectors(sentences)
        columns, places = np.unique(phrases, return_inverse=True)
        rows.append((columns, np.bincount(places, weights) / len(sentences)))
    return arrays | nest({"videos": vars(SparseRows.of(rows, table.width))})


def _common_phrases(videos: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the common phrases' sorted keys, and how many videos have each."""
    lengths = range(1, MAX_PHRASE_WORDS + 1)
    per_video = [
        np.unique(np.hstack([phrase_keys(sentences, length) for length in lengths]))
        for sentences in videos
    ]
    keys, video_counts = np.unique(np.concatenate(per_video), return_counts=True)
    is_kept = (keys > UNKNOWN) & (video_counts >= min(3, 1 + len(videos) // 1000))
    return keys[is_kept], video_counts[is_kept]

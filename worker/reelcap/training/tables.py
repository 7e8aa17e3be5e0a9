"""Everything in a bundle but the LSTM: what tags a clip, and what judges its sentences."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.method import Channel, Method
from reelcap.bundles.vocabulary import PAD
from reelcap.captioning.labels import label_vectors
from reelcap.captioning.neighbours import Neighbours
from reelcap.training import linear_channels, neighbour_keys, perceptrons
from reelcap.training.batches import FeatureAugmenter
from reelcap.training.corpus import Corpus
from reelcap.training.features import TextVectors
from reelcap.training.phrases import phrase_statistics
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

    def make(
        self, captions: Mapping[str, list[str]], means: Arrays
    ) -> tuple[Arrays, FeatureAugmenter]:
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
        return np.asarray(
            label_vectors(tags, self.texts.encode, {"label": np.zeros(1, "f4")}).mean(0)
        )

    def _predict_from_text(self, texts: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """The map from text, and every video's feature as its captions suggest it."""
        if not (arrays := subset(self.base, "text")):
            seen = unit(texts - texts.mean(0))[: len(self.corpus.frames)]
            to_feature = neighbour_keys.fit_text_to_feature(seen, self.corpus.centred.first)
            arrays = {"mean": texts.mean(0), "to_feature": to_feature.astype(np.float16)}
        return arrays, unit(texts - arrays["mean"]) @ arrays["to_feature"].astype(np.float32)

    def _caption_keys(self, text_predicted: np.ndarray) -> Arrays:
        if self.base:
            base = subset(self.base, "neighbours")
            is_replaced = np.isin(self.base["videos.digests"], self.corpus.digests)
            return neighbour_keys.added_keys(
                base, is_replaced, text_predicted, self.corpus.centred.first
            )
        return neighbour_keys.caption_keys(text_predicted, self.corpus.centred.first)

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
        centred, made = self.corpus.centred, {}
        for name, features in [
            ("similarity", centred.first),
            ("second-similarity", centred.second),
        ]:
            if known := subset(self.base, name):
                made[name] = perceptrons.with_more_tags(known, self.corpus.tag_count)
            elif features is not None:
                made[name] = perceptrons.fit_word2visualvec(
                    self.corpus, features, self.lexicon, self.seed
                )
        return made

"""Makes a concept captioner's arrays and manifest, from scratch or on top of another's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from reelcap.bundles.captioner_bundle import Bundle, Confidence, Manifest
from reelcap.bundles.method import Method, Reranker, Search
from reelcap.bundles.vocabulary import MAX_SENTENCE_WORDS, long_phrase_keys
from reelcap.captioning.concepts import ZeroShot, probability_true
from reelcap.captioning.features import Features
from reelcap.captioning.labels import PROMPT
from reelcap.inference.known_answers import NOTHING_BARRED
from reelcap.inference.torch_runtime import load_lstm
from reelcap.training.batches import CaptionBatches
from reelcap.training.concepts import calibration, detector
from reelcap.training.concepts.decoder import Contexts, Replay, fit_decoder
from reelcap.training.concepts.tables import ClipLabels, ConceptData
from reelcap.training.concepts.vocabulary import build_lexicon, tags_named
from reelcap.training.corpus import sentence_ids
from reelcap.training.features import TextVectors
from reelcap.training.optimise import Schedule
from reelcap.util.arrays import Arrays, nest, subset, unit

# These were chosen by judging captions of clips that were held out.
_SEARCH = Search(beams=32, word_bonus=0.3)
_RERANKERS: dict[Reranker, float] = {
    "truth": 20,
    "detail": 5,
    "tagmatch": 2.5,
    "likelihood": 1,
    "unseen-phrases": -2.5,
    "repeats": -10,
}

_EPOCHS, _FINE_TUNING_EPOCHS, _LEAST_STEPS = 8, 3, 150
_LEARNING_RATE, _FINE_TUNING_RATE = 4e-3, 1e-3
_MIN_COUNT = 3  # Rarer words have too few examples to be detected, unless they are concepts.
_LIKE_CLIPS = 20
_REPLAY_SCENES, _REPLAY_TAGS, _REPLAY_BEAMS = 800, 64, 4


class ConceptLearner:
    def __init__(
        self,
        captions: Mapping[str, list[str]],
        centred: Features,
        data: ConceptData,
        base: Bundle | None,
        texts: TextVectors,
        seed: int,
    ) -> None:
        """`centred` has a row for each of the first ids in `captions`. The rest are text alone."""
        self._data, self._base, self._texts, self._seed = data, base, texts, seed
        self._clip_ids, self._clip_captions = (
            [*captions][: len(centred)],
            [*captions.values()][: len(centred)],
        )
        self._text_only = [
            *(text for texts in [*captions.values()][len(centred) :] for text in texts),
            *(text for concept in data.concepts.values() for text in concept.captions),
        ]
        every = [*(text for texts in self._clip_captions for text in texts), *self._text_only]
        min_count = min(_MIN_COUNT, 1 + len(every) // 2000)
        self._lexicon = build_lexicon(
            every, data.concepts, base.lexicon if base else None, min_count
        )
        self._labels = [data.labels.get(name, ClipLabels()) for name in self._clip_ids]
        pairs = zip(self._clip_captions, self._labels, strict=True)
        named = self._tags_named([[*texts, *labels.tags] for texts, labels in pairs])
        sources = [
            each.source or name for each, name in zip(self._labels, self._clip_ids, strict=True)
        ]
        self._examples = detector.Examples(centred, named, sources)

    def learn(
        self, epochs: int | None, checkpoint: Path, device: torch.device
    ) -> tuple[Manifest, Arrays]:
        base, lexicon = self._base, self._lexicon
        arrays, detected, confidence = self._extend(base) if base else self._fit()

        items = [*self._clip_captions, *([text] for text in self._text_only)]
        sentences = [sentence_ids(texts, lexicon)[:, :MAX_SENTENCE_WORDS] for texts in items]
        batches = CaptionBatches(sentences, self._seed)
        usual_epochs = _FINE_TUNING_EPOCHS if base else _EPOCHS
        epochs = epochs or max(usual_epochs, -(-_LEAST_STEPS // batches.per_epoch))
        rate, steps = _FINE_TUNING_RATE if base else _LEARNING_RATE, epochs * batches.per_epoch
        lstm = fit_decoder(
            batches,
            self._contexts(arrays, detected),
            arrays["zero-shot.vectors"].astype(np.float32),
            _replay(base, device) if base else None,
            Schedule("Training the LSTM", steps, rate, self._seed, checkpoint),
            device,
        )
        lengths = [len(text.split()) for texts in self._clip_captions for text in texts]
        means = {
            "tag_rarity": _rarity(arrays),
            "length": np.array([np.mean(lengths)], np.float32),
        }
        manifest = Manifest(
            format_version=2,
            method=Method(concepts=True),
            search=base.manifest.search if base else _SEARCH,
            rerankers=base.manifest.rerankers if base else _RERANKERS,
            confidence=confidence,
            training={"epochs": epochs},
            words=list(lexicon.words),
            base_forms=dict(lexicon.base_forms),
            tags=list(lexicon.tags),
        )
        keys = long_phrase_keys(np.concatenate(sentences))
        phrases = {"keys": np.union1d(keys, arrays.get("phrases.keys", keys))}
        return manifest, {**arrays, **nest({"lstm": lstm, "means": means, "phrases": phrases})}

    def _fit(self) -> tuple[Arrays, np.ndarray, Confidence]:
        lexicon, examples = self._lexicon, self._examples
        vectors = self._tag_vectors(lexicon.tags)
        arrays, detected = detector.fit_detector(
            examples, unit(vectors - vectors.mean(0)), self._seed
        )
        judgements, by_clip = (
            self._data.judgements,
            dict(zip(self._clip_ids, detected, strict=True)),
        )
        truth = calibration.fit_truth(judgements, by_clip, arrays["probe.frequencies"], lexicon)

        cosines = ZeroShot(subset(arrays, "zero-shot")).cosines(examples.centred)
        true = np.maximum(probability_true(detected, truth) * (detected > 0.05), examples.named)
        labelled = self._tags_named([each.tags for each in self._labels]).sum(0) >= _MIN_COUNT
        scenes = detected[
            np.random.default_rng(self._seed).permutation(len(detected))[:_REPLAY_SCENES]
        ]
        best = np.argsort(-scenes)[:, :_REPLAY_TAGS]
        parts = {
            "truth": truth,
            "means": {"label": vectors.mean(0)},
            "labels": {"weights": calibration.fit_label_scores(cosines, true, self._seed)},
            "tags": {"is_listed": labelled | np.isin(lexicon.tags, list(self._data.concepts))},
            "replay": {
                "tags": best.astype(np.uint16),
                "probabilities": np.take_along_axis(scenes, best, 1).astype(np.float16),
            },
        }
        return {**arrays, **nest(parts)}, detected, calibration.fit_confidence(judgements, lexicon)

    def _extend(self, base: Bundle) -> tuple[Arrays, np.ndarray, Confidence]:
        old, new_tags = base.arrays, self._lexicon.tags[len(base.lexicon.tags) :]
        vectors = unit(self._tag_vectors(new_tags) - old["means.label"])
        arrays, detected = detector.extend_detector(old, self._examples, vectors)
        added = (0, len(new_tags))
        longer = {
            name: np.pad(old[name], added, "median") for name in ("truth.slopes", "truth.offsets")
        }
        longer["truth.is_rare"] = np.pad(old["truth.is_rare"], added)
        longer["tags.is_listed"] = np.pad(old["tags.is_listed"], added, constant_values=True)
        return {**old, **arrays, **longer}, detected, base.manifest.confidence

    def _tag_vectors(self, tags: Sequence[str]) -> np.ndarray:
        return self._texts.encode([PROMPT.format(tag) for tag in tags])

    def _tags_named(self, texts: Sequence[Sequence[str]]) -> np.ndarray:
        return tags_named(texts, self._lexicon, self._data.concepts)

    def _contexts(self, arrays: Arrays, detected: np.ndarray) -> Contexts:
        named = self._tags_named([[text] for text in self._text_only])
        cosines = ZeroShot(subset(arrays, "zero-shot")).cosines(self._examples.centred)
        similarity = (named * _rarity(arrays)) @ cosines.T
        count = min(_LIKE_CLIPS, len(detected))
        return Contexts(
            self._lexicon, detected, named, np.argpartition(similarity, -count)[:, -count:]
        )


def _rarity(arrays: Arrays) -> np.ndarray:
    return np.asarray(-np.log(arrays["probe.frequencies"] + 1e-3))


def _replay(base: Bundle, device: torch.device) -> Replay:
    """The bundle holds no sentence, so the base writes some for the scenes that it kept."""
    stored = {name: rows[:_REPLAY_SCENES] for name, rows in base.part("replay").items()}
    contexts = np.zeros((len(stored["tags"]), base.context_width), np.float32)
    np.put_along_axis(contexts, stored["tags"].astype(int), stored["probabilities"], 1)
    search = Search(beams=_REPLAY_BEAMS, word_bonus=base.manifest.search.word_bonus)
    beams = load_lstm(base, str(device), search)(contexts, NOTHING_BARRED)
    return Replay(base.part("lstm"), contexts, beams.words)

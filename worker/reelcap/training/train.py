"""From a data set to a bundle, from scratch or on top of another."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import starmap
from pathlib import Path

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle, Manifest, save_bundle
from reelcap.bundles.encoders import CLIP_RESNET, CLIP_VIT, Encoder
from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.method import Method, Search
from reelcap.bundles.vocabulary import split_words
from reelcap.captioning.features import Features
from reelcap.captioning.tagger import Tagger, centre
from reelcap.errors import ReelcapError, UsageError
from reelcap.inference.torch_runtime import checked_device
from reelcap.pipeline.shot_groups import FrameFeatures
from reelcap.settings import TrainSettings
from reelcap.training import reranker_fitting as fitting
from reelcap.training.batches import CaptionBatches
from reelcap.training.concepts.learn import ConceptLearner
from reelcap.training.concepts.tables import ConceptData
from reelcap.training.corpus import build_corpus, video_digest
from reelcap.training.dataset import Captions, Dataset
from reelcap.training.features import TextVectors, clip_features, pool
from reelcap.training.lstm import fit_lstm
from reelcap.training.optimise import Schedule
from reelcap.training.tables import TableMaker
from reelcap.training.wordlist import WordList
from reelcap.util.arrays import Arrays, nest, subset

log = logging.getLogger(__name__)

_USUAL_EPOCHS, _FINE_TUNING_EPOCHS, _LEAST_STEPS = 7, 2, 300
_LEARNING_RATE, _FINE_TUNING_RATE = 3e-3, 1e-3
# The rerankers find better sentences among many long ones, and keep the best 20.
_WIDE_SEARCH = Search(beams=48, word_bonus=0.75)


@dataclass(frozen=True)
class Plan:
    method: Method = field(default_factory=Method)
    base: Bundle | None = None  # to fine-tune
    epochs: int | None = None
    seed: int = 1
    second_feature: bool = False  # learn the reranker in its space, even if no channel uses it
    categories: Mapping[str, str] = field(default_factory=dict)  # by clip id
    encoders: tuple[Encoder, Encoder] = (CLIP_RESNET, CLIP_VIT)  # A base's own take their place.
    concept_data: ConceptData = field(default_factory=ConceptData)
    keep_worse: bool = False  # Save a fine-tuned bundle even if its base scores better.

    @property
    def needs_second_feature(self) -> bool:
        is_known = self.base and self.base.part("second-similarity")
        return self.method.tags_need_second_feature or (self.second_feature and not is_known)


@dataclass(frozen=True)
class Examples:
    """The first ids of `captions` have a row of features each. The rest are text alone."""

    captions: Captions
    pooled: Features
    frames: list[FrameFeatures] = field(default_factory=list)  # Only neighbours need them.


class Trainer:
    def __init__(self, plan: Plan, settings: TrainSettings) -> None:
        if base := plan.base:
            encoders = (base.convnet, base.second_network)
            plan = replace(plan, method=base.manifest.method, encoders=encoders)
        self._plan, self._settings = plan, settings
        self._device = checked_device(settings.device)
        self._checkpoint: Path | None = None
        self.unread_clips = 0

    def read(self, dataset: Dataset, kept_out: Dataset | None) -> tuple[Examples, Examples | None]:
        """Returns the examples to train on, and those to score on."""
        if kept_out and (shared := dataset.in_common(kept_out)):
            log.warning("%d videos are among those held back, so are not trained on", len(shared))
            dataset = dataset.only(dataset.captions.keys() - shared)
        seen, method = self._extract(dataset), self._plan.method
        if seen is None or len(seen.pooled) < 2:
            raise UsageError("training needs at least two readable clips with captions")
        if not (method.as_published or "second-neighbours" in method.channels):
            seen = replace(seen, captions=seen.captions | dataset.captions)  # Text alone is enough.
        return seen, self._extract(kept_out) if kept_out else None

    def learn(self, seen: Examples, unseen: Examples | None, out: Path) -> Bundle:
        """Returns a bundle that is not yet saved."""
        plan, self._checkpoint = self._plan, self._checkpoint_for(seen)
        learn = self._learn_concepts if plan.method.concepts else self._learn_neighbours
        manifest, arrays = learn(seen, self._checkpoint)
        manifest.feature_version, manifest.second_feature_version = (
            e.version for e in plan.encoders
        )
        sizes = {"videos": len(seen.captions), "clips": len(seen.pooled)}
        manifest.training |= {**sizes, "seed": plan.seed}
        if plan.base:
            manifest.training["base"] = plan.base.version
        if unseen:
            manifest = self._tuned(
                Bundle(out, "", manifest, arrays), unseen.pooled, unseen.captions
            )
        return Bundle(out, "", manifest, arrays)

    def save(self, bundle: Bundle) -> None:
        if not self._plan.keep_worse:
            _refuse_if_worse(bundle.manifest)
        save_bundle(bundle.folder, bundle.manifest, bundle.arrays)
        if self._checkpoint:
            self._checkpoint.unlink(missing_ok=True)
        made = Bundle.load(bundle.folder).version
        log.info("made the bundle %s; use it with REELCAP_MODEL=%s", made, bundle.folder)

    def _extract(self, dataset: Dataset) -> Examples | None:
        encoders = self._plan.encoders[: 1 + self._plan.needs_second_feature]
        found = clip_features(dataset.clips, encoders, self._settings)
        self.unread_clips += len(dataset.clips) - len(found)
        if not found:
            return None
        by_encoder = list(zip(*found.values(), strict=True))
        captions = {name: dataset.captions[name] for name in found}
        return Examples(captions, Features(*map(pool, by_encoder)), [*by_encoder[0]])

    def _checkpoint_for(self, seen: Examples) -> Path:
        """Names the file for all that the LSTM depends on, so that only the same job resumes it."""
        plan = self._plan
        job = (seen.captions, plan.method, plan.base and plan.base.version, plan.epochs, plan.seed)
        digest = hashlib.sha256(
            repr([job, plan.categories, plan.concept_data, version("reelcap")]).encode()
        )
        digest.update(seen.pooled.first.tobytes())
        return self._settings.cache_dir / "training" / f"{digest.hexdigest()}.checkpoint"

    def _learn_concepts(self, seen: Examples, checkpoint: Path) -> tuple[Manifest, Arrays]:
        plan, base = self._plan, self._plan.base
        means = _feature_means(seen.pooled, base.part("means") if base else {})
        texts = TextVectors(plan.encoders[1].require_text_tower(), self._settings)
        centred = centre(seen.pooled, means)
        learner = ConceptLearner(seen.captions, centred, plan.concept_data, base, texts, plan.seed)
        manifest, arrays = learner.learn(plan.epochs, checkpoint, self._device)
        return manifest, {**arrays, **nest({"means": means})}

    def _learn_neighbours(self, seen: Examples, checkpoint: Path) -> tuple[Manifest, Arrays]:
        plan, captions = self._plan, seen.captions
        base = plan.base.arrays if plan.base else {}
        sentences = [split_words(text) for texts in captions.values() for text in texts]
        words = WordList(sentences, plan.base.manifest if plan.base else None)
        if not words.tags:
            raise UsageError("the captions name nothing: they hold only words such as 'a video'")
        lexicon = Lexicon(words.words, words.base_forms, words.tags)
        means = _feature_means(seen.pooled, subset(base, "means"))
        corpus = build_corpus(captions, seen.frames, centre(seen.pooled, means), lexicon)

        texts = TextVectors(plan.encoders[0].require_text_tower(), self._settings)
        maker = TableMaker(
            plan.method, corpus, words, lexicon, plan.categories, texts, base, plan.seed
        )
        tables, augmenter = maker.make(captions, means)

        batches = CaptionBatches(corpus.sentences, plan.seed)
        usual_epochs = _FINE_TUNING_EPOCHS if base else _USUAL_EPOCHS
        epochs = plan.epochs or max(usual_epochs, -(-_LEAST_STEPS // batches.per_epoch))
        rate = _FINE_TUNING_RATE if base else _LEARNING_RATE
        steps = epochs * batches.per_epoch
        schedule = Schedule("Training the LSTM", steps, rate, plan.seed, checkpoint)
        tagger = Tagger(plan.method, tables)
        first_row = len(tables["neighbours.keys"]) - len(captions)  # A base's videos come before.

        def contexts_of(videos: np.ndarray, random: np.random.Generator) -> np.ndarray:
            return tagger.tag(augmenter.of(videos, random), leave_out=first_row + videos).contexts

        start = subset(base, "lstm")
        lstm = fit_lstm(batches, contexts_of, len(words.words), start, schedule, self._device)

        return self._manifest(words, epochs), {**tables, **nest({"lstm": lstm})}

    def _manifest(self, words: WordList, epochs: int) -> Manifest:
        base, method = self._plan.base, self._plan.method
        manifest = Manifest(
            method=method,
            search=Search() if method.as_published else _WIDE_SEARCH,
            rerankers={"tagmatch": 1} if method.as_published else fitting.with_truth_weights(),
            confidence=fitting.USUAL_CONFIDENCE,
            training={"epochs": epochs},
            words=words.words,
            base_forms=words.base_forms,
            tags=words.tags,
        )
        if base:
            manifest.rerankers = base.manifest.rerankers
            manifest.confidence = base.manifest.confidence
        return manifest

    def _tuned(self, bundle: Bundle, pooled: Features, captions: dict[str, list[str]]) -> Manifest:
        """Adds the held-back score to the manifest, and fits its weights if clips are enough."""
        manifest, device = bundle.manifest.model_copy(deep=True), self._settings.device
        references = list(captions.values())
        trials = fitting.HeldBack(bundle, pooled, references, device)
        # Scored before the fit, which would flatter it.
        manifest.training["held_back_clips"] = len(references)
        manifest.training["held_back_cider_d"] = trials.cider_d(manifest.rerankers)
        known = 0
        if base := self._plan.base:
            as_for_base = pooled if manifest.method.concepts else Features(pooled.first)
            before = fitting.HeldBack(base, as_for_base, references, device)
            manifest.training["base_cider_d"] = before.cider_d(base.manifest.rerankers)
            digests = set(base.arrays.get("videos.digests", ()))
            known = len(digests & set(starmap(video_digest, captions.items())))
        if known:
            log.warning("the base was trained on %d held-back clips, which flatters both", known)
        elif len(references) >= fitting.LEAST_CLIPS_TO_FIT and not manifest.method.concepts:
            if not manifest.method.as_published:
                manifest.rerankers = trials.fit_rerankers()
            manifest.confidence = trials.fit_confidence(manifest.rerankers)
            manifest.training["fitted_on_clips"] = len(references)
        return manifest


def score_line(bundle: Bundle) -> str:
    facts = bundle.manifest.training
    if "held_back_clips" not in facts:
        return "no clips were held back, so there is no score"
    line = f"CIDEr-D {facts['held_back_cider_d']} on {facts['held_back_clips']} held-back clips"
    if "base_cider_d" in facts:
        line += f", against {facts['base_cider_d']} before fine-tuning"
    return line


def _refuse_if_worse(manifest: Manifest) -> None:
    """The checkpoint stays, so that a second run with --keep-worse does not train again."""
    after, before = (
        float(manifest.training.get(f"{of}_cider_d", 0)) for of in ("held_back", "base")
    )
    if after < before:
        scores = f"CIDEr-D {after} on the held-back clips, against {before} before fine-tuning"
        raise ReelcapError(f"nothing was saved: {scores}; add --keep-worse to save it anyway")


def _feature_means(pooled: Features, base: Arrays) -> Arrays:
    """Keeps a base's means, since its networks were trained on features centred by them."""
    own = {name: rows.mean(0) for name, rows in vars(pooled).items() if rows is not None}
    return own | {name: base[name] for name in ("first", "second") if name in base}

"""Fine-tunes a bundle on a table of labels, and compares it with its base on held-back videos."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.features import mean_pool
from reelcap.captioning.rerankers import Candidate
from reelcap.errors import UsageError
from reelcap.settings import TrainSettings
from reelcap.training.concepts.tables import ClipLabels, ConceptData
from reelcap.training.features import TextVectors
from reelcap.training.teaching.footage import Footage
from reelcap.training.teaching.labels import Label, read_labels
from reelcap.training.teaching.selection import hold_back, scene_vectors
from reelcap.training.teaching.vetting import fitting_labels
from reelcap.training.train import Examples, Plan, Trainer
from reelcap.training.trials import best_captions
from reelcap.util.arrays import unit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """What the base and the new bundle say of one labelled scene."""

    label: Label
    is_held_back: bool
    before: Candidate
    after: Candidate


class FineTuning:
    def __init__(self, footage: Footage, path: Path, holds_back: bool) -> None:
        labels = [label for label in read_labels(path) if label.caption]
        self._features = footage.features_of({label.span for label in labels})
        self._labels = [label for label in labels if label.span in self._features]
        self.unused_labels = len(labels) - len(self._labels)
        for label in labels:
            if label.span not in self._features and label.span.video not in footage.unread:
                is_there = label.span.video in footage.paths
                problem = "has nothing to see at that time" if is_there else "is not in the folder"
                log.error(
                    "left out %s, line %d: %r %s", path, label.line, label.span.video, problem
                )
        if len(self._features) < 2:
            raise UsageError(f"training needs at least two labelled scenes; {path} has fewer")
        self._held_back = hold_back(self._features) if holds_back else set()
        if self._held_back and len({span.video for span in self._features}) == 1:
            log.warning("there is one video, so its end is held back, which flatters the score")

    def learn(self, plan: Plan, settings: TrainSettings, out: Path) -> tuple[Trainer, Bundle]:
        assert plan.base
        taught = [label for label in self._labels if label.span not in self._held_back]
        held_back = [label for label in self._labels if label.span in self._held_back]
        log.info("learning from %d labels; %d are held back", len(taught), len(held_back))
        sources = {repr(label.span): ClipLabels(source=label.span.video) for label in taught}
        trainer = Trainer(replace(plan, concept_data=ConceptData(labels=sources)), settings)
        seen = self._examples(self._vetted(taught, plan.base, settings))
        return trainer, trainer.learn(seen, self._examples(held_back) if held_back else None, out)

    def compare(self, base: Bundle, taught: Bundle, device: str) -> list[Comparison]:
        pooled = mean_pool([self._features[label.span] for label in self._labels])
        before, after = (best_captions(bundle, pooled, device) for bundle in (base, taught))
        return [
            Comparison(label, label.span in self._held_back, *captions)
            for label, *captions in zip(self._labels, before, after, strict=True)
        ]

    def _vetted(self, labels: list[Label], base: Bundle, settings: TrainSettings) -> list[Label]:
        """A person's label is believed as it is, and may be lent to like scenes too."""
        features = [self._features[label.span] for label in labels]
        pictures = mean_pool(features).second
        assert pictures is not None
        texts = TextVectors(base.second_network.require_text_tower(), settings)
        sentences = unit(texts.encode([label.caption for label in labels]))
        fitting = fitting_labels(scene_vectors(features, base), pictures, sentences)
        chosen = [[row] if labels[row].is_corrected else rows for row, rows in enumerate(fitting)]
        if replaced := sum(rows[0] != row for row, rows in enumerate(chosen)):
            log.info("%d labels give way to those of like scenes, which fit better", replaced)
        return [
            replace(label, caption=labels[row].caption)
            for label, rows in zip(labels, chosen, strict=True)
            for row in rows
        ]

    def _examples(self, labels: list[Label]) -> Examples:
        captions = defaultdict(list)
        for label in sorted(labels, key=lambda label: label.span):
            captions[label.span].append(label.caption)
        pooled = mean_pool([self._features[span] for span in captions])
        return Examples({repr(span): texts for span, texts in captions.items()}, pooled)

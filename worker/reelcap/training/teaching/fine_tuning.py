"""Fine-tunes a bundle on a table of labels, and compares it with its base on held-back videos."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.features import mean_pool
from reelcap.captioning.rerankers import Candidate
from reelcap.errors import UsageError
from reelcap.settings import TrainSettings
from reelcap.training.concepts.tables import ClipLabels, ConceptData
from reelcap.training.teaching.footage import Footage
from reelcap.training.teaching.labels import Label, Span, read_labels
from reelcap.training.teaching.selection import hold_back
from reelcap.training.train import Examples, Plan, Trainer
from reelcap.training.trials import best_captions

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
        taught = self._features.keys() - self._held_back
        log.info("learning from %d scenes; %d are held back", len(taught), len(self._held_back))
        corrected = {label.span for label in self._labels if label.is_corrected}
        about = {
            repr(span): ClipLabels(source=span.video, is_noisy=span not in corrected)
            for span in sorted(taught)
        }
        trainer = Trainer(replace(plan, concept_data=ConceptData(labels=about)), settings)
        unseen = self._examples(self._held_back) if self._held_back else None
        return trainer, trainer.learn(self._examples(taught), unseen, out)

    def compare(self, base: Bundle, taught: Bundle, device: str) -> list[Comparison]:
        pooled = mean_pool([self._features[label.span] for label in self._labels])
        before, after = (best_captions(bundle, pooled, device) for bundle in (base, taught))
        return [
            Comparison(label, label.span in self._held_back, *captions)
            for label, *captions in zip(self._labels, before, after, strict=True)
        ]

    def _examples(self, spans: Collection[Span]) -> Examples:
        captions = defaultdict(list)
        for label in self._labels:
            captions[label.span].append(label.caption)
        pooled = mean_pool([self._features[span] for span in sorted(spans)])
        return Examples({repr(span): captions[span] for span in sorted(spans)}, pooled)

"""From a folder of videos to a table of labels: choose the scenes, ask, and list the answers."""

import logging
from pathlib import Path

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.features import mean_pool
from reelcap.captioning.teacher_answers import caption_wording
from reelcap.errors import TeacherFailed
from reelcap.inference.teachers import public_name
from reelcap.inference.teachers.opening import open_teacher
from reelcap.settings import GenerationSettings, TrainSettings
from reelcap.training.teaching.answers import Journal
from reelcap.training.teaching.asking import ask_all
from reelcap.training.teaching.footage import Footage
from reelcap.training.teaching.labels import Span, read_labels
from reelcap.training.teaching.selection import most_informative, sample, scene_vectors
from reelcap.training.trials import best_captions

log = logging.getLogger(__name__)


class Labeller:
    def __init__(self, footage: Footage, base: Bundle, path: Path, settings: TrainSettings) -> None:
        self._footage, self._base, self._path, self._settings = footage, base, path, settings
        self._journal = Journal(path)
        # Whether captions are gender-neutral is chosen when the bundle is used.
        blocked_words = GenerationSettings.load().blocked_words
        self._as_caption = caption_wording(base, blocked_words, gender_neutral=False)

    def label(self, max_questions: int) -> None:
        """Asks until the labels have cost `max_questions`, earlier runs included."""
        self._journal.update_labels(self._as_caption)
        if not (model := self._settings.teacher_model):
            return
        asked = self._journal.asked_of(public_name(model))
        labels = read_labels(self._path) if self._path.exists() else []
        asked |= {label.span for label in labels if not label.is_corrected}
        if len(asked) >= max_questions:
            log.info(
                "asking nothing: %d scenes are answered; --max-questions adds more", len(asked)
            )
            return
        teacher = open_teacher(self._settings, self._settings.device)
        assert teacher
        teacher.check()
        spans = self._choose(asked | {each.span for each in labels}, max_questions - len(asked))
        earlier = f", beside the {len(asked)} that are answered" if asked else ""
        log.info("asking %s about %d scenes%s", teacher.name, len(spans), earlier)
        try:
            ask_all(teacher, spans, self._footage, self._journal)
        except TeacherFailed as error:
            kept = f"{len(self._journal.answers)} answers are kept: run the same command to go on"
            raise TeacherFailed(f"{error}; {kept}") from None
        finally:
            self._journal.update_labels(self._as_caption)
        answers = [self._journal.answers.get(span) for span in spans]
        if unusable := sum(not (answer and answer.is_listed) for answer in answers):
            log.warning("%d questions gave no sentence, or a name or a blocked word", unusable)

    def _choose(self, settled: set[Span], count: int) -> list[Span]:
        footage, means = self._footage, self._base.part("means")
        videos = footage.videos(footage.paths)
        scenes = (pair for v in videos for pair in v.scenes([means["first"], means["second"]]))
        candidates = sample((pair for pair in scenes if pair[0] not in settled), count)
        if not candidates:
            return []
        spans, features = list(candidates), list(candidates.values())
        captions = best_captions(self._base, mean_pool(features), self._settings.device)
        confidences = np.array([caption.confidence for caption in captions])
        vectors = scene_vectors([*features, *footage.features_of(settled).values()], self._base)
        rows = most_informative(vectors[: len(spans)], confidences, vectors[len(spans) :], count)
        return [spans[row] for row in rows]

"""A second opinion: the teacher captions the scenes that the LSTM is unsure of."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cache import entries
from reelcap.cache.entries import CachedAnswer
from reelcap.cache.stores import ClipCache
from reelcap.captioning.teacher_answers import caption_wording, first_sentence
from reelcap.errors import BadClip, QuestionRefused, TeacherFailed
from reelcap.inference.teachers import Question, Teacher
from reelcap.messages import NO_SECOND_OPINION, UNUSABLE_ANSWER
from reelcap.pipeline.parts import Part
from reelcap.pipeline.teacher_gate import TeacherGate
from reelcap.pipeline.teacher_questions import PROMPT, scene_question, stills_of
from reelcap.settings import PipelineSettings
from reelcap.sources.opener import Media, SourceOpener
from reelcap.util.jobs import Job
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import StillsRequest, VideoFacts


class TeacherStage:
    def __init__(
        self,
        settings: PipelineSettings,
        bundle: Bundle,
        teacher: Teacher,
        decoders: DecoderPool,
        sources: SourceOpener,
    ) -> None:
        self._name, self._below, self._decoders = teacher.name, settings.teacher_below, decoders
        self._version = (settings.teacher_url, settings.teacher_model, PROMPT)
        self._gate = TeacherGate(
            teacher,
            settings.teacher_max_per_hour,
            settings.teacher_queue_seconds,
            sources.is_short_of_disk,
        )
        self._as_caption = caption_wording(bundle, settings.blocked_words, settings.gender_neutral)

    def revise(
        self, parts: list[Part], media: Media, facts: VideoFacts, cache: ClipCache, job: Job[Any]
    ) -> tuple[list[Part], list[str]]:
        """Returns the parts, and a warning for each cause of a missing second opinion.

        The least sure are asked first, since the cap may leave the last ones out.
        """
        revised, causes = list(parts), Counter[str]()
        outage: TeacherFailed | None = None

        def ask(stills: StillsRequest) -> str:
            if outage:  # A long video would otherwise wait for a slow teacher at every scene.
                raise TeacherFailed(str(outage))
            return self._gate.ask(partial(self._question, media, facts, stills, job), job)

        unsure = [place for place, part in enumerate(parts) if self._is_unsure(part)]
        for place in sorted(unsure, key=lambda place: parts[place].confidence or 0):
            try:
                caption = self._caption(parts[place], media, cache, ask)
            except TeacherFailed as error:
                causes[str(error)] += 1
                outage = outage if isinstance(error, QuestionRefused) else error
            else:
                revised[place] = parts[place].with_caption(caption, self._name)
        return revised, [
            f"{NO_SECOND_OPINION} on {scenes} scene{'s' * (scenes > 1)}: {cause}"
            for cause, scenes in causes.items()
        ]

    def _is_unsure(self, part: Part) -> bool:
        return part.feature_sum is not None and (part.confidence or 0) < self._below

    def _caption(
        self, part: Part, media: Media, cache: ClipCache, ask: Callable[[StillsRequest], str]
    ) -> str:
        stills = stills_of(part.start_seconds, part.end_seconds)
        key = entries.answer_key(media.digest, stills, self._version)
        if not (entry := cache.read(CachedAnswer, key)):
            if not (sentence := first_sentence(ask(stills))):
                raise QuestionRefused(f"{UNUSABLE_ANSWER} was no sentence")
            media.check_unchanged()
            cache.write(key, entry := CachedAnswer(sentence=sentence))
        if not (caption := self._as_caption(entry.sentence)):
            raise QuestionRefused(f"{UNUSABLE_ANSWER} held a name or a blocked word")
        return caption

    def _question(
        self, media: Media, facts: VideoFacts, stills: StillsRequest, job: Job[Any]
    ) -> Question:
        try:
            question = scene_question(self._decoders, media, facts, stills, job.cancelled)
        except BadClip:  # The clip has a caption already, which must not be lost.
            question = None
        if not (question and question.pictures_jpeg):
            raise QuestionRefused("its frames could not be read again")
        return question

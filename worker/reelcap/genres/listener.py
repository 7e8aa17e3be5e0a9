"""A clip's genres: from the transcript that its event gives, or else from its own sound."""

import threading
from functools import partial

import numpy as np

from reelcap.encoders import SENTENCE_NETWORK
from reelcap.errors import BadClip
from reelcap.genres.speech import transcript_of
from reelcap.genres.tagger import GenreTagger
from reelcap.inference import Inference
from reelcap.messages import CaptionEvent, ClipEvent, Genre
from reelcap.settings import PipelineSettings
from reelcap.stages import timed
from reelcap.tagging.cache import Heard
from reelcap.transcripts import Hypotheses, Transcript
from reelcap.video.chunks import Listening
from reelcap.video.decoders import DecoderPool
from reelcap.video.sources import Media


class Listener:
    def __init__(
        self, settings: PipelineSettings, inference: Inference, decoders: DecoderPool
    ) -> None:
        self._is_speech_on, self._inference, self._decoders = settings.speech, inference, decoders
        embed = partial(inference.encode_texts, encoder=SENTENCE_NETWORK)
        self._tagger = GenreTagger(settings.genre_model, embed)

    def must_hear(self, event: ClipEvent) -> bool:
        return self._is_speech_on and not (event.transcript or "").strip()

    def hear(self, media: Media, window: Listening, cancelled: threading.Event) -> Heard:
        windows: list[Hypotheses] = []

        @timed("speech")
        def recognise(sound: np.ndarray) -> None:
            windows.append(self._inference.recognise(sound))

        try:
            with timed("decode"):
                self._decoders.listen(media.file, window, cancelled, recognise)
        except BadClip as error:  # the picture still deserves its caption
            return Heard(has_sound=True, transcript=Transcript(""), failure=error.message)
        return Heard(has_sound=bool(windows), transcript=transcript_of(windows))

    def with_genres(
        self, caption: CaptionEvent, event: ClipEvent, heard: Heard | None
    ) -> CaptionEvent:
        if heard is None and event.transcript is None:
            return caption
        transcript = heard.transcript if heard else Transcript(event.transcript or "")
        with timed("genres"):
            (genres,) = self._tagger.tag([transcript])
        fields = {
            "genres": [Genre(genre=each.genre, score=round(each.score, 4)) for each in genres],
            "genre_model_version": self._tagger.version if genres else None,
            "transcript": (transcript.text or None) if heard else None,
            "warnings": caption.warnings if genres else [*caption.warnings, _why_none(heard)],
        }
        return caption.model_copy(update=fields)


def _why_none(heard: Heard | None) -> str:
    if heard is None:
        return "no genres: the transcript has no words"
    if heard.failure:
        return f"no genres: the sound cannot be read ({heard.failure})"
    return f"no genres: {'no speech was heard' if heard.has_sound else 'there is no sound'}"

"""A clip's genres: from the transcript that its event gives, or else from its own sound."""

import threading
from dataclasses import replace
from functools import partial

import numpy as np

from reelcap.bundles.encoders import SOUND_RATE
from reelcap.bundles.genre_bundle import GenreBundle
from reelcap.cache.entries import CachedSpeech
from reelcap.errors import BadClip
from reelcap.genres.tagger import GenreTagger
from reelcap.inference import Hypotheses, Inference
from reelcap.messages import CaptionEvent, ClipEvent, Genre
from reelcap.metrics import timed
from reelcap.settings import PipelineSettings
from reelcap.sources.opener import Media
from reelcap.speech.segments import grouped, timed_words
from reelcap.speech.transcripts import Transcript, transcript_of
from reelcap.util.jobs import yield_turn
from reelcap.video.decoder_pool import DECODER_ATTEMPTS, DecoderLost, DecoderPool
from reelcap.video.protocol import SoundRequest

_Window = tuple[Hypotheses, float]  # The number is its length in seconds.


class GenreStage:
    def __init__(
        self, settings: PipelineSettings, inference: Inference, decoders: DecoderPool
    ) -> None:
        self._is_speech_on, self._inference, self._decoders = settings.speech, inference, decoders
        bundle = GenreBundle.load(settings.genre_model)
        self._tagger = GenreTagger(bundle, partial(inference.encode_texts, encoder=bundle.encoder))

    def needs_speech(self, event: ClipEvent) -> bool:
        return self._is_speech_on and not (event.transcript or "").strip()

    def transcribe(
        self, media: Media, window: SoundRequest, cancelled: threading.Event
    ) -> CachedSpeech:
        """Goes through the clip's mixes until one has speech."""
        has_sound, mix, mixes = False, 0, 1
        while mix < mixes:
            try:
                windows, mixes = self._recognise(media, replace(window, mix=mix), cancelled)
            except BadClip as error:  # the picture still deserves its caption
                return CachedSpeech(
                    has_sound=True, transcript=Transcript(""), failure=error.message
                )
            if any(heard.best for heard, _ in windows):
                transcript = _timed_transcript(windows, window.start_seconds)
                return CachedSpeech(has_sound=True, transcript=transcript)
            has_sound, mix = has_sound or bool(windows), mix + 1
        return CachedSpeech(has_sound=has_sound, transcript=transcript_of([]))

    def _recognise(
        self,
        media: Media,
        request: SoundRequest,
        cancelled: threading.Event,
        attempts: int = DECODER_ATTEMPTS,
    ) -> tuple[list[_Window], int]:
        """Gives the hypotheses of each window of one mix, and the number of mixes."""
        windows: list[_Window] = []

        def recognise(sound: np.ndarray) -> None:
            yield_turn()
            with timed("speech"):
                heard = self._inference.recognise(sound) if sound.any() else Hypotheses()
            windows.append((heard, len(sound) / SOUND_RATE))

        try:
            with timed("decode"):
                mixes = self._decoders.decode_sound(media.file, request, cancelled, recognise)
        except DecoderLost:
            if attempts == 1:
                raise
            return self._recognise(media, request, cancelled, attempts - 1)
        return windows, mixes

    def with_genres(
        self, caption: CaptionEvent, event: ClipEvent, speech: CachedSpeech | None
    ) -> CaptionEvent:
        if speech is None and event.transcript is None:
            return caption
        transcript = speech.transcript if speech else Transcript(event.transcript or "")
        with timed("genres"):
            (genres,) = self._tagger.tag([transcript])
        problem = None if genres else self._tagger.why_unreadable(transcript.text)
        if speech and not transcript.text:
            problem = _why_no_words(speech)
        fields = {
            "genres": [Genre(genre=each.genre, score=round(each.score, 4)) for each in genres],
            "genre_model_version": self._tagger.version if genres else None,
            "transcript": (transcript.text or None) if speech else None,
            "speech_segments": list(transcript.segments),
            "warnings": caption.warnings
            if genres
            else [*caption.warnings, f"no genres: {problem}"],
        }
        return caption.model_copy(update=fields)


def _timed_transcript(windows: list[_Window], start_seconds: float) -> Transcript:
    """Each window starts where the one before it ends."""
    words = []
    for heard, seconds in windows:
        words += timed_words(heard.best, heard.word_seconds, start_seconds, start_seconds + seconds)
        start_seconds += seconds
    transcript = transcript_of(heard.n_best for heard, _ in windows)
    return replace(transcript, segments=list(grouped(words)))


def _why_no_words(speech: CachedSpeech) -> str:
    if speech.failure:
        return f"the sound cannot be read ({speech.failure})"
    return "no speech was heard" if speech.has_sound else "there is no sound"

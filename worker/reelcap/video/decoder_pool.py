"""A pool of decoder processes, each of which can be killed without harm to the others."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from reelcap.errors import BadClip, Postponed
from reelcap.settings import DecoderSettings
from reelcap.util.jobs import mark_as_long, stop_if, waiting
from reelcap.util.processes import usable_cores
from reelcap.video import protocol
from reelcap.video.cost import Cost
from reelcap.video.decoder import TICK_SECONDS, Decoder, DecoderLost
from reelcap.video.file_view import BytesWanted, Sparse
from reelcap.video.protocol import FrameChunk, OnProgress, Progress, Request, VideoFacts

__all__ = ["DECODER_ATTEMPTS", "DecoderLost", "DecoderPool"]

DECODER_ATTEMPTS = 2  # The first decoder may have been killed by something else.
_SLOW_SECONDS = 2  # a clip that holds a decoder for longer no longer keeps others waiting
_SLOW_DECODERS_PER_CORE = 5  # for videos that are longer than their headers say


class DecoderPool:
    """A long or large video that finds no room waits, or with `may_postpone` raises `Postponed`."""

    def __init__(self, settings: DecoderSettings, may_postpone: bool = False) -> None:
        self._may_postpone = may_postpone
        self.size = settings.decoders or usable_cores()
        self._settings = settings
        self._idle = [Decoder(settings)]  # starts up beside the models
        self._busy_since: dict[Decoder, float] = {}
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    def decode(
        self,
        file: BinaryIO,
        sampling: protocol.Sampling,
        cancelled: threading.Event,
        on_chunk: Callable[[FrameChunk], None],
        on_progress: OnProgress = lambda position_seconds: None,
    ) -> VideoFacts:
        facts = self._ask(file, sampling, cancelled, on_chunk, on_progress)
        assert isinstance(facts, VideoFacts)
        return facts

    def decode_sound(
        self,
        file: BinaryIO,
        window: protocol.SoundRequest,
        cancelled: threading.Event,
        on_sound: Callable[[np.ndarray], None],
    ) -> int:
        """Returns how many mixes the clip has."""
        mixes = self._ask(file, window, cancelled, on_sound)
        assert isinstance(mixes, int)
        return mixes

    def stills(
        self, file: BinaryIO, times: protocol.StillsRequest, cancelled: threading.Event
    ) -> list[np.ndarray]:
        pictures: list[np.ndarray] = []
        self._ask(file, times, cancelled, pictures.append)
        return pictures

    def _ask(
        self,
        file: BinaryIO,
        request: Request,
        cancelled: threading.Event,
        on_part: Callable[[Any], None],
        on_progress: OnProgress = lambda position_seconds: None,
    ) -> VideoFacts | int | None:
        """`on_part` runs one part behind, so a short clip frees its decoder before inference."""
        held: FrameChunk | np.ndarray | None = None
        with self._lease(cancelled, isinstance(file, Sparse)) as decoder:
            decoder.begin(file, request, cancelled)
            while True:
                message = decoder.receive(self._settings.decoder_stall_seconds, cancelled)
                if isinstance(message, Progress):
                    on_progress(message.position_seconds)
                elif isinstance(message, BytesWanted):
                    assert isinstance(file, Sparse)
                    decoder.send(file.fetch(message.span))
                elif isinstance(message, Cost):
                    self._admit(decoder, message, cancelled)
                elif isinstance(message, FrameChunk | np.ndarray):
                    if held is not None:
                        on_part(held)
                    held = message
                else:
                    decoder.is_midway = False
                    break
        if isinstance(message, BadClip):
            raise message
        if held is not None:
            on_part(held)
        return message

    def close(self) -> None:
        """Call once no clip is being decoded."""
        with self._changed:
            while self._idle:
                self._idle.pop().kill()

    @contextmanager
    def _lease(self, cancelled: threading.Event, is_fetching: bool) -> Iterator[Decoder]:
        with self._changed:
            (self._wait_for_fetchers if is_fetching else self._wait_for_turn)(cancelled)
            decoder = self._idle_or_new()
            decoder.is_fetching = is_fetching
            self._busy_since[decoder] = time.monotonic()
        try:
            yield decoder
        finally:
            with self._changed:
                del self._busy_since[decoder]
                if decoder.is_midway or decoder.cost.tier or len(self._idle) >= self.size:
                    decoder.kill()
                else:
                    self._idle.append(decoder)
                self._changed.notify_all()

    def _admit(self, decoder: Decoder, cost: Cost, cancelled: threading.Event) -> None:
        with self._changed:
            while reason := self._why_no_room(decoder, cost):
                if self._may_postpone:
                    decoder.reply(is_admitted=False)
                    raise Postponed(reason, "decoder")
                stop_if(cancelled)
                self._changed.wait(TICK_SECONDS)
            decoder.cost = cost
            decoder.reply(is_admitted=True)
            self._changed.notify_all()
        if cost.tier:
            mark_as_long()

    def _why_no_room(self, decoder: Decoder, cost: Cost) -> str:
        others = [other.cost for other in self._busy_since if other is not decoder]
        return cost.why_no_room(others, self.size, self._settings.decoding_budget_bytes)

    def _wait_for_turn(self, cancelled: threading.Event) -> None:
        self._queue.append(ticket := object())
        try:
            while not (self._queue[0] is ticket and self._has_room(is_fetching=False)):
                stop_if(cancelled)
                self._changed.wait(TICK_SECONDS)
        finally:
            self._queue.remove(ticket)
            self._changed.notify_all()

    def _wait_for_fetchers(self, cancelled: threading.Event) -> None:
        """These have a share of their own, so that a slow host holds up no other decoding."""
        reason = "other windows of large remote files are being decoded"
        postpone_at = time.monotonic() + _SLOW_SECONDS
        while not self._has_room(is_fetching=True):
            stop_if(cancelled)
            if self._may_postpone and time.monotonic() > postpone_at:
                raise Postponed(reason, "decoder")
            with waiting("decoder", reason):
                self._changed.wait(TICK_SECONDS)

    def _has_room(self, is_fetching: bool) -> bool:
        busy = self._busy_since.items()
        starts = [since for d, since in busy if d.is_fetching == is_fetching and not d.cost.tier]
        slow = sum(since < time.monotonic() - _SLOW_SECONDS for since in starts)
        return len(starts) < self.size + min(slow, self.size * _SLOW_DECODERS_PER_CORE)

    def _idle_or_new(self) -> Decoder:
        while self._idle:
            decoder = self._idle.pop()
            if decoder.process.poll() is None:
                return decoder
            decoder.kill()
        return Decoder(self._settings)

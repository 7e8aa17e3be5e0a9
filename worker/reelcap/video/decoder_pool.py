"""A pool of decoder processes, each of which can be killed without harm to the others."""

import math
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import Any, BinaryIO

import numpy as np

from reelcap.errors import BadClip, DeploymentFault, ErrorCode, Postponed
from reelcap.settings import DecoderSettings
from reelcap.util.jobs import mark_as_long, stop_if
from reelcap.util.processes import start_child, usable_cores
from reelcap.video import protocol
from reelcap.video.cost import Cost
from reelcap.video.protocol import FrameChunk, OnProgress, Progress, Request, VideoFacts

DECODER_ATTEMPTS = 2  # The first decoder may have been killed by something else.
_TICK_SECONDS = 0.1
_START_SECONDS = 60
_SLOW_SECONDS = 2  # a clip that holds a decoder for longer no longer keeps others waiting
_SLOW_DECODERS_PER_CORE = 5  # for videos that are longer than their headers say

Answer = FrameChunk | np.ndarray | Cost | Progress | VideoFacts | BadClip | int | None


class DecoderLost(BadClip):
    """The process hung or died, which need not be this clip's doing."""


class _Decoder:
    def __init__(self, settings: DecoderSettings) -> None:
        limits = [settings.decoder_memory_bytes, settings.max_duration_seconds]
        try:
            self._connection, theirs = Pipe()
            with theirs:
                self.process = start_child(
                    "reelcap.video.decoder_process",
                    list(map(str, [theirs.fileno(), *limits])),
                    pass_fds=[theirs.fileno()],
                    stdout=subprocess.DEVNULL,
                )
        except OSError as error:
            raise _out_of_resources(error) from None
        self.is_ready = False
        self.is_midway = False
        self.cost = Cost()  # of its present request

    def begin(self, file: BinaryIO, request: Request, cancelled: threading.Event) -> None:
        self.is_midway, self.cost = True, Cost()
        if not self.is_ready:
            try:
                self.receive(_START_SECONDS, cancelled)
            except DecoderLost as error:
                raise DeploymentFault(f"a decoder cannot start: {error}") from None
            self.is_ready = True
        try:
            self._connection.send(request)
            send_handle(self._connection, file.fileno(), self.process.pid)
        except ConnectionError:
            raise self._crash() from None
        except OSError as error:
            raise _out_of_resources(error) from None

    def receive(self, timeout_seconds: float, cancelled: threading.Event) -> Answer:
        # Counted in ticks, so that time for which this process was frozen blames no clip.
        for _ in range(math.ceil(timeout_seconds / _TICK_SECONDS)):
            stop_if(cancelled)
            if self._connection.poll(_TICK_SECONDS):
                try:
                    message: Answer = self._connection.recv()
                except (EOFError, OSError):
                    raise self._crash() from None
                return message
        message_text = f"the decoder made no progress for {timeout_seconds:g} s"
        raise DecoderLost(ErrorCode.DECODER_TIMEOUT, message_text)

    def reply(self, is_admitted: bool) -> None:
        self.is_midway = is_admitted
        with suppress(OSError):  # If it has died, the next call finds that out.
            self._connection.send(is_admitted)

    def kill(self) -> None:
        with self.process:
            self.process.kill()
        self._connection.close()

    def _crash(self) -> DecoderLost:
        status = self.process.wait()
        cause = f"signal {-status}" if status < 0 else f"exit status {status}"
        return DecoderLost(ErrorCode.DECODER_CRASHED, f"the decoder died with {cause}")


def _out_of_resources(error: OSError) -> DeploymentFault:
    return DeploymentFault(f"a decoder cannot start: {error.strerror}; raise that limit")


class DecoderPool:
    """A long or large video that finds no room waits, or with `may_postpone` raises `Postponed`."""

    def __init__(self, settings: DecoderSettings, may_postpone: bool = False) -> None:
        self._may_postpone = may_postpone
        self.size = settings.decoders or usable_cores()
        self._settings = settings
        self._idle = [_Decoder(settings)]  # starts up beside the models
        self._busy_since: dict[_Decoder, float] = {}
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
        with self._lease(cancelled) as decoder:
            decoder.begin(file, request, cancelled)
            while True:
                message = decoder.receive(self._settings.decoder_stall_seconds, cancelled)
                if isinstance(message, Progress):
                    on_progress(message.position_seconds)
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
    def _lease(self, cancelled: threading.Event) -> Iterator[_Decoder]:
        with self._changed:
            self._wait_for_turn(cancelled)
            decoder = self._idle_or_new()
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

    def _admit(self, decoder: _Decoder, cost: Cost, cancelled: threading.Event) -> None:
        with self._changed:
            while reason := self._why_no_room(decoder, cost):
                if self._may_postpone:
                    decoder.reply(is_admitted=False)
                    raise Postponed(reason, "decoder")
                stop_if(cancelled)
                self._changed.wait(_TICK_SECONDS)
            decoder.cost = cost
            decoder.reply(is_admitted=True)
            self._changed.notify_all()
        if cost.tier:
            mark_as_long()

    def _why_no_room(self, decoder: _Decoder, cost: Cost) -> str:
        others = [other.cost for other in self._busy_since if other is not decoder]
        return cost.why_no_room(others, self.size, self._settings.decoding_budget_bytes)

    def _wait_for_turn(self, cancelled: threading.Event) -> None:
        self._queue.append(ticket := object())
        try:
            while not (self._queue[0] is ticket and self._has_room()):
                stop_if(cancelled)
                self._changed.wait(_TICK_SECONDS)
        finally:
            self._queue.remove(ticket)
            self._changed.notify_all()

    def _has_room(self) -> bool:
        starts = [since for decoder, since in self._busy_since.items() if not decoder.cost.tier]
        slow = sum(since < time.monotonic() - _SLOW_SECONDS for since in starts)
        return len(starts) < self.size + min(slow, self.size * _SLOW_DECODERS_PER_CORE)

    def _idle_or_new(self) -> _Decoder:
        while self._idle:
            decoder = self._idle.pop()
            if decoder.process.poll() is None:
                return decoder
            decoder.kill()
        return _Decoder(self._settings)

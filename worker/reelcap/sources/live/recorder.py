"""Keeps one live source recorded: runs its process, reconnects, and finds its gaps."""

import logging
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path

from reelcap.settings import WatchSettings
from reelcap.sources.live.addresses import STDIN, LiveSource
from reelcap.sources.live.clips import UNFINISHED_SUFFIX, Gap, LiveClip, utc
from reelcap.sources.live.protocol import Cause, Ended, Interrupted, Request, SoundLeftOut
from reelcap.util.logs import about
from reelcap.util.outages import Outage, backoff_seconds
from reelcap.util.processes import start_child

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_FROZEN_SECONDS = 30
_STOPPING_SECONDS = 10
_LONGEST_BACKOFF_SECONDS = 5
_REFUSED_WAIT_SECONDS = 30  # Cameras lock an account after a few wrong logins in quick succession.


class _Process:
    """The address goes to it through a socket, since other users can see a process's arguments."""

    def __init__(self, pipe: int | None) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._child = start_child(
                "reelcap.sources.live.recorder_process",
                [str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *([] if pipe is None else [pipe])],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # Native libraries may print the address.
                start_new_session=True,
            )

    def messages(self, request: Request, stop: threading.Event) -> Iterator[object]:
        """The last message is `Ended`, unless the process has stopped as it was asked to."""
        polls_left, is_stopping = _FROZEN_SECONDS / _POLL_SECONDS, False
        with suppress(EOFError, OSError):
            self._connection.send(request)
            while polls_left > 0:  # Polls are counted, so that a suspended machine is no freeze.
                if stop.is_set() and not is_stopping:
                    self._connection.send(None)
                    polls_left, is_stopping = _STOPPING_SECONDS / _POLL_SECONDS, True
                polls_left -= 1
                if self._connection.poll(_POLL_SECONDS):
                    yield self._connection.recv()
                    polls_left = polls_left if is_stopping else _FROZEN_SECONDS / _POLL_SECONDS
        if polls_left <= 0:
            yield Ended(Cause.HUNG, "the recorder froze")
        elif not is_stopping:
            yield Ended(Cause.HUNG, "the recorder crashed")

    def close(self) -> None:
        with self._connection, self._child, suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)


class Recorder:
    def __init__(
        self,
        source: LiveSource,
        settings: WatchSettings,
        folder: Path,
        turn_at: float | None,
        on_clip: Callable[[LiveClip], None],
        on_gap: Callable[[Gap], None],
    ) -> None:
        self._source, self._settings, self._folder = source, settings, folder
        self._turn_at, self._on_clip, self._on_gap = turn_at, on_clip, on_gap
        self._outage = Outage(f"{source.name}: video is coming again")
        self._started_at = utc(time.time())
        self._recorded_until: datetime | None = None
        self._gap_reason: str | None = None  # This is the first trouble since the last clip.
        self._failures = 0
        self._has_told_of_sound = False

    def run(self, stop: threading.Event) -> str | None:
        """Records until `stop` is set or the source ends. Returns the reason if it gave up."""
        with about(source=self._source.name), ExitStack() as held:
            pipe = self._open_pipe(held)
            running = held.enter_context(ExitStack())
            process = None
            while not stop.is_set():
                process = process or running.enter_context(closing(_Process(pipe)))
                ended = self._record(process, pipe, stop)
                if ended is None or (ended.cause is Cause.FINISHED and self._recorded_until):
                    break
                if self._is_hopeless(ended):
                    log.error("%s: %s; giving up on it", self._source.name, ended.reason)
                    return ended.reason
                if ended.cause is Cause.HUNG:
                    running.close()
                    process = None
                    (self._folder / f"{self._source.name}{UNFINISHED_SUFFIX}").unlink(True)
                self._back_off(ended, stop)
            if self._gap_reason:
                self._report_gap(until=utc(time.time()))
        return None

    def _open_pipe(self, held: ExitStack) -> int | None:
        if not self._source.is_pipe:
            return None
        path = self._source.address
        pipe = os.dup(0) if path == STDIN else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        held.callback(os.close, pipe)
        return pipe

    def _record(self, process: _Process, pipe: int | None, stop: threading.Event) -> Ended | None:
        name = self._source.name
        request = Request(
            name,
            self._source.address if pipe is None else pipe,
            self._folder,
            self._settings.clip_seconds,
            self._turn_at,
            self._recorded_until.timestamp() if self._recorded_until else None,
            self._settings.verify_tls,
        )
        for message in process.messages(request, stop):
            match message:
                case LiveClip():
                    self._take(message)
                case Interrupted(reason):
                    self._gap_reason = self._gap_reason or reason
                    log.warning("%s: %s", name, reason)
                case SoundLeftOut(reason) if not self._has_told_of_sound:
                    self._has_told_of_sound = True
                    log.warning("%s: the sound is left out, since %s", name, reason)
                case Ended():
                    return message
        return None

    def _take(self, clip: LiveClip) -> None:
        self._outage.end()
        if self._recorded_until or self._gap_reason:
            self._report_gap(until=clip.start_time)
        self._recorded_until, self._gap_reason, self._failures = clip.end_time, None, 0
        self._on_clip(clip)

    def _report_gap(self, until: datetime) -> None:
        if until > (since := self._recorded_until or self._started_at):
            reason = self._gap_reason or "the video fell behind the clock"
            self._on_gap(Gap(since, until, self._source.name, reason))

    def _is_hopeless(self, ended: Ended) -> bool:
        """A login that has worked is refused only for now, but one that never did is wrong."""
        is_wrong_login = ended.cause is Cause.REFUSED and not self._recorded_until
        return is_wrong_login or self._source.is_pipe or ended.cause is Cause.FINISHED

    def _back_off(self, ended: Ended, stop: threading.Event) -> None:
        self._gap_reason = self._gap_reason or ended.reason
        self._outage.report(f"{self._source.name}: {ended.reason}; trying again")
        self._failures += 1
        seconds = backoff_seconds(self._failures, _LONGEST_BACKOFF_SECONDS)
        stop.wait(_REFUSED_WAIT_SECONDS if ended.cause is Cause.REFUSED else seconds)

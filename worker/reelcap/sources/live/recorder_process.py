"""A recorder process: reads one live source, and writes its clips.

FFmpeg may block for ever, so it runs on a second thread, and the main one keeps watch.
"""

import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import av
from av.container import InputContainer
from av.stream import Discard, Stream

from reelcap.errors import TryAgain
from reelcap.sources.live.clip_writer import can_store
from reelcap.sources.live.cutter import Cutter
from reelcap.sources.live.inputs import PROBE_SECONDS, explain, open_live
from reelcap.sources.live.protocol import (
    Cause,
    Ended,
    Heartbeat,
    Interrupted,
    Request,
    SoundLeftOut,
)
from reelcap.sources.live.timing import backdated, timed
from reelcap.util.processes import exit_with_parent

_STALL_SECONDS = 10
_LONG_STALL_SECONDS = 30  # This is for connecting, for pipes, and for HLS, which comes in bursts.


class Recording:
    """Serves one request, from the connection to its end."""

    def __init__(self, request: Request, send: Callable[[object], None]) -> None:
        self._request, self._send = request, send
        self._is_pipe = isinstance(request.address, int)
        self._cutter: Cutter | None = None
        self._lock = threading.Lock()  # This guards the cutter.
        self._stall_seconds = _LONG_STALL_SECONDS
        self._read_at: float | None = time.monotonic()  # It is None when no packet is awaited.
        threading.Thread(target=self._run, daemon=True).start()

    def check_stall(self) -> None:
        if self._read_at is None or time.monotonic() < self._read_at + self._stall_seconds:
            return
        self._read_at, reason = None, f"no video came for {self._stall_seconds} s"
        self._finish_clip()
        # A pipe cannot be opened again, so it is waited for.
        self._send(Interrupted(reason) if self._is_pipe else Ended(Cause.HUNG, reason))

    def stop(self) -> None:
        self._lock.acquire()  # It is never released, so that no further clip is begun.
        if self._cutter:
            with suppress(TryAgain):
                self._cutter.finish()

    def _run(self) -> None:
        try:
            with open_live(self._request.address, self._request.verify_tls) as container:
                ended = self._record(container)
        except av.FFmpegError as error:
            ended = explain(error, self._request.address)
        except TryAgain as error:
            ended = Ended(Cause.LOST, str(error))
        except Exception as error:  # Its message or its traceback might quote the URL.
            ended = Ended(Cause.LOST, f"the recorder failed with {type(error).__name__}")
        self._read_at = None
        self._send(ended)

    def _record(self, container: InputContainer) -> Ended:
        is_finite = not self._is_pipe and bool(container.duration)
        if is_finite and self._request.recorded_until:  # Its playlist would be recorded again.
            return Ended(Cause.LOST, "the broadcast is over")
        streams = self._choose_streams(container)
        if not (self._is_pipe or container.format.name == "hls"):
            self._stall_seconds = _STALL_SECONDS
        self._read_at = time.monotonic()
        self._cutter = cutter = Cutter(self._request, streams, self._stall_seconds, self._send)
        try:
            for packet in backdated(timed(container.demux(streams)), PROBE_SECONDS):
                self._read_at = time.monotonic()
                with self._lock:
                    cutter.add(packet)
        except av.FFmpegError as error:
            return Ended(Cause.LOST, f"the stream broke off ({error.strerror})")
        finally:
            self._finish_clip()
        cause = Cause.FINISHED if self._is_pipe or is_finite else Cause.LOST
        return Ended(cause, "the stream ended")

    def _choose_streams(self, container: InputContainer) -> list[Stream]:
        picture, sound = container.streams.best("video"), container.streams.best("audio")
        if picture is None:
            raise TryAgain("the stream has no picture")
        if not can_store(picture):
            raise TryAgain(
                f"the picture's codec is unknown, or no key frame came in {PROBE_SECONDS} s"
            )
        streams = [picture]
        if sound and can_store(sound):
            streams.append(sound)
        elif sound:
            self._send(SoundLeftOut("its codec cannot be stored in Matroska"))
        for stream in container.streams:
            if stream not in streams:  # HLS would download every rendition.
                stream.discard = Discard.all
        return streams

    def _finish_clip(self) -> None:
        with self._lock:
            if self._cutter:
                self._cutter.finish()


def main(connection_fd: int) -> None:
    exit_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold the password.
    parent, sending = Connection(connection_fd), threading.Lock()

    def send(message: object) -> None:
        with sending:
            parent.send(message)

    recording = None
    while True:
        if not parent.poll(1):
            send(Heartbeat())
            if recording:
                recording.check_stall()
        elif request := parent.recv():
            recording = Recording(request, send)
        else:
            break
    if recording:
        recording.stop()


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    finally:  # This process leads its own group, which holds any relay too.
        os.killpg(os.getpid(), signal.SIGKILL)

"""One decoder process, as its parent sees it."""

import math
import subprocess
import threading
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import BinaryIO

import numpy as np

from reelcap.errors import BadClip, DeploymentFault, ErrorCode
from reelcap.settings import DecoderSettings
from reelcap.util.jobs import stop_if
from reelcap.util.processes import start_child
from reelcap.video.cost import Cost
from reelcap.video.file_view import BytesWanted, Sparse
from reelcap.video.protocol import FrameChunk, Progress, Request, VideoFacts

TICK_SECONDS = 0.1
_START_SECONDS = 60

Answer = FrameChunk | np.ndarray | Cost | BytesWanted | Progress | VideoFacts | BadClip | int | None


class DecoderLost(BadClip):
    """The process hung or died, which need not be this clip's doing."""


class Decoder:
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
        self.is_fetching = False  # Its file is sparse, so it may wait for the network.

    def begin(self, file: BinaryIO, request: Request, cancelled: threading.Event) -> None:
        self.is_midway, self.cost = True, Cost()
        if not self.is_ready:
            try:
                self.receive(_START_SECONDS, cancelled)
            except DecoderLost as error:
                raise DeploymentFault(f"a decoder cannot start: {error}") from None
            self.is_ready = True
        try:
            self._connection.send((request, isinstance(file, Sparse)))
            send_handle(self._connection, file.fileno(), self.process.pid)
        except ConnectionError:
            raise self._crash() from None
        except OSError as error:
            raise _out_of_resources(error) from None

    def receive(self, timeout_seconds: float, cancelled: threading.Event) -> Answer:
        # Counted in ticks, so that time for which this process was frozen blames no clip.
        for _ in range(math.ceil(timeout_seconds / TICK_SECONDS)):
            stop_if(cancelled)
            if self._connection.poll(TICK_SECONDS):
                try:
                    message: Answer = self._connection.recv()
                except (EOFError, OSError):
                    raise self._crash() from None
                return message
        message_text = f"the decoder made no progress for {timeout_seconds:g} s"
        raise DecoderLost(ErrorCode.DECODER_TIMEOUT, message_text)

    def reply(self, is_admitted: bool) -> None:
        self.is_midway = is_admitted
        self.send(is_admitted)

    def send(self, answer: object) -> None:
        with suppress(OSError):  # If it has died, the next call finds that out.
            self._connection.send(answer)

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

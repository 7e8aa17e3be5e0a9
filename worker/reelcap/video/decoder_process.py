"""A decoder: takes an open file and a `Sampling`, and sends back chunks, then facts."""

import resource
import sys
import time
from contextlib import closing
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import BinaryIO

import av

from reelcap.errors import BadClip, ErrorCode
from reelcap.processes import exit_with_parent
from reelcap.video.chunks import Progress, Sampling
from reelcap.video.sampling import Sampler
from reelcap.video.shots import chunks

_PROGRESS_SECONDS = 0.5


def decode(file: BinaryIO, sampling: Sampling, max_seconds: float, parent: Connection) -> None:
    reported_at = time.monotonic()

    def report(position_seconds: float) -> None:
        nonlocal reported_at
        if time.monotonic() > reported_at + _PROGRESS_SECONDS:
            parent.send(Progress(position_seconds))
            reported_at = time.monotonic()

    with closing(Sampler(file, sampling, max_seconds, report)) as sampler:
        for chunk in chunks(sampler, sampling.every_sample):
            parent.send(chunk)
        parent.send(sampler.facts())


def main(connection_fd: int, memory_bytes: int, max_seconds: float) -> None:
    exit_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    parent = Connection(connection_fd)
    parent.send(Progress(0))  # ready
    while True:
        sampling = parent.recv()
        with open(recv_handle(parent), "rb", buffering=0) as file:
            try:
                decode(file, sampling, max_seconds, parent)
            except BadClip as error:
                parent.send(error)
            except MemoryError:
                message = f"decoding needs more than decoder_memory_bytes ({memory_bytes})"
                parent.send(BadClip(ErrorCode.LIMIT_EXCEEDED, message))
            except av.FFmpegError as error:
                parent.send(BadClip(ErrorCode.NO_FRAMES, f"cannot decode: {error.strerror}"))


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
    except (EOFError, ConnectionError):
        sys.exit(0)  # the parent is gone

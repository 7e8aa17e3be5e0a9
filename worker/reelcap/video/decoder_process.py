"""A decoder: takes a request and an open file, and sends back what was asked for."""

import gc
import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import BinaryIO, cast

import av

from reelcap.errors import BadClip, ErrorCode
from reelcap.util.processes import exit_with_parent
from reelcap.video.cost import Cost
from reelcap.video.file_view import BytesWanted, FileView
from reelcap.video.protocol import (
    OnProgress,
    Progress,
    Request,
    Sampling,
    SoundRequest,
    StillsRequest,
)
from reelcap.video.sampling import Sampler, too_long
from reelcap.video.shots import chunks
from reelcap.video.sound import count_mixes, sound_windows
from reelcap.video.stills import stills

_PROGRESS_SECONDS = 0.5
_LONG_VIDEO_NICENESS = 10


def answers(
    file: BinaryIO, request: Request, max_seconds: float, on_packet: OnProgress
) -> Iterator[object]:
    open_sampler = partial(Sampler, file, max_seconds=max_seconds, on_packet=on_packet)
    match request:
        case Sampling():
            with closing(open_sampler(request)) as sampler:
                yield sampler.cost()
                yield from chunks(sampler, request.every_sample)
                yield sampler.facts()
        case SoundRequest(start_seconds, end_seconds, mix):

            def within_limit(position_seconds: float) -> None:  # sound can outlast the picture
                if position_seconds > start_seconds + max_seconds + 1:
                    raise too_long(max_seconds)
                on_packet(position_seconds)

            yield from sound_windows(file, start_seconds, end_seconds, within_limit, mix)
            yield count_mixes(file)
        case StillsRequest():
            yield from stills(open_sampler, request)
            yield None


def _is_admitted(cost: Cost, parent: Connection) -> bool:
    is_admitted: bool = parent.recv()
    if is_admitted and cost.tier:
        os.nice(_LONG_VIDEO_NICENESS)  # It cannot be undone, so the pool ends this process after.
    return is_admitted


def _fetch(parent: Connection, wanted: range) -> range:
    parent.send(BytesWanted(wanted))
    present: range = parent.recv()
    return present


def _reporter(parent: Connection) -> OnProgress:
    reported_at = time.monotonic()

    def report(position_seconds: float) -> None:
        nonlocal reported_at
        if time.monotonic() > reported_at + _PROGRESS_SECONDS:
            parent.send(Progress(position_seconds))
            reported_at = time.monotonic()

    return report


def main(connection_fd: int, memory_bytes: int, max_seconds: float) -> None:
    exit_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    parent = Connection(connection_fd)
    gc.freeze()  # This makes the collection after each clip quick.
    parent.send(Progress(0))  # ready
    while True:
        request, is_sparse = parent.recv()
        view = FileView(recv_handle(parent), partial(_fetch, parent) if is_sparse else None)
        with cast(BinaryIO, view) as file:
            try:
                for answer in answers(file, request, max_seconds, _reporter(parent)):
                    parent.send(answer)
                    if isinstance(answer, Cost) and not _is_admitted(answer, parent):
                        break
            except BadClip as error:
                parent.send(error)
            except MemoryError:
                message = f"decoding needs more than decoder_memory_bytes ({memory_bytes})"
                parent.send(BadClip(ErrorCode.LIMIT_EXCEEDED, message))
            except av.FFmpegError as error:
                parent.send(BadClip(ErrorCode.NO_FRAMES, f"cannot decode: {error.strerror}"))
        gc.collect()  # PyAV's objects refer to each other, and hold the codec's frames.


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
    except (EOFError, ConnectionError):
        sys.exit(0)  # the parent is gone

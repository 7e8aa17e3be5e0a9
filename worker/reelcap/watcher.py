"""The library's form of `reelcap watch`: live sources, captioned in this process."""

import math
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from queue import Empty, Full, Queue
from typing import Any

from reelcap.captioner import Captioner
from reelcap.messages import ClipEvent, Result
from reelcap.settings import CaptionerSettings, WatcherSettings
from reelcap.sources.live.addresses import LiveSource, parse_sources
from reelcap.sources.live.backlog import Backlog, TakenClip
from reelcap.sources.live.clips import Gap
from reelcap.sources.live.folders import RunFolder
from reelcap.sources.live.recorders import Recorders
from reelcap.util.jobs import Job

_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 20

Address = str | os.PathLike[str]


def watch(
    sources: Address | Iterable[Address],
    *,
    stop: threading.Event | None = None,
    on_gap: Callable[[Gap], object] | None = None,
    include_embedding: bool = False,
    **settings: Any,
) -> Generator[Result, None, None]:
    """Yields a result for each clip of some live sources, each `ADDRESS` or `NAME=ADDRESS`.

    It ends when all the sources have, or when it is closed. Setting `stop` ends it too, once the
    clips in hand are captioned. Each gap is logged, and given to `on_gap` on another thread.
    Other keywords are the settings of `reelcap watch`.
    """
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    parsed, loaded = parse_sources(map(os.fsdecode, given)), WatcherSettings.load(**settings)

    def report(gap: Gap) -> None:
        gap.log()
        if on_gap:
            on_gap(gap)

    return _watch(parsed, loaded, stop or threading.Event(), report, include_embedding)


def _watch(
    sources: Sequence[LiveSource],
    settings: WatcherSettings,
    stop: threading.Event,
    on_gap: Callable[[Gap], None],
    include_embedding: bool,
) -> Generator[Result, None, None]:
    # A reader that falls behind holds up the captioning, so what piles up is the bounded backlog.
    results = Queue[Result](len(sources))
    with ExitStack() as held:
        folder = held.enter_context(closing(RunFolder(Path(tempfile.gettempdir()), False))).path
        captioning = {name: getattr(settings, name) for name in CaptionerSettings.model_fields}
        captioner = held.enter_context(Captioner(**captioning))
        backlog = Backlog(folder, settings.backlog_bytes, on_gap)
        held.callback(backlog.withdraw_waiting)
        recorders = Recorders(sources, settings, folder, backlog, on_gap)
        held.callback(recorders.close)
        caption = partial(_caption_source, captioner, backlog, results, include_embedding)
        jobs = [Job(partial(caption, source)) for source in sources]
        for job in jobs:
            held.callback(job.cancel)

        drained_by = math.inf
        while _is_any_running(jobs) or not results.empty():
            if stop.is_set():
                recorders.stop()
                drained_by = min(drained_by, time.monotonic() + _DRAIN_SECONDS)
            if time.monotonic() > drained_by:
                backlog.drop_waiting(
                    f"dropped, as it still waited {_DRAIN_SECONDS} s after the stop"
                )
            try:
                result = results.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            yield result
        recorders.check()


def _caption_source(
    captioner: Captioner,
    backlog: Backlog,
    results: Queue[Result],
    include_embedding: bool,
    source: LiveSource,
    job: Job[None],
) -> None:
    """Each source has its own line of results, so that a slow clip holds up no other source."""
    in_hand = deque[TakenClip]()

    def events() -> Iterator[ClipEvent]:
        for taken in backlog.take(source.name):
            in_hand.append(taken)
            fields = taken.clip.event_fields(taken.gap_seconds)
            yield ClipEvent(uri=str(taken.path), include_embedding=include_embedding, **fields)

    for result in captioner.caption_many(events()):
        backlog.remove(in_hand.popleft())
        while not job.cancelled.is_set():
            with suppress(Full):
                # The clip's file is gone, so the result names its source.
                results.put(result.model_copy(update={"uri": source.shown}), timeout=_POLL_SECONDS)
                break


def _is_any_running(jobs: Sequence[Job[None]]) -> bool:
    """Raises what any of the jobs has raised."""
    finished = [job.outcome.result() for job in jobs if job.outcome.done()]
    return len(finished) < len(jobs)

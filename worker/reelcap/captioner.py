"""The library: the pipeline with its networks in this process."""

import concurrent.futures
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Self

import numpy as np

from reelcap.bundle import Bundle
from reelcap.errors import BadClip, UsageError
from reelcap.inference.local import LocalInference
from reelcap.inputs import events_for
from reelcap.jobs import Job
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Result
from reelcap.pipeline import Pipeline
from reelcap.settings import CaptionerSettings
from reelcap.tagging.stores import MemoryStore

Clip = str | os.PathLike[str] | ClipEvent

_MAX_WAITING_RESULTS = 256  # behind one slow clip
_PROGRESS_SECONDS = 0.5


class Captioner:
    """Captions clips with no server. Safe to share between threads.

    Keywords are the settings of `reelcap caption`, such as `gender_neutral=True`; REELCAP_*
    variables give the rest. Use it in a `with` block to end its decoders promptly.
    """

    def __init__(self, **settings: Any) -> None:
        checked = CaptionerSettings.load(**settings)
        bundle = Bundle.load(checked.model)
        self._inference = LocalInference(bundle, checked)
        self._pipeline = Pipeline(checked, bundle, self._inference, MemoryStore())
        self._finalizer = weakref.finalize(self, self._pipeline.close)

    def caption(self, clip: Clip) -> CaptionEvent:
        """Takes a path, a URL or a `ClipEvent`. Raises `BadClip` if it cannot be captioned."""
        (result,) = self.caption_many([clip])
        if isinstance(result, ClipFailure):
            message = f"{result.uri}: {result.error.message}"
            raise BadClip(result.error.code, message, result.attempts)
        return result

    def caption_many(
        self, clips: Iterable[Clip], on_progress: Callable[[float], object] | None = None
    ) -> Iterator[Result]:
        """Yields a result for each clip, in order, working on several at once.

        While a clip takes long, `on_progress` is told how many of its seconds have been read.
        """
        if isinstance(clips, str):
            raise UsageError("caption_many takes a list of clips; for one, use caption")
        waiting, jobs = iter(clips), deque[Job[Result]]()
        try:
            while running := self._top_up(jobs, waiting) or jobs:
                if jobs[0].outcome.done():
                    yield jobs.popleft().outcome.result()
                    continue
                outcomes = [job.outcome for job in running]
                concurrent.futures.wait(outcomes, _PROGRESS_SECONDS, "FIRST_COMPLETED")
                if on_progress:
                    on_progress(jobs[0].position_seconds)
        finally:
            for job in jobs:
                job.cancel()

    def embed_text(self, text: str | Iterable[str]) -> np.ndarray:
        """A unit vector, to match embeddings by dot product. For a list, a row each."""
        if isinstance(text, str):
            return self._inference.encode_texts([text]).ravel()
        return self._inference.encode_texts(list(text))

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _top_up(self, jobs: deque[Job[Result]], waiting: Iterator[Clip]) -> list[Job[Result]]:
        """Starts as many clips as is useful, and returns those that are running."""
        if not self._finalizer.alive:
            raise UsageError("this Captioner is closed")
        running = [job for job in jobs if not job.outcome.done()]
        room = min(self._pipeline.useful_jobs - len(running), _MAX_WAITING_RESULTS - len(jobs))
        for clip in islice(waiting, max(0, room)):
            (event,) = (
                [clip] if isinstance(clip, ClipEvent) else events_for([{"uri": os.fspath(clip)}])
            )
            running.append(self._pipeline.submit(event))
            jobs.append(running[-1])
        return running

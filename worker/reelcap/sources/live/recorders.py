"""Records several live sources at once into one backlog, each on a thread of its own."""

import concurrent.futures
import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from reelcap.errors import ReelcapError
from reelcap.settings import WatchSettings
from reelcap.sources.live.addresses import LiveSource
from reelcap.sources.live.backlog import Backlog
from reelcap.sources.live.clips import Gap
from reelcap.sources.live.recorder import Recorder
from reelcap.util.display import printable
from reelcap.util.jobs import Job

log = logging.getLogger(__name__)


class Recorders:
    """Starts at once, and closes the backlog when the last source has ended."""

    def __init__(
        self,
        sources: Sequence[LiveSource],
        settings: WatchSettings,
        folder: Path,
        backlog: Backlog,
        on_gap: Callable[[Gap], None],
    ) -> None:
        self._stop = threading.Event()
        self._jobs: dict[str, Job[str | None]] = {}
        now = time.time()
        for index, source in enumerate(sources):
            log.info("%s: watching %s", source.name, printable(source.shown))
            # The sources take turns to end a clip, so that no clip queues behind all the others.
            turn_at = now + settings.clip_seconds * index / len(sources) if sources[1:] else None
            recorder = Recorder(source, settings, folder, turn_at, backlog.add, on_gap)
            self._jobs[source.name] = Job(partial(self._run, recorder))
        self._all = Job(partial(self._close_at_end, backlog))

    def stop(self) -> None:
        """Asks each recorder to finish the clip in hand, and does not wait."""
        self._stop.set()

    def close(self) -> None:
        self.stop()
        self._all.outcome.result()

    def check(self) -> None:
        """Raises what a recorder raised, or an error if a source was given up and none is left."""
        problems = [
            f"{name} ({problem})"
            for name, job in self._jobs.items()
            if job.outcome.done() and (problem := job.outcome.result())
        ]
        if problems and not self._stop.is_set():
            raise ReelcapError(f"could not watch {', '.join(problems)}")

    def _run(self, recorder: Recorder, _: object) -> str | None:
        try:
            return recorder.run(self._stop)
        except BaseException:
            self.stop()  # The others end too, so that `check` is reached.
            raise

    def _close_at_end(self, backlog: Backlog, _: object) -> None:
        concurrent.futures.wait([job.outcome for job in self._jobs.values()])
        backlog.close()

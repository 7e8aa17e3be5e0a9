"""The library: the pipeline with its networks in this process."""

import ctypes
import io
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cache.stores import MemoryStore
from reelcap.errors import BadClip, UsageError
from reelcap.inference.local import LocalInference
from reelcap.inference.teachers import check_at_start
from reelcap.inference.teachers.opening import open_teacher
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Result
from reelcap.pipeline.pipeline import Pipeline
from reelcap.pipeline.scheduler import run_in_order
from reelcap.pipeline.search.collection import Results
from reelcap.pipeline.search.ranking import Hit, search
from reelcap.settings import CaptionerSettings
from reelcap.sources.clip_ids import events_for
from reelcap.sources.opener import Readable
from reelcap.util.jobs import Job
from reelcap.util.lazy import Lazy

Clip = str | os.PathLike[str] | ClipEvent | bytes | bytearray | memoryview | Readable

_ONE_CLIP = (str, os.PathLike, ClipEvent, bytes, bytearray, memoryview, Readable)
_NAMELESS_URI = "clip"


class _Engine:
    """Holds the threads and the decoders of a `Captioner`, which serve only their own process."""

    def __init__(self, settings: CaptionerSettings, bundle: Bundle) -> None:
        if teacher := open_teacher(settings, settings.device):
            check_at_start(teacher)
        self.inference = LocalInference(bundle, settings)
        self.pipeline = Pipeline(settings, bundle, self.inference, MemoryStore(), teacher=teacher)
        _ENGINES.add(self)


def _leak_inherited_engines() -> None:
    """A runtime's destructor would wait for ever for its threads, which a forked child lacks."""
    for engine in _ENGINES:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))


_ENGINES = weakref.WeakSet[_Engine]()
os.register_at_fork(after_in_child=_leak_inherited_engines)


def _close(engines: dict[int, Lazy[_Engine]]) -> None:
    if (own := engines.get(os.getpid())) and own.loaded:
        own.loaded.pipeline.close()


class Captioner:
    """Captions clips with no server. Safe to share between threads, and to use after a fork.

    Keywords are the settings of `reelcap caption`, such as `gender_neutral=True`; REELCAP_*
    variables give the rest. Use it in a `with` block to end its decoders promptly.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = CaptionerSettings.load(**settings)
        self._bundle = Bundle.load(self._settings.model)
        self._text_tower = self._bundle.convnet.require_text_tower()
        self._engines: dict[int, Lazy[_Engine]] = {}  # The keys are process ids.
        self._finalizer = weakref.finalize(self, _close, self._engines)
        self._engine()

    def caption(self, clip: Clip) -> CaptionEvent:
        """Takes a path, a URL, a `ClipEvent`, a video's bytes or a file that is open to read them.

        Raises `BadClip` if it cannot be captioned.
        """
        (result,) = self.caption_many([clip])
        if isinstance(result, ClipFailure):
            message = f"{result.uri}: {result.error.message}"
            raise BadClip(result.error.code, message, result.attempts)
        return result

    def caption_many(
        self, clips: Iterable[Clip], on_progress: Callable[[float], object] | None = None
    ) -> Iterator[Result]:
        """Yields a result for each clip, in order, working on several at once.

        `clips` is read on another thread, so that no result waits for a later clip to arrive.
        While a clip takes long, `on_progress` is told how many of its seconds have been read.
        """
        if isinstance(clips, _ONE_CLIP):
            raise UsageError("caption_many takes a list of clips; for one, use caption")
        pid, max_running = os.getpid(), self._engine().pipeline.max_running
        with closing(run_in_order(map(self._submit, clips), max_running, on_progress)) as results:
            for result in results:
                yield result
                if os.getpid() != pid:
                    raise UsageError("these results belong to the process that forked this one")

    def embed_text(self, text: str | Iterable[str]) -> np.ndarray:
        """A unit vector, to match embeddings by dot product. For a list, a row each."""
        texts = [text] if isinstance(text, str) else list(text)
        self._text_tower.check_readable("text", texts)
        vectors = self._engine().inference.encode_texts(texts, self._text_tower)
        return vectors.ravel() if isinstance(text, str) else vectors

    def search(
        self,
        results: Results | Iterable[Results],
        text: str,
        top: int = 10,
        only_fits: bool = True,
    ) -> list[Hit]:
        """Finds where a text is seen or said, best first. The list is empty if nothing fits.

        It takes files of results, folders of them, and what `caption` and `caption_many` give.
        """
        sources = [results] if isinstance(results, str | os.PathLike | Result) else results
        hits = search(text, sources, top, self._engine().inference.encode_texts)
        return [hit for hit in hits if hit.fits or not only_fits]

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Captioner cannot be sent to another process; make one there")

    def _engine(self) -> _Engine:
        """Threads do not survive a fork, so a child loads the networks for itself."""
        load = partial(_Engine, self._settings, self._bundle)
        return self._engines.setdefault(os.getpid(), Lazy(load)).get()

    def _submit(self, clip: Clip) -> Job[Result]:
        if not self._finalizer.alive:
            raise UsageError("this Captioner is closed")
        return self._engine().pipeline.submit(*_event_and_stream(clip))


def _event_and_stream(clip: Clip) -> tuple[ClipEvent, Readable | None]:
    match clip:
        case ClipEvent():
            return clip, None
        case str() | os.PathLike():
            return _event(os.fsdecode(clip)), None
        case bytes() | bytearray() | memoryview():
            return _event(_NAMELESS_URI), io.BytesIO(clip)
        case Readable():
            name = getattr(clip, "name", None)
            return _event(name if name and isinstance(name, str) else _NAMELESS_URI), clip
    kinds = "a path, a URL, a ClipEvent, a video's bytes or an open file"
    raise UsageError(f"a clip is {kinds}, and not of the type {type(clip).__name__}")


def _event(uri: str) -> ClipEvent:
    (event,) = events_for([{"uri": uri}])
    return event

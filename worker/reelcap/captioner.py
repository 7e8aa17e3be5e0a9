"""The library: the pipeline with its networks in this process."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cache.stores import MemoryStore
from reelcap.errors import BadClip, UsageError
from reelcap.inference.local import LocalInference
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Result
from reelcap.pipeline.pipeline import Pipeline
from reelcap.pipeline.scheduler import run_in_order
from reelcap.settings import CaptionerSettings
from reelcap.sources.clip_ids import events_for
from reelcap.util.jobs import Job

Clip = str | os.PathLike[str] | ClipEvent


class Captioner:
    """Captions clips with no server. Safe to share between threads.

    Keywords are the settings of `reelcap caption`, such as `gender_neutral=True`; REELCAP_*
    variables give the rest. Use it in a `with` block to end its decoders promptly.
    """

    def __init__(self, **settings: Any) -> None:
        checked = CaptionerSettings.load(**settings)
        bundle = Bundle.load(checked.model)
        self._text_tower = bundle.convnet.require_text_tower()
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
        yield from run_in_order(map(self._submit, clips), self._pipeline.max_running, on_progress)

    def embed_text(self, text: str | Iterable[str]) -> np.ndarray:
        """A unit vector, to match embeddings by dot product. For a list, a row each."""
        texts = [text] if isinstance(text, str) else list(text)
        self._text_tower.check_readable("text", texts)
        vectors = self._inference.encode_texts(texts, self._text_tower)
        return vectors.ravel() if isinstance(text, str) else vectors

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(self, clip: Clip) -> Job[Result]:
        if not self._finalizer.alive:
            raise UsageError("this Captioner is closed")
        (event,) = [clip] if isinstance(clip, ClipEvent) else events_for([{"uri": os.fspath(clip)}])
        return self._pipeline.submit(event)

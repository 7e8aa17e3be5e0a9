"""A plain folder of videos, seen as the pipeline sees it: shots, scenes and their features."""

import hashlib
import logging
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cache.entries import CachedFeatures, features_key
from reelcap.captioning.features import SceneFeatures
from reelcap.errors import BadClip, TryAgain, UsageError
from reelcap.inference.local import LocalEncoders
from reelcap.inference.teachers import Question
from reelcap.pipeline.features import FeatureExtractor, detail_for
from reelcap.pipeline.scenes import find_scenes
from reelcap.pipeline.scheduler import run_in_order
from reelcap.pipeline.teacher_questions import scene_question, stills_of
from reelcap.settings import TrainSettings
from reelcap.sources.folders import video_files
from reelcap.sources.opener import Media, SourceOpener
from reelcap.training.teaching.labels import Span
from reelcap.util.atomic_files import write_atomically
from reelcap.util.display import printable
from reelcap.util.jobs import Job
from reelcap.util.progress import progress_bar
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import Sampling, VideoFacts

log = logging.getLogger(__name__)

_MAX_SCENE_SECONDS = 10  # The teacher sees a few frames, which cannot stand for more.
_LEAST_SECONDS = 0.01  # Labels give times to this precision.


@dataclass(frozen=True)
class Video:
    name: str
    encoded: list[CachedFeatures]  # by each encoder

    @property
    def bounds_seconds(self) -> list[float]:
        first = self.encoded[0]
        return [0.0, *(shot.start_seconds for shot in first.shots[1:]), first.facts.end_seconds]

    def scenes(self, means: list[np.ndarray]) -> Iterator[tuple[Span, SceneFeatures]]:
        shots, features = self.encoded[0].shots, [each.features for each in self.encoded]
        for scene in find_scenes(shots, self.bounds_seconds, features, means, _MAX_SCENE_SECONDS):
            start, end = round(scene.start_seconds, 2), round(scene.end_seconds, 2)
            if not scene.is_blank:
                span = Span(self.name, start, max(end, start + _LEAST_SECONDS))
                yield span, _kept(scene.features, scene.features.weights > 0)

    def stretches(self, spans: Iterable[Span]) -> Iterator[tuple[Span, SceneFeatures]]:
        """Weighs the shots by their time within each span, and skips spans with nothing to see."""
        bounds, features = np.array(self.bounds_seconds), [e.features for e in self.encoded]
        is_seen = features[0].any(1)
        for span in spans:
            seconds = np.diff(bounds.clip(span.start_seconds, span.end_seconds)) * is_seen
            if seconds.any():
                whole = SceneFeatures(features, bounds[:-1], seconds.astype(np.float32))
                yield span, _kept(whole, seconds > 0)


def _kept(scene: SceneFeatures, shots: np.ndarray) -> SceneFeatures:
    """Copies the rows, so that a scene does not keep its whole video in memory."""
    rows = [features[shots] for features in scene.by_encoder]
    return SceneFeatures(rows, scene.times_seconds[shots], scene.weights[shots])


class Footage:
    """Features are kept on disk, so a second pass over the videos runs no network."""

    def __init__(self, folder: Path, base: Bundle, settings: TrainSettings) -> None:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder")
        self.paths = {_name(path, folder): path for path in video_files(folder)}
        if not self.paths:
            raise UsageError(f"{folder} holds no videos")
        self.unread: set[str] = set()
        self._facts: dict[str, VideoFacts] = {}
        self._base, self._cache = base, settings.cache_dir / "training"
        self._networks = LocalEncoders(settings.device, settings)
        self._decoders = DecoderPool(settings)
        self._extractor = FeatureExtractor(
            self._decoders, self._networks.encode_frames, base.convnet
        )
        self._sampling = Sampling(
            base.convnet.side,
            max_shot_seconds=_MAX_SCENE_SECONDS,
            detail=detail_for(base.encoders({})),
            device=settings.decoder_device,
        )

    def videos(self, names: Collection[str]) -> Iterator[Video]:
        """A video that cannot be read is reported once, and left out."""
        wanted = sorted(set(names) - self.unread)
        jobs = (Job(partial(self._video, name)) for name in wanted)
        read = run_in_order(jobs, 2 * self._decoders.size)
        return filter(None, progress_bar("Reading videos", len(wanted), read))

    def features_of(self, spans: Collection[Span]) -> dict[Span, SceneFeatures]:
        """Leaves out the spans of missing videos, and those with nothing to see."""
        by_video = defaultdict(list)
        for span in sorted(spans):
            by_video[span.video].append(span)
        videos = self.videos(by_video.keys() & self.paths.keys())
        return dict(pair for video in videos for pair in video.stretches(by_video[video.name]))

    def question(self, span: Span, cancelled: threading.Event) -> Question | None:
        """Takes a span of a video that has been read. Gives None if it can be read no longer."""
        facts = self._facts[span.video]
        stills = stills_of(span.start_seconds, min(span.end_seconds, facts.end_seconds))
        try:
            with self._open(span.video, cancelled) as media:
                question = scene_question(self._decoders, media, facts, stills, cancelled)
        except (BadClip, TryAgain) as error:
            log.warning("cannot read the frames of %s again: %s", span.video, error)
            return None
        return question if question.pictures_jpeg else None

    def close(self) -> None:
        self._decoders.close()

    def _open(self, name: str, cancelled: threading.Event) -> AbstractContextManager[Media]:
        return SourceOpener().open(str(self.paths[name].absolute()), cancelled)

    def _video(self, name: str, job: Job[Any]) -> Video | None:
        convnet, encoders = self._base.convnet, self._base.encoders({})
        precisions = [{e: self._networks.precision(e) for e in (convnet, own)} for own in encoders]
        try:
            with self._open(name, job.cancelled) as media:
                keys = (features_key(media.digest, self._sampling, each) for each in precisions)
                files = [self._cache / f"{_digest(key)}.shots" for key in keys]
                stored = (CachedFeatures.decode(f.read_bytes()) for f in files if f.exists())
                if len(encoded := list(filter(None, stored))) < len(files):
                    encoded = [
                        *self._extractor.by_shot(media, self._sampling, encoders, job).values()
                    ]
                    media.check_unchanged()
                    write_atomically({f: e.encode() for f, e in zip(files, encoded, strict=True)})
        except (BadClip, TryAgain) as error:
            log.error("left out %s: %s", name, error)
            self.unread.add(name)
            return None
        self._facts[name] = encoded[0].facts
        return Video(name, encoded)


def _name(path: Path, folder: Path) -> str:
    """The name must come back unchanged from a cell of a table."""
    return printable(path.relative_to(folder).as_posix()).strip()


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()

"""The slow inputs of training, kept on disk so that a second run starts at once."""

import hashlib
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from reelcap.arrays import unit, weighted_feature_sum
from reelcap.encoders import TEXT_TOWER, Encoder
from reelcap.errors import BadClip, TryAgain, UsageError
from reelcap.inference.local import load_pretrained, load_text_encoder
from reelcap.progress import progress_bar
from reelcap.settings import TrainSettings
from reelcap.video.chunks import FrameChunk, Sampling
from reelcap.video.decoders import DecoderPool
from reelcap.video.sources import Sources
from reelcap.whole_files import write_whole
from reelcap.words import split_words

log = logging.getLogger(__name__)

_VIDEOS_PER_TEXT_BATCH = 64


@dataclass(frozen=True)
class FrameFeatures:
    features: np.ndarray  # (frames, feature)
    weights: np.ndarray  # (frames,)


def clip_features(
    clips: Mapping[str, Path], encoder: Encoder, settings: TrainSettings
) -> dict[str, FrameFeatures]:
    """By the decoders and network that serve. A bad clip is reported and left out."""
    network = load_pretrained(encoder, settings.device, settings)
    sources, stop = Sources(), threading.Event()

    def extract(path: Path) -> FrameFeatures | None:
        features, weights = [], []

        def encode(chunk: FrameChunk) -> None:
            chunk = chunk.shown_to(encoder)
            features.append(network(chunk.frames_rgb))
            weights.append(chunk.weights)

        try:
            with sources.open(str(path.absolute()), stop) as media:
                entry = _entry(settings, encoder.version, network.precision, media.digest)
                if not entry.exists():
                    decoders.decode(media.file, Sampling(), stop, encode)
        except (BadClip, TryAgain) as error:
            log.error("left out %s: %s", path, error)
            return None
        if features:  # only now is it known that the file did not change meanwhile
            _save(entry, features=np.concatenate(features), weights=np.concatenate(weights))
        return FrameFeatures(**_load(entry))

    with (
        closing(DecoderPool(settings)) as decoders,
        ThreadPoolExecutor(2 * decoders.size) as threads,
    ):
        try:
            results = progress_bar(
                "Watching clips", len(clips), threads.map(extract, clips.values())
            )
            return {name: found for name, found in zip(clips, results, strict=True) if found}
        finally:
            stop.set()
            threads.shutdown(cancel_futures=True)


def pool(clips: Iterable[FrameFeatures]) -> np.ndarray:
    """-> (clips, feature), unit length."""
    return unit(np.stack([weighted_feature_sum(clip.features, clip.weights) for clip in clips]))


class TextVectors:
    """Loads the text tower only for what is not on disk."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self._encoder = cache(partial(load_text_encoder, TEXT_TOWER, settings.device, settings))

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """-> (texts, feature)."""
        entry = _entry(self._settings, TEXT_TOWER.version, *texts)
        if not entry.exists():
            _save(entry, vectors=self._encoder()(texts))
        return _load(entry)["vectors"]

    def of_videos(self, captions: Mapping[str, list[str]]) -> np.ndarray:
        """-> (videos, feature): the mean vector of each video's captions."""
        videos = [[" ".join(split_words(text)) for text in texts] for texts in captions.values()]
        entries = [_entry(self._settings, TEXT_TOWER.version, "mean", *said) for said in videos]
        missing = {
            entry: said for entry, said in zip(entries, videos, strict=True) if not entry.exists()
        }
        waiting = iter(progress_bar("Reading captions", len(missing), missing.items()))
        while batch := dict(islice(waiting, _VIDEOS_PER_TEXT_BATCH)):
            distinct = sorted({sentence for said in batch.values() for sentence in said})
            vectors = dict(zip(distinct, self._encoder()(distinct), strict=True))
            for entry, said in batch.items():
                _save(entry, vector=np.mean([vectors[sentence] for sentence in said], 0))
        return np.stack([_load(entry)["vector"] for entry in entries])


def _entry(settings: TrainSettings, *key: str) -> Path:
    digest = hashlib.sha256("\n".join(key).encode()).hexdigest()
    return settings.cache_dir / "training" / f"{digest}.safetensors"


def _load(entry: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(entry)
    except SafetensorError:
        raise UsageError(f"{entry} is damaged; delete it, and run this again") from None


def _save(entry: Path, **arrays: np.ndarray) -> None:
    write_whole({entry: safetensors.numpy.save(arrays)})

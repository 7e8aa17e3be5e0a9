"""The slow inputs of training, kept on disk so that a second run starts at once."""

import hashlib
import logging
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.numpy

from reelcap.bundle import CONVNET, FEATURE_VERSION
from reelcap.errors import BadClip, TryAgain
from reelcap.inference.local import load_frame_encoder
from reelcap.models.clip import TextEncoder
from reelcap.progress import progress_bar
from reelcap.settings import TrainSettings
from reelcap.video.chunks import FrameChunk, Sampling
from reelcap.video.decoders import DecoderPool
from reelcap.video.sources import Sources
from reelcap.words import split_words

log = logging.getLogger(__name__)

_VIDEOS_PER_TEXT_BATCH = 64


@dataclass(frozen=True)
class FrameFeatures:
    features: np.ndarray  # (frames, FEATURE_WIDTH)
    weights: np.ndarray  # (frames,)


def clip_features(clips: Mapping[str, Path], settings: TrainSettings) -> dict[str, FrameFeatures]:
    """By the decoders and ConvNet that serve. A bad clip is reported and left out."""
    encoder = load_frame_encoder(settings.device, settings)
    sources, stop = Sources(), threading.Event()

    def extract(path: Path) -> FrameFeatures | None:
        features, weights = [], []

        def encode(chunk: FrameChunk) -> None:
            features.append(encoder(chunk.frames_rgb))
            weights.append(chunk.weights)

        try:
            with sources.open(str(path.absolute()), stop) as media:
                entry = _entry(settings, FEATURE_VERSION, encoder.precision, media.digest)
                if not entry.exists():
                    decoders.decode(media.file, Sampling(), stop, encode)
                    _save(entry, features=np.concatenate(features), weights=np.concatenate(weights))
        except (BadClip, TryAgain) as error:
            log.error("left out %s: %s", path, error)
            return None
        return FrameFeatures(**safetensors.numpy.load_file(entry))

    with closing(DecoderPool(settings)) as decoders, ThreadPoolExecutor(2 * decoders.size) as pool:
        try:
            results = progress_bar("Watching clips", len(clips), pool.map(extract, clips.values()))
            return {name: found for name, found in zip(clips, results, strict=True) if found}
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def text_vectors(captions: Mapping[str, list[str]], settings: TrainSettings) -> np.ndarray:
    """-> (videos, FEATURE_WIDTH): the mean CLIP vector of each video's captions."""
    videos = [[" ".join(split_words(text)) for text in texts] for texts in captions.values()]
    entries = [_entry(settings, CONVNET, *sentences) for sentences in videos]
    missing = {
        entry: said for entry, said in zip(entries, videos, strict=True) if not entry.exists()
    }
    if missing:
        encoder = TextEncoder()
        waiting = iter(progress_bar("Reading captions", len(missing), missing.items()))
        while batch := dict(islice(waiting, _VIDEOS_PER_TEXT_BATCH)):
            distinct = sorted({sentence for said in batch.values() for sentence in said})
            vectors = dict(zip(distinct, encoder.embed(distinct), strict=True))
            for entry, said in batch.items():
                _save(entry, vector=np.mean([vectors[sentence] for sentence in said], 0))
    return np.stack([safetensors.numpy.load_file(entry)["vector"] for entry in entries])


def _entry(settings: TrainSettings, *key: str) -> Path:
    digest = hashlib.sha256("\n".join(key).encode()).hexdigest()
    return settings.cache_dir / "training" / f"{digest}.safetensors"


def _save(entry: Path, **arrays: np.ndarray) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=entry.parent, delete=False) as unfinished:
        unfinished.write(safetensors.numpy.save(arrays))
    Path(unfinished.name).replace(entry)

"""The slow inputs of training, kept on disk so that a second run starts at once."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from reelcap.bundles.encoders import Encoder
from reelcap.bundles.vocabulary import split_words
from reelcap.errors import BadClip, TryAgain
from reelcap.inference.local import LocalEncoders
from reelcap.pipeline.features import FeatureExtractor, detail_for
from reelcap.pipeline.scheduler import run_in_order
from reelcap.pipeline.shot_groups import FrameFeatures
from reelcap.settings import TrainSettings
from reelcap.sources.opener import SourceOpener
from reelcap.util.arrays import unit
from reelcap.util.atomic_files import write_atomically
from reelcap.util.checksums import read_if_intact, with_checksum
from reelcap.util.jobs import Job
from reelcap.util.progress import progress_bar
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import Sampling

log = logging.getLogger(__name__)

_VIDEOS_PER_TEXT_BATCH = 64


def clip_features(
    clips: Mapping[str, Path], encoders: Sequence[Encoder], settings: TrainSettings
) -> dict[str, list[FrameFeatures]]:
    """Gives each clip's features by each encoder. A bad clip is reported and left out."""
    networks = LocalEncoders(settings.device, settings)
    sampling = Sampling(
        encoders[0].side, detail=detail_for(encoders), device=settings.decoder_device
    )
    # The first encoder picks the frames for all.
    frame_choice = (repr(sampling), encoders[0].version, networks.precision(encoders[0]))
    keys = {e: (e.version, networks.precision(e), *frame_choice) for e in encoders}

    def extract(path: Path, job: Job[Any]) -> list[FrameFeatures] | None:
        chunks: dict[Encoder, list[FrameFeatures]] = defaultdict(list)
        try:
            with SourceOpener().open(str(path.absolute()), job.cancelled) as media:
                entries = {e: _entry(settings, *keys[e], media.digest) for e in encoders}
                stored = {encoder: _load(entries[encoder]) for encoder in encoders}
                if missing := [encoder for encoder in encoders if not stored[encoder]]:
                    extractor.extract(
                        media, sampling, missing, job, lambda e, _, frames: chunks[e].append(frames)
                    )
        except (BadClip, TryAgain) as error:
            log.error("left out %s: %s", path, error)
            return None
        for encoder, parts in chunks.items():  # Only now is the file known not to have changed.
            features, weights = map(np.concatenate, zip(*map(astuple, parts), strict=True))
            stored[encoder] = _save(entries[encoder], features=features, weights=weights)
        found = [FrameFeatures(**arrays) for arrays in stored.values()]
        if not found[0].weights.any():
            log.error("left out %s: there is nothing to see in it", path)
            return None
        return found

    with closing(DecoderPool(settings)) as decoders:
        extractor = FeatureExtractor(decoders, networks.encode_frames, encoders[0])
        jobs = (Job(partial(extract, path)) for path in clips.values())
        results = progress_bar("Encoding clips", len(clips), run_in_order(jobs, 2 * decoders.size))
        return {name: found for name, found in zip(clips, results, strict=True) if found}


def pool(clips: Iterable[FrameFeatures]) -> np.ndarray:
    """-> (clips, feature), unit length."""
    return unit(np.stack([clip.weighted_sum() for clip in clips]))


class TextVectors:
    """Loads the text tower only for what is not on disk."""

    def __init__(self, tower: Encoder, settings: TrainSettings) -> None:
        self._version = f"{tower.version} {settings.device.partition(':')[0]} {settings.precision}"
        self._settings = settings
        self._encode = partial(LocalEncoders(settings.device, settings).encode_texts, encoder=tower)

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """-> (texts, feature)."""
        entry = _entry(self._settings, self._version, *texts)
        return (_load(entry) or _save(entry, vectors=self._encode(texts)))["vectors"]

    def of_videos(self, captions: Mapping[str, list[str]]) -> np.ndarray:
        """-> (videos, feature): the mean vector of each video's captions."""
        videos = [[" ".join(split_words(text)) for text in texts] for texts in captions.values()]
        entries = [_entry(self._settings, self._version, "mean", *said) for said in videos]
        by_entry = dict(zip(entries, videos, strict=True))
        stored = {entry: _load(entry) for entry in by_entry}
        missing = {entry: said for entry, said in by_entry.items() if not stored[entry]}
        waiting = iter(progress_bar("Reading captions", len(missing), missing.items()))
        while batch := dict(islice(waiting, _VIDEOS_PER_TEXT_BATCH)):
            distinct = sorted({sentence for said in batch.values() for sentence in said})
            vectors = dict(zip(distinct, self._encode(distinct), strict=True))
            for entry, said in batch.items():
                mean = np.mean([vectors[sentence] for sentence in said], 0)
                stored[entry] = _save(entry, vector=mean)
        return np.stack([stored[entry]["vector"] for entry in entries])


def _entry(settings: TrainSettings, *key: str) -> Path:
    digest = hashlib.sha256("\n".join(key).encode()).hexdigest()
    return settings.cache_dir / "training" / f"{digest}.arrays"


def _load(entry: Path) -> dict[str, np.ndarray]:
    """Is empty if the entry is missing or damaged."""
    return safetensors.numpy.load(body) if (body := read_if_intact(entry)) else {}


def _save(entry: Path, **arrays: np.ndarray) -> dict[str, np.ndarray]:
    write_atomically({entry: with_checksum(safetensors.numpy.save(arrays))})
    return arrays

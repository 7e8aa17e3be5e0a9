"""Runs a bundle on pooled features, as the pipeline would."""

from collections.abc import Iterator

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.captioning.features import Features
from reelcap.captioning.generator import MAX_BATCH_SEGMENTS, SentenceGenerator
from reelcap.captioning.rerankers import Candidate
from reelcap.inference.torch_runtime import load_lstm
from reelcap.settings import GenerationSettings
from reelcap.util.progress import progress_bar

_NO_CAPTION = Candidate(sentence="", score=0, confidence=0)


def default_generator(bundle: Bundle, device: str) -> SentenceGenerator:
    """The user's variables are not read, so that a score depends on the bundle alone."""
    defaults = GenerationSettings.model_construct()
    return SentenceGenerator(bundle, load_lstm(bundle, device), defaults)


def in_batches(pooled: Features) -> Iterator[Features]:
    firsts = range(0, len(pooled), MAX_BATCH_SEGMENTS)
    return (pooled[first : first + MAX_BATCH_SEGMENTS] for first in firsts)


def best_captions(bundle: Bundle, pooled: Features, device: str) -> list[Candidate]:
    generator = default_generator(bundle, device)
    scenes = (scene for batch in in_batches(pooled) for scene in generator.generate(batch))
    return [
        next(iter(scene.candidates), _NO_CAPTION)
        for scene in progress_bar("Captioning scenes", len(pooled), scenes)
    ]

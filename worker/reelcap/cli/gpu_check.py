"""Compares the GPU's way of captioning with the CPU's in full precision, and times it."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from torch import nn

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import MAX_CHUNK_FRAMES, Encoder
from reelcap.bundles.method import Beams, BeamSearch
from reelcap.captioning.features import Features
from reelcap.captioning.generator import MAX_BATCH_SEGMENTS, SentenceGenerator
from reelcap.errors import DeploymentFault
from reelcap.inference import local, torch_runtime
from reelcap.inference.gpu import measures
from reelcap.inference.gpu.random_weights import random_encoder
from reelcap.models.hub_tensors import fetch_tensors
from reelcap.models.loading import load_encoder
from reelcap.settings import GpuCheckSettings
from reelcap.util.arrays import unit

_LEAST_COSINE = 0.99
_LEAST_SAME = 0.95
_CALLERS_ON_GPU = 128  # They fill two batches of any network.
_BATCH_ON_CPU = 2


class Finding(NamedTuple):
    verdict: Literal["ok", "FAIL", "note", "speed"]
    subject: str
    text: str


class GpuCheck:
    """On the device cpu, torch runs the GPU's batches, but with no graph and no fused kernels."""

    def __init__(self, settings: GpuCheckSettings, seconds: float) -> None:
        self._settings, self._seconds = settings, seconds
        self._bundle = Bundle.load(settings.model)
        self._in_f32 = settings.model_copy(update={"precision": "f32"})
        self._batch_size = _BATCH_ON_CPU if settings.device == "cpu" else None

    def findings(self, frames_at: Callable[[int], np.ndarray]) -> Iterator[Finding]:
        """`frames_at` gives the inputs, a frame each, at the side that it is asked for."""
        expected, found = [], []
        encoders = self._bundle.encoders(self._settings.rerankers)
        for encoder, place in zip(encoders, ("first", "second"), strict=False):
            reference, load = self._reference(encoder)
            frames_rgb = frames_at(encoder.side)
            runner = torch_runtime.EncoderRunner(
                encoder, self._settings.device, self._settings, self._batch_size, load
            )
            on_cpu, on_device = reference(frames_rgb), runner(frames_rgb)
            if load is random_encoder:
                text = "its weights are missing: using random ones, and made-up features"
                yield Finding("note", encoder.version, text)
                expected.append(
                    _features_around(self._bundle.arrays[f"means.{place}"], len(on_cpu))
                )
                found.append(expected[-1])
            else:
                expected.append(unit(on_cpu))
                found.append(unit(on_device))

            cosine = measures.least_cosine(on_device, on_cpu)
            text = f"least cosine of {runner.precision} to the CPU's f32: {cosine:.4f}"
            yield _judged(cosine >= _LEAST_COSINE, encoder.version, text)
            yield _independence(encoder.version, runner, frames_rgb, on_device)
            chunk = self._batch_size or (MAX_CHUNK_FRAMES if encoder.frames == "all" else 1)
            call = np.resize(frames_rgb, (chunk, *frames_rgb.shape[1:]))
            yield self._speed(encoder.version, runner, call, "frames/s from host uint8")
        yield from self._lstm_findings(Features(*expected), Features(*found))

    def _reference(self, encoder: Encoder) -> tuple[measures.Run, Callable[[Encoder], nn.Module]]:
        """Returns the CPU's runner, and what loads the same weights for the device."""
        try:
            fetch_tensors(encoder.weights)
        except DeploymentFault:
            in_torch = torch_runtime.EncoderRunner(
                encoder, "cpu", self._in_f32, _BATCH_ON_CPU, random_encoder
            )
            return in_torch, random_encoder
        return local.load_frame_encoder(encoder, "cpu", self._in_f32), load_encoder

    def _lstm_findings(self, expected: Features, found: Features) -> Iterator[Finding]:
        bundle, device = self._bundle, self._settings.device
        search = torch_runtime.load_lstm(bundle, device, batch_size=self._batch_size)
        calls: list[tuple[np.ndarray, np.ndarray]] = []

        def noting_calls(contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
            calls.append((contexts, barred_phrases))
            return search(contexts, barred_phrases)

        on_cpu = self._captions(local.load_lstm(bundle, "cpu", self._in_f32), expected)
        on_device = self._captions(noting_calls, found)
        contexts, barred = np.concatenate([contexts for contexts, _ in calls]), calls[0][1]

        def scores(rows: np.ndarray) -> np.ndarray:
            return search(rows, barred).log_probabilities

        yield _independence("LSTM", scores, contexts, scores(contexts))
        yield self._speed("LSTM", scores, contexts[:1], "beam searches/s")
        same = sum(ours == theirs for ours, theirs in zip(on_device, on_cpu, strict=True))
        text = f"{same} of {len(on_cpu)} equal the CPU's (distinct: {len(set(on_cpu))})"
        yield _judged(same >= _LEAST_SAME * len(on_cpu), "captions", text)

    def _captions(self, search: BeamSearch, features: Features) -> list[str]:
        generate = SentenceGenerator(self._bundle, search, self._settings).generate
        starts = range(0, len(features), MAX_BATCH_SEGMENTS)
        batches = (generate(features[start : start + MAX_BATCH_SEGMENTS]) for start in starts)
        scenes = (scene for batch in batches for scene in batch)
        return [scene.candidates[0].sentence if scene.candidates else "" for scene in scenes]

    def _speed(self, subject: str, run: measures.Run, call: np.ndarray, what: str) -> Finding:
        callers = self._batch_size or _CALLERS_ON_GPU
        rate = measures.rows_per_second(run, call, callers, self._seconds)
        return Finding("speed", subject, f"{rate:,.1f} {what}, {callers} callers of {len(call)}")


def _features_around(mean: np.ndarray, count: int) -> np.ndarray:
    """These lead to varied captions, which a random network's features do not."""
    noise = np.random.default_rng(0).standard_normal((count, len(mean)), np.float32)
    return unit(mean + unit(noise))


def _independence(subject: str, run: measures.Run, rows: np.ndarray, answer: np.ndarray) -> Finding:
    is_same = measures.is_independent_of_batch(run, rows, answer)
    text = "the same bits alone and in any batch" if is_same else "its answers depend on the batch"
    return _judged(is_same, subject, text)


def _judged(has_passed: bool, subject: str, text: str) -> Finding:
    return Finding("ok" if has_passed else "FAIL", subject, text)

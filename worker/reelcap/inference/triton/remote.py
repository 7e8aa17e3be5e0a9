"""One Triton server as a worker sees it: its networks, and whether it can be trusted now."""

import threading
from concurrent.futures import Future
from typing import Any

import numpy as np

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import MAX_CHUNK_FRAMES, Encoder
from reelcap.bundles.method import Beams
from reelcap.errors import DeploymentFault, ServiceDown
from reelcap.inference import Hypotheses, known_answers
from reelcap.inference.known_answers import KnownSentence, WrongAnswer
from reelcap.inference.triton import NO_BUNDLE
from reelcap.inference.triton.channel import CallFailed, Channel, Endpoint, Failure
from reelcap.inference.triton.speech_reply import read_speech
from reelcap.settings import SHIPPED_BUNDLES
from reelcap.settings.services import WorkerSettings
from reelcap.util.jobs import Job
from reelcap.util.outages import CircuitBreaker
from reelcap.util.processes import usable_cores

_MAX_TEXTS = 32  # as in model_repo/


class RemoteServer:
    """Its calls raise `CallFailed`. It has a `fault` until it has given the known answers."""

    def __init__(
        self, endpoint: Endpoint, bundle: Bundle, known: KnownSentence, settings: WorkerSettings
    ) -> None:
        self.endpoint, self._bundle, self._known = endpoint, bundle, known
        self._settings = settings
        self._channel: Channel  # Each check makes a new one.
        self.precisions: dict[Encoder, str] = {}
        self.speech_version = ""
        self.fault: ServiceDown | None = ServiceDown(f"Triton at {endpoint} is untried", "triton")
        self.has_served = False
        self._checked_towers: set[Encoder] = set()
        self._breaker = CircuitBreaker(longest_seconds=2)
        self._check: Future[bool] | None = None
        self._lock = threading.Lock()
        # This many keep Triton busy. gRPC holds some eight copies of the frames of each call.
        self._frame_calls = threading.Semaphore(usable_cores() + 1)

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        with self._frame_calls:
            reply = self._infer("frame_encoder", encoder, frames_rgb=frames_rgb)
        self.precisions[encoder] = reply.as_numpy("precision")[0, 0].decode()
        features: np.ndarray = reply.as_numpy("features")
        return features

    def encode_texts(self, texts: np.ndarray, encoder: Encoder) -> np.ndarray:
        """(texts, 1) bytes. A tower is checked on first use, since asking makes Triton load it."""
        if encoder not in self._checked_towers:
            self._check_tower(encoder)
        return self._encode_texts(texts, encoder)

    def _check_tower(self, encoder: Encoder) -> None:
        vectors = self._encode_texts(np.array([[known_answers.TEXT.encode()]]), encoder)
        known_answers.check_text_vectors(vectors, encoder)
        self._checked_towers.add(encoder)

    def _encode_texts(self, texts: np.ndarray, encoder: Encoder) -> np.ndarray:
        batches = np.split(texts, range(_MAX_TEXTS, len(texts), _MAX_TEXTS))
        replies = [self._infer("text_encoder", encoder, texts=batch) for batch in batches]
        return np.vstack([reply.as_numpy("vectors") for reply in replies])

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        reply = self._infer("speech_recogniser", sound=sound[None])
        self.speech_version = reply.as_numpy("version")[0, 0].decode()
        return read_speech(reply)

    def beam_search(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        # Every input has a row per context, and none may be empty; no phrase has the key 0.
        barred = np.tile(np.append(barred_phrases, np.uint64(0)), (len(contexts), 1))
        reply = self._infer("captioner", contexts=contexts, barred_phrases=barred)
        return Beams(reply.as_numpy("words"), reply.as_numpy("log_probabilities"))

    def recheck(self) -> Future[bool]:
        """Returns the latest check. It starts one if the server is down and its pause is over."""
        with self._lock:
            is_due = self.fault and not self._breaker.open_seconds
            if self._check is None or (is_due and self._check.done()):
                self._check = Job(lambda _: self._passes_check()).outcome
            return self._check

    def mark_down(self, error: CallFailed | WrongAnswer) -> ServiceDown:
        fault: ServiceDown
        if isinstance(error, WrongAnswer):
            fault = WrongAnswer(f"Triton at {self.endpoint} computes wrongly: {error}", "triton")
        else:
            kind = DeploymentFault if error.failure is Failure.NO_MODEL else ServiceDown
            fault = kind(f"Triton at {self.endpoint} failed: {self._advise(str(error))}", "triton")
        self.fault = fault
        return fault

    def _advise(self, reason: str) -> str:
        """A server that lacks a shipped bundle is of another release, which may not read it."""
        if NO_BUNDLE in reason and self._bundle.folder in SHIPPED_BUNDLES.values():
            return f"{NO_BUNDLE} {self._bundle.version}; upgrade it to the workers' release"
        return reason

    def _passes_check(self) -> bool:
        try:
            self._channel = Channel(self.endpoint, self._settings)
            self._ask_known_inputs()
        except (CallFailed, WrongAnswer) as error:
            self.mark_down(error)
            self._breaker.record_failure()
            return False
        self.fault, self.has_served = None, True
        self._breaker.record_success()
        return True

    def _ask_known_inputs(self) -> None:
        settings, bundle = self._settings, self._bundle
        self._checked_towers.clear()
        self._known.check(self.beam_search(self._known.contexts, known_answers.NOTHING_BARRED))
        if settings.labels:
            self._check_tower(bundle.label_tower)
        if settings.speech:
            known_answers.check_speech(self.recognise)
        # The batch is as large as a real one, so that a server too small for any clip blames none.
        for encoder in bundle.encoders(settings.rerankers):
            frames_rgb = known_answers.known_frames(encoder, MAX_CHUNK_FRAMES)
            features = self.encode_frames(frames_rgb, encoder)
            known_answers.check_vectors(features, encoder, self.precisions[encoder])

    def _infer(self, model: str, encoder: Encoder | None = None, **arrays: np.ndarray) -> Any:
        versions = {"bundle_version": self._bundle.version}
        if encoder:
            versions["feature_version"] = encoder.version
        return self._channel.infer(model, arrays, versions, self._settings.triton_timeout_seconds)

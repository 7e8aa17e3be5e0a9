"""The networks in one or more Triton servers, over gRPC."""

import itertools
import ssl
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from tritonclient import grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from reelcap import errors
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import MAX_CHUNK_FRAMES, Encoder
from reelcap.bundles.method import Beams
from reelcap.errors import DeploymentFault, ServiceDown
from reelcap.inference import Hypotheses, known_answers
from reelcap.inference.known_answers import KnownSentence, WrongAnswer
from reelcap.inference.triton.speech_reply import read_speech
from reelcap.settings import WorkerSettings
from reelcap.util.outages import CircuitBreaker
from reelcap.util.processes import usable_cores

T = TypeVar("T")

_READY_SECONDS = 3
_MAX_TEXTS = 32  # as in model_repo/
_CHANNEL_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),  # over all the addresses of one name
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_WRONG_MODEL = "StatusCode.NOT_FOUND"
_NEVER_BEGUN = ("Failed to connect", "Server exiting", "Server is stopping")
_TOO_SLOW = "StatusCode.DEADLINE_EXCEEDED"  # Load causes this, since inputs cost much the same.
_GONE = {"StatusCode.UNAVAILABLE", "StatusCode.CANCELLED"}


class _Server:
    def __init__(
        self, url: str, bundle: Bundle, known: KnownSentence, settings: WorkerSettings
    ) -> None:
        self.url, self._bundle, self._known, self._settings = url, bundle, known, settings
        self._client = grpc.InferenceServerClient(
            url,
            ssl=settings.triton_tls or settings.triton_ca_file is not None,
            root_certificates=settings.triton_ca_file,
            channel_args=_CHANNEL_OPTIONS,
        )
        self.precisions: dict[Encoder, str] = {}
        self.speech_version = ""
        self._checked_towers: set[Encoder] = set()
        self.fault: ServiceDown | None = ServiceDown(f"Triton at {url} is untried", "triton")
        self._breaker = CircuitBreaker(longest_seconds=2)
        self._checking = threading.Lock()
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

    def recheck(self, wait: bool) -> None:
        """If it is down and its pause is over, see whether it gives the known answers."""
        if not self._checking.acquire(blocking=wait):
            return
        try:
            if self.fault and not self._breaker.open_seconds:
                self._client.is_server_ready(client_timeout=_READY_SECONDS)
                self._ask_known_inputs()
                self.fault = None
                self._breaker.record_success()
        except (InferenceServerException, WrongAnswer) as error:
            self.fault = self.explain(error)
            self._breaker.record_failure()
        finally:
            self._checking.release()

    def explain(self, error: InferenceServerException | WrongAnswer) -> ServiceDown:
        if isinstance(error, WrongAnswer):
            return WrongAnswer(f"Triton at {self.url} computes wrongly: {error}", "triton")
        reason = str(error.message()).partition("\n")[0]
        kind = DeploymentFault if error.status() == _WRONG_MODEL else ServiceDown
        return kind(f"Triton at {self.url} failed: {reason}", "triton")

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
        inputs = [
            grpc.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
            for name, a in arrays.items()
        ]
        versions = {"bundle_version": self._bundle.version}
        if encoder:
            versions["feature_version"] = encoder.version
        timeout = self._settings.triton_timeout_seconds
        return self._client.infer(model, inputs, parameters=versions, client_timeout=timeout)


class TritonInference:
    def __init__(self, bundle: Bundle, settings: WorkerSettings) -> None:
        if settings.triton_ca_file:  # gRPC would only log of it, at every try
            try:
                ssl.create_default_context(cafile=settings.triton_ca_file)
            except ssl.SSLError:
                problem = "triton_ca_file holds no certificate; give one in PEM"
                raise errors.UsageError(problem) from None
        known = KnownSentence(bundle)
        self._servers = [_Server(url, bundle, known, settings) for url in settings.triton_url]
        self._turns = itertools.count()

    def precision(self, encoder: Encoder) -> str:
        self._healthy_server()
        return "+".join(
            sorted({server.precisions.get(encoder, "") for server in self._servers} - {""})
        )

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        return self._call(lambda server: server.encode_frames(frames_rgb, encoder), frames_rgb)

    def encode_texts(self, texts: Sequence[str], encoder: Encoder) -> np.ndarray:
        rows = np.array([[text.encode()] for text in texts])
        return self._call(lambda server: server.encode_texts(rows, encoder), rows)

    def speech_version(self) -> str:
        self._healthy_server()
        return "+".join(sorted({server.speech_version for server in self._servers} - {""}))

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        return self._call(lambda server: server.recognise(sound), sound)

    def beam_search(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        return self._call(lambda server: server.beam_search(contexts, barred_phrases), contexts)

    def _call(self, request: Callable[[_Server], T], rows: np.ndarray) -> T:
        """Blames the input only if a server refuses it twice and answers the known one between."""
        for _ in range(2):
            server = self._healthy_server()
            try:
                return request(server)
            except WrongAnswer as error:
                server.fault = refusal = server.explain(error)
                raise refusal from None
            except InferenceServerException as error:
                server.fault = refusal = server.explain(error)
                status = error.status()
            has_begun = not any(words in str(refusal) for words in _NEVER_BEGUN)
            if status in (_WRONG_MODEL, _TOO_SLOW) or not has_begun:
                raise refusal
            if status not in _GONE:
                server.recheck(wait=True)
            if fault := server.fault:
                # The input is not tried on another server yet, since it might kill them all.
                raise errors.ServiceCrashed(str(fault), zlib.crc32(rows.tobytes()))
        problem = f"{refusal}, though it answers other input"
        raise errors.BadClip(errors.ErrorCode.INFERENCE_FAILED, problem)

    def _healthy_server(self) -> _Server:
        for server in self._servers:
            if server.fault:
                server.recheck(wait=all(other.fault for other in self._servers))
        faults = [server.fault for server in self._servers]
        healthy = [server for server, fault in zip(self._servers, faults, strict=True) if not fault]
        if not healthy:
            assert faults[0]
            raise type(faults[0])("; ".join(map(str, faults)), "triton")
        return healthy[next(self._turns) % len(healthy)]

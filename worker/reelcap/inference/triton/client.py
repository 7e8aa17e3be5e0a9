"""The networks in one or more Triton servers: a call that fails on one moves to another.

| A server | The call |
|---|---|
| Is unreachable, lacks the network or computes wrongly | Tries each of the others |
| Is late or silent | Tries one more |
| Dies | Tries one more, but first gives the dead one time to return if no other would be left |
| Refuses the input, yet gives the known answers | Tries once more, and then blames the input |
"""

import ssl
import time
import zlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from reelcap import errors
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.method import Beams
from reelcap.inference import Hypotheses
from reelcap.inference.known_answers import KnownSentence, WrongAnswer
from reelcap.inference.triton.channel import CallFailed, Failure
from reelcap.inference.triton.pool import ServerPool
from reelcap.inference.triton.remote import RemoteServer
from reelcap.settings.services import WorkerSettings
from reelcap.util.jobs import waiting

T = TypeVar("T")

_MAX_RUNS = 2  # No more servers than this work on one input in one call.
_RESTART_SECONDS = 30.0  # A server that `reelcap serve` restarts is usually back by then.


class TritonInference:
    def __init__(self, bundle: Bundle, settings: WorkerSettings) -> None:
        if settings.triton_ca_file:  # gRPC would only log of it, at every try
            try:
                ssl.create_default_context(cafile=settings.triton_ca_file)
            except ssl.SSLError:
                problem = "triton_ca_file holds no certificate; give one in PEM"
                raise errors.UsageError(problem) from None
        known = KnownSentence(bundle)
        self.pool = ServerPool(
            settings.triton_url, lambda endpoint: RemoteServer(endpoint, bundle, known, settings)
        )
        self._suspects = _Suspects()

    def precision(self, encoder: Encoder) -> str:
        return self._of_all_servers(lambda server: server.precisions.get(encoder, ""))

    def speech_version(self) -> str:
        return self._of_all_servers(lambda server: server.speech_version)

    def encode_frames(self, frames_rgb: np.ndarray, encoder: Encoder) -> np.ndarray:
        return self._call(lambda server: server.encode_frames(frames_rgb, encoder), frames_rgb)

    def encode_texts(self, texts: Sequence[str], encoder: Encoder) -> np.ndarray:
        """Raises `Postponed` while no server has this tower, since other clips can do without."""
        rows = np.array([[text.encode()] for text in texts])
        return self._call(lambda server: server.encode_texts(rows, encoder), rows, is_tower=True)

    def recognise(self, sound: np.ndarray) -> Hypotheses:
        return self._call(lambda server: server.recognise(sound), sound)

    def beam_search(self, contexts: np.ndarray, barred_phrases: np.ndarray) -> Beams:
        return self._call(lambda server: server.beam_search(contexts, barred_phrases), contexts)

    def _of_all_servers(self, fact: Callable[[RemoteServer], str]) -> str:
        if not self.pool.pick():
            raise self.pool.outage()
        return "+".join(sorted(set(map(fact, self.pool.servers)) - {""}))

    def _call(
        self, request: Callable[[RemoteServer], T], rows: np.ndarray, is_tower: bool = False
    ) -> T:
        passed_over: set[RemoteServer] = set()
        runs: list[Failure] = []
        crash: errors.ServiceCrashed | None = None
        problem: errors.ReelcapError | None = None
        postponed: errors.Postponed | None = None
        while len(runs) < _MAX_RUNS and (server := self._server_for(rows, passed_over)):
            try:
                return request(server)
            except WrongAnswer as error:
                problem, failure = server.mark_down(error), Failure.NO_MODEL
            except CallFailed as error:
                failure = error.failure
                if is_tower and failure is Failure.NO_MODEL:
                    postponed = errors.Postponed(f"Triton has no text tower: {error}", "text_tower")
                else:
                    problem = server.mark_down(error)
            if failure is Failure.REFUSED and not server.recheck().result():
                failure = Failure.DIED
            if failure is Failure.DIED:
                crash = errors.ServiceCrashed(
                    str(server.fault or problem), self._suspects.add(rows)
                )
            if failure is not Failure.REFUSED:
                passed_over.add(server)
            if failure not in (Failure.UNREACHED, Failure.NO_MODEL):
                runs.append(failure)
        if runs.count(Failure.REFUSED) == _MAX_RUNS:
            cause = f"{problem}, though it answers other input"
            raise errors.BadClip(errors.ErrorCode.INFERENCE_FAILED, cause)
        raise crash or postponed or problem or self.pool.outage()

    def _server_for(self, rows: np.ndarray, avoid: set[RemoteServer]) -> RemoteServer | None:
        """Keeps an input that may have killed a server away from the last one, for a while."""
        until = self._suspects.held_until(rows)
        while time.monotonic() < until and self.pool.has_lost_its_spares():
            with waiting("triton", "a server died on its input, and only one other is up"):
                time.sleep(0.2)
        return self.pool.pick(avoid)


class _Suspects:
    """The inputs that a server has lately died on. Most of them were only there at the time."""

    def __init__(self) -> None:
        self._held_until: dict[int, float] = {}

    def add(self, rows: np.ndarray) -> int:
        """Returns the input's checksum."""
        checksum = zlib.crc32(rows.tobytes())
        self._held_until[checksum] = time.monotonic() + _RESTART_SECONDS
        return checksum

    def held_until(self, rows: np.ndarray) -> float:
        for checksum, until in self._held_until.copy().items():
            if until < time.monotonic():
                self._held_until.pop(checksum, None)
        return self._held_until.get(zlib.crc32(rows.tobytes()), 0) if self._held_until else 0

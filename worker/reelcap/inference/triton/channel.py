"""A gRPC connection to one address, whose failures say how far the call came."""

import concurrent.futures
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from tritonclient import grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from reelcap.settings.services import WorkerSettings
from reelcap.util.jobs import Job

_READY_SECONDS = 3
_PING_AFTER_SECONDS, _PING_SECONDS = 5.0, 10.0
_NEVER_BEGUN = ("Failed to connect", "failed to connect", "Server exiting", "Server is stopping")


class Endpoint(NamedTuple):
    url: str  # This is host:port as the settings give it.
    address: str  # This is ip:port.

    def __str__(self) -> str:
        return self.url if self.url == self.address else f"{self.url} ({self.address})"


class Failure(Enum):
    UNREACHED = auto()  # The server never saw the input.
    NO_MODEL = auto()  # It lacks the network, or is still loading it.
    LATE = auto()  # Load or a lost machine causes this, since inputs cost much the same.
    DIED = auto()  # It went down during the call.
    REFUSED = auto()  # It answered with an error.


_BY_STATUS = {
    "StatusCode.NOT_FOUND": Failure.NO_MODEL,
    "StatusCode.DEADLINE_EXCEEDED": Failure.LATE,
    "StatusCode.UNAVAILABLE": Failure.DIED,
    "StatusCode.CANCELLED": Failure.DIED,
}


class CallFailed(Exception):
    def __init__(self, failure: Failure, reason: str) -> None:
        super().__init__(reason)
        self.failure = failure


class Channel:
    """It connects as it is made, or raises `CallFailed`."""

    def __init__(self, endpoint: Endpoint, settings: WorkerSettings) -> None:
        options = {
            "grpc.enable_http_proxy": 0,  # A proxy in the environment is meant for downloads.
            "grpc.default_authority": endpoint.url,  # The certificate is checked against this name.
            "grpc.use_local_subchannel_pool": 1,  # A new channel must not inherit a dead socket.
        }
        try:
            self.client = grpc.InferenceServerClient(
                endpoint.address,
                ssl=settings.triton_tls or settings.triton_ca_file is not None,
                root_certificates=settings.triton_ca_file,
                channel_args=list(options.items()),
            )
            self.client.is_server_ready(client_timeout=_READY_SECONDS)
        except InferenceServerException as error:
            raise _failed(error) from None
        except OSError as error:
            raise CallFailed(Failure.UNREACHED, f"triton_ca_file cannot be read: {error}") from None
        self._is_silent = False

    def infer(
        self,
        model: str,
        arrays: Mapping[str, np.ndarray],
        parameters: Mapping[str, str],
        timeout_seconds: float,
    ) -> Any:
        """Raises `CallFailed`. It waits for a busy server, but not for a silent one."""
        if self._is_silent:
            raise CallFailed(Failure.UNREACHED, "it has gone silent")
        inputs = [
            grpc.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
            for name, a in arrays.items()
        ]
        options = {"parameters": parameters, "client_timeout": timeout_seconds}
        # The client's `async_infer` is not safe to call from several threads.
        reply = Job(lambda _: self.client.infer(model, inputs, **options)).outcome
        while concurrent.futures.wait([reply], _PING_AFTER_SECONDS).not_done:
            if not self._answers_ping() and not reply.done():
                raise CallFailed(Failure.LATE, "it has gone silent")
        try:
            return reply.result()
        except InferenceServerException as error:
            raise _failed(error) from None

    def parameters_of(self, model: str) -> dict[str, str]:
        """Reads a model's configuration, even while it is busy. An absent model has none."""
        try:
            config = self.client.get_model_config(model, client_timeout=_READY_SECONDS).config
        except InferenceServerException as error:
            if "unknown model" in str(error.message()):
                return {}
            raise _failed(error) from None
        return {name: value.string_value for name, value in config.parameters.items()}

    def _answers_ping(self) -> bool:
        """Stands in for gRPC's keepalive, which servers and proxies punish if it is frequent."""
        try:
            if not self._is_silent:
                self.client.is_server_live(client_timeout=_PING_SECONDS)
        except InferenceServerException:
            self._is_silent = True
        return not self._is_silent


def _failed(error: InferenceServerException) -> CallFailed:
    reason = str(error.message()).partition("\n")[0]
    if any(words in reason for words in _NEVER_BEGUN):
        return CallFailed(Failure.UNREACHED, reason)
    return CallFailed(_BY_STATUS.get(error.status(), Failure.REFUSED), reason)

"""Runs NVIDIA's tritonserver on model_repo/, and restarts it when it or a model dies."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from reelcap.errors import DeploymentFault, ReelcapError
from reelcap.inference.gpu.driver import find_gpus, has_gpu_hardware
from reelcap.inference.triton import repository
from reelcap.inference.triton.watchdog import watch
from reelcap.settings.services import ServeSettings
from reelcap.util.extras import require_extra

log = logging.getLogger(__name__)

_STOP_SECONDS = 5
_CONNECTION_AGE_MS = 300_000  # Workers then connect again, so a load balancer can spread them anew.
_KEEPALIVE_MS = 60_000  # This frees the connections of workers whose machine is lost.
_PR_SET_PDEATHSIG = 1


def choose_gpus(device: str) -> dict[int, str]:
    """Returns the GPUs' numbers and names. Only `auto` settles for the CPU, and it says why."""
    if device != "auto":
        return {} if device == "cpu" else find_gpus(device)
    try:
        return find_gpus("cuda")
    except ReelcapError as error:
        if has_gpu_hardware():
            log.warning("using the CPU, though there is a GPU: %s", error)
        return {}


class TritonServer:
    def __init__(self, settings: ServeSettings, host: str, grpc_port: int, options: Sequence[str]):
        program = repository.triton_home() / "bin" / "tritonserver"
        self._address = (host, grpc_port)
        # Triton may share its variables with workers whose teacher has a server of its own.
        self._teacher_model = None if settings.teacher_url else settings.teacher_model
        self._gpus = choose_gpus(settings.device)
        self._shared_memory_prefix = f"reelcap_triton_{host}_{grpc_port}_".replace(":", "_")
        self._command = [
            str(program),
            f"--backend-config=python,shm-region-prefix-name={self._shared_memory_prefix}",
            f"--grpc-port={grpc_port}",
            *(f"--{service}-address={host}" for service in ("grpc", "http", "metrics")),
            f"--grpc-max-connection-age={_CONNECTION_AGE_MS}",
            f"--grpc-keepalive-time={_KEEPALIVE_MS}",
            f"--exit-timeout-secs={_STOP_SECONDS}",
            "--disable-auto-complete-config",  # It would start each model's process twice.
            "--log-info=false",
            *options,
        ]
        if self._teacher_model:
            require_extra("teacher", "--teacher-model")
            # Polling lets the teacher be started again alone, and the server is ready without it.
            self._command += ["--model-control-mode=poll", "--repository-poll-secs=1"]
            self._command += ["--strict-readiness=false"]
        self._environment = _environment(settings, uses_gpu=bool(self._gpus))

    def run(self, stop: threading.Event) -> None:
        has_served = False
        while not stop.is_set():
            with self._started() as (triton, models):
                if self._becomes_ready(triton, stop):
                    has_served = True
                    gpus = (f"cuda:{number} ({name})" for number, name in self._gpus.items())
                    devices = ", ".join(gpus) or "cpu"
                    log.info("Triton is ready on %s:%d, using %s", *self._address, devices)
                    watch(triton, models, stop)
                elif not (has_served or stop.is_set()):
                    raise DeploymentFault("Triton did not start; its reason is above")
            stop.wait(0.5)

    @contextmanager
    def _started(self) -> Iterator[tuple[psutil.Popen, repository.Models]]:
        """Gives the process and its models, and leaves nothing of either behind."""
        with tempfile.TemporaryDirectory(prefix="reelcap-triton-") as folder:
            models = repository.write_models(
                Path(folder, "models"), self._gpus, self._teacher_model
            )
            repository.write_backends(backends := Path(folder, "backends"))
            folders = [f"--model-repository={models.folder}", f"--backend-directory={backends}"]
            triton = psutil.Popen(
                [*self._command, *folders],
                env=self._environment,
                stdout=sys.stderr,
                start_new_session=True,
                preexec_fn=_end_with_parent,
            )
            try:
                yield triton, models
            finally:
                self._end(triton)

    def _becomes_ready(self, triton: psutil.Popen, stop: threading.Event) -> bool:
        """Waits for the gRPC port, which Triton opens only once its models have loaded."""
        while triton.poll() is None and not stop.wait(0.2):
            with suppress(psutil.Error):
                sockets = triton.net_connections("tcp")
                if any(s.status == "LISTEN" and s.laddr.port == self._address[1] for s in sockets):
                    return True
        return False

    def _end(self, triton: psutil.Popen) -> None:
        with suppress(psutil.Error, subprocess.TimeoutExpired):
            triton.terminate()
            triton.wait(_STOP_SECONDS + 1)
        with suppress(ProcessLookupError):
            os.killpg(triton.pid, signal.SIGKILL)
        triton.wait()
        # A killed Triton leaves these. Their name holds our address, so no other server owns them.
        for region in Path("/dev/shm").glob(f"{self._shared_memory_prefix}*"):
            region.unlink(missing_ok=True)


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _environment(settings: ServeSettings, uses_gpu: bool) -> Mapping[str, str]:
    def first(variable: str, folder: object) -> str:
        return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))

    values = settings.model_dump(exclude_none=True)
    return {
        **os.environ,
        **{f"REELCAP_{name.upper()}": str(value) for name, value in values.items()},
        "PATH": first("PATH", Path(sys.executable).parent),  # its python3 picks the environment
        "LD_LIBRARY_PATH": first("LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR")),
        **({} if uses_gpu else {"CUDA_VISIBLE_DEVICES": ""}),  # Triton takes memory on each GPU.
    }

"""Runs NVIDIA's tritonserver on model_repo/, and restarts it when it or a model dies."""

import ctypes
import importlib.util
import logging
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from reelcap.errors import DeploymentFault, UsageError
from reelcap.settings import PACKAGE, ServeSettings

log = logging.getLogger(__name__)

_STUB = "triton_python_backend_stub"
_STOP_SECONDS = 5
_CONNECTION_AGE_MS = 300_000  # Workers then connect again, so a load balancer can spread them anew.
_KEEPALIVE_MS = 60_000  # This frees the connections of workers whose machine is lost.
_PR_SET_PDEATHSIG = 1


def model_repository() -> Path:
    packaged = PACKAGE / "model_repo"
    return packaged if packaged.is_dir() else PACKAGE.parent.parent / "model_repo"  # a checkout


class TritonServer:
    def __init__(self, settings: ServeSettings, host: str, grpc_port: int, options: Sequence[str]):
        home = _triton_home()
        self._address = (host, grpc_port)
        self._shared_memory_prefix = f"reelcap_triton_{host}_{grpc_port}_".replace(":", "_")
        self._command = [
            str(home / "bin" / "tritonserver"),
            f"--model-repository={model_repository()}",
            f"--backend-directory={_backends(home, settings.cache_dir)}",
            f"--backend-config=python,shm-region-prefix-name={self._shared_memory_prefix}",
            f"--grpc-port={grpc_port}",
            *(f"--{service}-address={host}" for service in ("grpc", "http", "metrics")),
            f"--grpc-max-connection-age={_CONNECTION_AGE_MS}",
            f"--grpc-keepalive-time={_KEEPALIVE_MS}",
            f"--exit-timeout-secs={_STOP_SECONDS}",
            "--log-info=false",
            *options,
        ]
        self._environment = _environment(settings)

    def run(self, stop: threading.Event) -> None:
        has_served = False
        while not stop.is_set():
            triton = psutil.Popen(
                self._command,
                env=self._environment,
                stdout=sys.stderr,
                start_new_session=True,
                preexec_fn=_end_with_parent,
            )
            try:
                if self._becomes_ready(triton, stop):
                    has_served = True
                    log.info("Triton is ready on %s:%d", *self._address)
                    _watch(triton, stop)
                elif not (has_served or stop.is_set()):
                    raise DeploymentFault("Triton did not start; its reason is above")
            finally:
                self._end(triton)
            stop.wait(0.5)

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


def _watch(triton: psutil.Popen, stop: threading.Event) -> None:
    """Returns when a process dies. Triton's health check does not notice a dead model."""
    with suppress(psutil.Error):
        processes = [triton, *triton.children()]
        while all(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes):
            if stop.wait(0.5):
                return
    log.warning("Triton or one of its models died; starting it again")


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _triton_home() -> Path:
    wheel = importlib.util.find_spec("pytriton")
    if not (wheel and wheel.origin):
        raise UsageError("`reelcap serve` needs Linux and the serve extra: pip install '.[serve]'")
    return Path(wheel.origin).parent / "tritonserver"


def _backends(home: Path, cache_dir: Path) -> Path:
    """The wheel's Python backend lacks the stub for our Python. Join them outside the wheel."""
    python = sysconfig.get_python_version()
    stub = home / "python_backend_stubs" / python / _STUB
    if not stub.exists():
        problem = f"NVIDIA's Triton wheel has no backend for Python {python}; use 3.11 or 3.12"
        raise UsageError(problem)
    folder = cache_dir / "triton" / f"{zlib.crc32(bytes(stub)):08x}" / "python"
    folder.mkdir(parents=True, exist_ok=True)
    for source in [*(home / "backends" / "python").iterdir(), stub]:
        link = folder / source.name
        if link.resolve() != source.resolve():  # A copy of the cache may have made it a file.
            link.unlink(missing_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(source)
    return folder.parent


def _environment(settings: ServeSettings) -> Mapping[str, str]:
    def first(variable: str, folder: object) -> str:
        return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))

    values = settings.model_dump(exclude_none=True)
    return {
        **os.environ,
        **{f"REELCAP_{name.upper()}": str(value) for name, value in values.items()},
        "PATH": first("PATH", Path(sys.executable).parent),  # its python3 picks the environment
        "LD_LIBRARY_PATH": first("LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR")),
        "PYTHONDONTWRITEBYTECODE": "1",  # model_repo/ may be read-only
    }

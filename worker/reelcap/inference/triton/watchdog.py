"""Watches the processes of Triton's models, since its health check does not notice a dead one."""

import logging
import math
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from reelcap.inference.triton import TEACHER
from reelcap.inference.triton.repository import Models

log = logging.getLogger(__name__)

_TEACHER_START_SECONDS = 15  # Its new process has appeared by then.


def watch(triton: psutil.Process, models: Models, stop: threading.Event) -> None:
    """Returns when Triton must be started again. A dead teacher is started again alone."""
    stubs: dict[psutil.Process, str] = {}
    reloaded_at = -math.inf
    with suppress(psutil.Error):
        while _is_alive(triton):
            if _missing(stubs, models):
                stubs = _stubs(triton, models.folder)  # This reads all processes, so it is rare.
            if (missing := _missing(stubs, models)) - {TEACHER}:
                break
            if missing and time.monotonic() > reloaded_at + _TEACHER_START_SECONDS:
                log.warning("the teacher died; starting it again")
                models.reload(TEACHER)
                reloaded_at = time.monotonic()
            if stop.wait(0.5):
                return
    log.warning("Triton or one of its models died; starting it again")


def _stubs(triton: psutil.Process, folder: Path) -> dict[psutil.Process, str]:
    """Returns the process of each instance, with its model's name."""
    stubs = {}
    for stub in triton.children():
        with suppress(psutil.Error):  # It may be dead.
            for word in map(Path, stub.cmdline()):
                if word.is_relative_to(folder) and word.name == "model.py":
                    stubs[stub] = word.relative_to(folder).parts[0]
    return stubs


def _missing(stubs: dict[psutil.Process, str], models: Models) -> set[str]:
    return set(models.instances - Counter(stubs[stub] for stub in stubs if _is_alive(stub)))


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

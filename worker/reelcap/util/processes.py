"""What reelcap's processes need from the machine: its cores, and children that never linger."""

import ctypes
import math
import os
import platform
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_M_MMAP_THRESHOLD = -3


def usable_cores() -> int:
    """The cores that this process may run on, within a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # no cgroup, or the quota "max"
        return cores
    return min(cores, math.ceil(quota / period))


def return_freed_memory() -> None:
    """glibc would keep each thread's freed frames for that thread: 100 MB in a busy worker."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 256 * 2**10)


def start_child(module: str, arguments: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Run one of our modules, which must call `exit_with_parent`.

    A new interpreter, unlike a fork, inherits no threads and needs no `__main__` guard.
    """
    # The parent may have found reelcap through a path that it added itself.
    import_path = os.pathsep.join(filter(None, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": import_path, "OPENBLAS_NUM_THREADS": "1"},
        **options,
    )


def exit_with_parent() -> None:
    """The parent holds our stdin open, so its end is seen even after SIGKILL."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    # Ctrl-C and service managers signal the whole group; a draining parent still needs us.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def stop_on_signals() -> threading.Event:
    """Returns an event that SIGTERM or Ctrl-C sets."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From another thread, since the signal may have come while ours held the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop

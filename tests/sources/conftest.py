import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from harness.object_server import ObjectServer

RUNNING = threading.Event()


def contents(media):
    return os.pread(media.file.fileno(), 2**26, 0)


def read(sources, uri, is_window=False):
    with sources.open(uri, RUNNING, is_window) as media:
        return contents(media)


@pytest.fixture
def origin():
    with ObjectServer() as origin:
        yield origin


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """Gives TMPDIR a folder of its own, and lists the sizes of the nameless files in it."""
    if not Path("/proc/self/fd").exists():
        pytest.skip("it needs /proc")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def sizes():
        found = {}
        for link in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                if link.readlink().parent == tmp_path:
                    found[link.stat().st_ino] = link.stat().st_size
        return sorted(found.values())

    return sizes

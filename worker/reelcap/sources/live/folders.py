"""The folder in which one run's clips wait. A lock tells it from those of runs that were killed."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from reelcap.sources.live.clips import UNFINISHED_SUFFIX, LiveClip
from reelcap.util.atomic_files import check_writable

log = logging.getLogger(__name__)

_PREFIX, _LOCK = "reelcap-watch-", "lock"


class RunFolder:
    """If `is_durable`, finished clips outlive their run, and the next one takes them over."""

    def __init__(self, parent: Path, is_durable: bool) -> None:
        check_writable(parent)
        self._is_durable = is_durable
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        # The lock gets its name once it is held, so no other run can find this folder unlocked.
        self._lock = FileLock(self.path / f"new-{_LOCK}", thread_local=False)
        self._lock.acquire()
        Path(self._lock.lock_file).rename(self.path / _LOCK)
        for lock in parent.glob(f"{_PREFIX}*/{_LOCK}"):
            with suppress(OSError):  # It is in use, or another user's, or was cleared just now.
                if lock.parent != self.path and self._is_ours(lock.parent):
                    with FileLock(lock, blocking=False):
                        self._take_over(lock.parent)

    def clips(self) -> list[LiveClip]:
        return sorted(_clips_in(self.path))

    def close(self) -> None:
        with suppress(OSError):
            self._clear(self.path)
        self._lock.release()

    def _is_ours(self, folder: Path) -> bool:
        return not folder.is_symlink() and folder.stat().st_uid == self.path.stat().st_uid

    def _take_over(self, folder: Path) -> None:
        if self._is_durable:
            for clip in _clips_in(folder):
                (folder / clip.file_name).rename(self.path / clip.file_name)
            for path in folder.glob(f"*{UNFINISHED_SUFFIX}"):
                log.warning(
                    "%s: the last run was killed, and its unfinished clip is lost", path.stem
                )
        self._clear(folder)

    def _clear(self, folder: Path) -> None:
        for path in folder.glob(f"*{UNFINISHED_SUFFIX}"):
            path.unlink()
        clips = list(_clips_in(folder))
        if not (clips and self._is_durable):
            for name in [*(clip.file_name for clip in clips), _LOCK]:
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()


def _clips_in(folder: Path) -> Iterator[LiveClip]:
    return filter(None, [LiveClip.of_file(path.name) for path in folder.iterdir()])

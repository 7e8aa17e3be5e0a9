"""Networks in the form that a runtime wants: made once, and checked before each use."""

import json
import logging
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from reelcap.errors import DeploymentFault
from reelcap.util.checksums import file_checksum
from reelcap.util.extras import Extra, require_extra
from reelcap.util.processes import start_child

log = logging.getLogger(__name__)

CHECKSUMS_FILE = "checksums.json"


def exported(
    cache_dir: Path, name: str, module: str, *arguments: str, extra: Extra | None = None
) -> Path:
    """Returns the folder that `python -m module FOLDER *arguments` fills. That needs `extra`."""

    def fill(folder: Path) -> None:
        if extra:
            require_extra(extra, f"preparing {name}")
        _export(name, module, arguments, folder)

    return cached_folder(cache_dir, name, fill)


def cached_folder(cache_dir: Path, name: str, fill: Callable[[Path], object]) -> Path:
    """Returns a folder that holds just what `fill` wrote, and fills it again if it does not.

    It appears whole or not at all, however many processes want it at once.
    """
    folder = cache_dir / "networks" / name
    if not _is_intact(folder):
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not _is_intact(folder):
                    _prepare(folder, fill)
        except OSError as error:
            problem = f"{name} is missing or damaged, and REELCAP_CACHE_DIR cannot be written to"
            raise DeploymentFault(f"{problem}: {error}") from None
    return folder


def _is_intact(folder: Path) -> bool:
    """Passes over files that others have added, such as a file manager's own."""
    try:
        stated = dict(json.loads((folder / CHECKSUMS_FILE).read_bytes()))
        return bool(stated) and stated == {name: file_checksum(folder / name) for name in stated}
    except (OSError, ValueError, TypeError):
        return False


def _prepare(folder: Path, fill: Callable[[Path], object]) -> None:
    if (folder / CHECKSUMS_FILE).exists():
        log.warning("%s is damaged; preparing it again", folder)
    else:
        log.info("preparing %s for this machine, once; this may need a download", folder.name)
    unfinished = Path(f"{folder}.unfinished")
    _remove(unfinished)
    unfinished.mkdir()
    fill(unfinished)
    files = sorted(filter(Path.is_file, unfinished.rglob("*")))
    checksums = {file.relative_to(unfinished).as_posix(): file_checksum(file) for file in files}
    (unfinished / CHECKSUMS_FILE).write_text(json.dumps(checksums))
    _remove(folder)
    unfinished.rename(folder)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _export(name: str, module: str, arguments: tuple[str, ...], folder: Path) -> None:
    with start_child(
        module, [str(folder), *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        assert child.stdout
        output = child.stdout.read().decode(errors="replace")
        if child.wait():
            last_line = output.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
            raise DeploymentFault(f"cannot prepare {name}: {last_line}")

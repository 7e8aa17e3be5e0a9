"""Networks in the form that a runtime wants, made once by a child process and then kept."""

import logging
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from reelcap.errors import DeploymentFault
from reelcap.util.processes import start_child

log = logging.getLogger(__name__)


def exported(cache_dir: Path, name: str, module: str, *arguments: str) -> Path:
    """The folder that `python -m module FOLDER *arguments` fills.

    It appears whole or not at all, however many processes want it at once.
    """
    folder = cache_dir / "networks" / name
    if not folder.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not folder.exists():
                    _prepare(folder, module, arguments)
        except OSError as error:
            raise DeploymentFault(f"cannot write to REELCAP_CACHE_DIR: {error}") from None
    return folder


def _prepare(folder: Path, module: str, arguments: tuple[str, ...]) -> None:
    log.info("preparing %s for this machine, once; this may need a download", folder.name)
    unfinished = Path(f"{folder}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    with start_child(
        module, [str(unfinished), *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        assert child.stdout
        output = child.stdout.read().decode(errors="replace")
        if child.wait():
            last_line = output.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
            raise DeploymentFault(f"cannot prepare {folder.name}: {last_line}")
    unfinished.rename(folder)

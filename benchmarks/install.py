"""What the base install costs, and the first caption from an empty cache.

python -m benchmarks.install

It installs the last commit, from a wheel and from a git URL, and needs the network. Sizes are the
files' bytes, in millions.
"""

import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from benchmarks.report import save
from harness.services import ROOT

UV = Path(sys.executable).with_name("uv")
PIP = [sys.executable, "-m", "pip", "--quiet"]
# The installs must not see a checkout, nor the caller's settings.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHONPATH", "REELCAP_", "HF_HUB_CACHE", "HF_ASSETS_CACHE"))
}


def run(*command: object) -> None:
    subprocess.run([*map(str, command)], env=ENVIRONMENT, stdout=sys.stderr, check=True)


def megabytes(folder: Path) -> int:
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return round(sum(path.stat().st_size for path in files) / 1e6)


def new_environment(folder: Path) -> Path:
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


def install_with_uv(source: object, folder: Path) -> int:
    run(UV, "pip", "install", "--quiet", "--python", new_environment(folder), source)
    return megabytes(folder)


def install_with_pip(wheel: Path, folder: Path) -> dict[str, int]:
    """Unlike uv, pip writes bytecode. The Dockerfile's worker is this, less OpenVINO."""
    pip = [*PIP, "--python", new_environment(folder)]
    run(*pip, "install", "--constraint", ROOT / "requirements.lock", wheel)
    installed = megabytes(folder)
    run(*pip, "uninstall", "--yes", "openvino")
    return {"installed_with_pip_mb": installed, "worker_image_packages_mb": megabytes(folder)}


def caption(install: Path, caches: Path) -> dict[str, object]:
    folders = {"HF_HOME": str(caches / "hub"), "REELCAP_CACHE_DIR": str(caches / "reelcap")}
    command = [install / "bin" / "reelcap", "caption", ROOT / "samples" / "cat.mp4"]
    started = time.perf_counter()
    with subprocess.Popen(command, env=ENVIRONMENT | folders, stdout=subprocess.PIPE) as process:
        said = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {
        "caption": said.splitlines()[0],
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "largest_process_mb": round(usage.ru_maxrss * 1024 / 1e6),
    }


def measure(folder: Path) -> dict[str, object]:
    clone, packages, caches = folder / "clone", folder / "packages", folder / "caches"
    run("git", "clone", "--quiet", "--single-branch", ROOT.as_uri(), clone)
    run(UV, "build", "--quiet", "--wheel", "--out-dir", packages, clone)
    (wheel,) = packages.glob("*.whl")
    wheel_mb = megabytes(packages)
    run(*PIP, "download", "--dest", packages, wheel)
    dependencies_mb = megabytes(packages) - wheel_mb
    return {
        "wheel": {
            "packages_mb": wheel_mb + dependencies_mb,
            "installed_mb": install_with_uv(wheel, folder / "wheel"),
            **install_with_pip(wheel, folder / "pip"),
        },
        "git_url": {
            "packages_mb": megabytes(clone / ".git") + dependencies_mb,  # with all of the history
            "installed_mb": install_with_uv(f"git+{clone.as_uri()}", folder / "git"),
        },
        "first_run": caption(folder / "git", caches),
        "weights_download_mb": megabytes(caches / "hub"),
        "prepared_networks_mb": megabytes(caches / "reelcap"),
        "second_run": caption(folder / "git", caches),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        save("install", measure(Path(name)))

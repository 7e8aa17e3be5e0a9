"""Environments that hold only part of what is installed here, made of links and so at no cost."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from harness.services import ROOT, Missing


def build_wheel(folder: Path) -> Path:
    """Builds it from just the files that Docker is given."""
    if not (uv := shutil.which("uv", path=Path(sys.executable).parent)):
        raise Missing("uv is not installed")
    (context := folder / "context").mkdir()
    for name in (ROOT / ".dockerignore").read_text().replace("!", "").split()[1:]:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    subprocess.run([uv, "build", "-q", "--wheel", "-o", folder], cwd=context, check=True)
    return next(folder.glob("*.whl"))


def link_install(
    wheel: Path, folder: Path, extras: Collection[str] = (), without: Collection[str] = ()
) -> list[str]:
    """Installs the wheel with only what it declares, and returns the `reelcap` command."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    (ours,) = metadata.distributions(path=[str(site)])
    for package in _dependencies(ours.requires or [], extras):
        names = {file.parts[0] for file in package.files or []} - {"..", "__pycache__"}
        for name in names - {*os.listdir(site), *without}:
            (site / name).symlink_to(str(package.locate_file(name)))
    main = "import sys, reelcap.cli; sys.exit(reelcap.cli.main())"
    return [str(folder / "bin" / "python"), "-I", "-c", main]


def _dependencies(lines: Iterable[str], extras: Collection[str]) -> Iterator[metadata.Distribution]:
    for needed in map(Requirement, lines):
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            yield (package := metadata.distribution(needed.name))
            yield from _dependencies(package.requires or [], needed.extras)

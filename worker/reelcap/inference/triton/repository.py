"""The files that one run of Triton reads: its models, placed on their devices, and its backend."""

import importlib.util
import json
import shutil
import sysconfig
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from reelcap.errors import UsageError
from reelcap.inference.teachers import public_name
from reelcap.inference.triton import TEACHER
from reelcap.settings import PACKAGE

_STUB = "triton_python_backend_stub"  # Each instance of a model is a process of this program.
# Frames take as long to reach a model's process as a GPU takes to encode them, so two take turns.
_INSTANCES_PER_GPU = {"frame_encoder": 2}


@dataclass(frozen=True)
class Models:
    folder: Path
    instances: Counter[str]

    def reload(self, name: str) -> None:
        """A Triton that polls its repository starts a model anew when its code has changed."""
        (self.folder / name / "1" / "model.py").touch()


def model_repository() -> Path:
    packaged = PACKAGE / "model_repo"
    return packaged if packaged.is_dir() else PACKAGE.parent.parent / "model_repo"  # a checkout


def write_models(folder: Path, gpus: Collection[int], teacher_model: str | None) -> Models:
    """Names each model's device, since Triton would otherwise take the CPU if it saw no GPU."""
    instances = Counter[str]()
    for config in sorted(model_repository().glob("*/config.pbtxt")):
        name, text = config.parent.name, config.read_text()
        if name == TEACHER:
            if not teacher_model:
                continue
            shown = json.dumps(public_name(teacher_model), ensure_ascii=False)
            text += f'parameters {{ key: "teacher_model" value {{ string_value: {shown} }} }}\n'
        place = f"kind: KIND_GPU, gpus: {sorted(gpus)}" if gpus else "kind: KIND_CPU"
        count = _INSTANCES_PER_GPU.get(name, 1) if gpus else 1
        instances[name] = count * max(1, len(gpus))
        text += f"instance_group [{{ {place}, count: {count} }}]\n"
        (folder / name / "1").mkdir(parents=True)
        (folder / name / config.name).write_text(text, encoding="utf-8")
        shutil.copyfile(config.parent / "1" / "model.py", folder / name / "1" / "model.py")
        # This keeps Python from writing bytecode, which a polling Triton takes for a new model.
        (folder / name / "1" / "__pycache__").touch()
    return Models(folder, instances)


def triton_home() -> Path:
    wheel = importlib.util.find_spec("pytriton")
    if not (wheel and wheel.origin):
        needs = "Linux, Python 3.11 or 3.12, and the serve extra: pip install 'reelcap[serve]'"
        raise UsageError(f"`reelcap serve` needs {needs}")
    return Path(wheel.origin).parent / "tritonserver"


def write_backends(folder: Path) -> None:
    """The wheel's Python backend lacks the stub for our Python. This joins the two."""
    home, python = triton_home(), sysconfig.get_python_version()
    stub = home / "python_backend_stubs" / python / _STUB
    if not stub.exists():
        problem = f"NVIDIA's Triton wheel has no backend for Python {python}; use 3.11 or 3.12"
        raise UsageError(problem)
    (folder / "python").mkdir(parents=True)
    sources = {source.name: source for source in [*(home / "backends" / "python").iterdir(), stub]}
    for name, source in sources.items():
        (folder / "python" / name).symlink_to(source)

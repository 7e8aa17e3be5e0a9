"""The optional parts of an install, and the one line that says how to add each."""

from importlib.util import find_spec
from typing import Literal

from reelcap.errors import UsageError

Extra = Literal["gpu", "meteor", "serve", "speech", "teacher", "train"]

# What each extra of pyproject.toml makes importable.
MODULES: dict[Extra, tuple[str, ...]] = {
    "gpu": ("torch", "transformers", "open_clip"),
    "meteor": ("pycocoevalcap",),
    "serve": ("pytriton",),
    "speech": ("ctranslate2", "silero_vad", "torch", "transformers"),
    "teacher": ("torch", "torchvision", "transformers", "num2words"),
    "train": ("torch", "transformers", "open_clip", "sklearn"),
}


def has_extra(extra: Extra) -> bool:
    """Imports nothing, so it answers at once."""
    return all(map(find_spec, MODULES[extra]))


def install_command(extra: Extra) -> str:
    return f"pip install 'reelcap[{extra}]'"


def require_extra(extra: Extra, needed_by: str) -> None:
    """Call it before any work, and before importing what the extra holds."""
    if not has_extra(extra):
        raise UsageError(f"{needed_by} needs the {extra} extra: {install_command(extra)}")

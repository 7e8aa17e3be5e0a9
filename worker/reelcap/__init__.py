"""Video captioning. Names are imported on first use, so that the command starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reelcap.errors import BadClip, ErrorCode, ReelcapError

if TYPE_CHECKING:
    from reelcap.captioner import Captioner
    from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure

__all__ = [
    "BadClip",
    "CaptionEvent",
    "Captioner",
    "ClipEvent",
    "ClipFailure",
    "ErrorCode",
    "ReelcapError",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'reelcap' has no attribute {name!r}")
    module = import_module(".captioner" if name == "Captioner" else ".messages", __name__)
    return getattr(module, name)

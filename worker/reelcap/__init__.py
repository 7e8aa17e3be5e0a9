"""Video captioning. Names are imported on first use, so that the command starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reelcap.errors import BadClip, ErrorCode, ReelcapError

if TYPE_CHECKING:
    from reelcap.captioner import Captioner
    from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure
    from reelcap.pipeline.search.ranking import Hit
    from reelcap.sources.live.clips import Gap
    from reelcap.watcher import watch

__all__ = [
    "BadClip",
    "CaptionEvent",
    "Captioner",
    "ClipEvent",
    "ClipFailure",
    "ErrorCode",
    "Gap",
    "Hit",
    "ReelcapError",
    "watch",
]
_MODULES = {
    "Captioner": ".captioner",
    "Gap": ".sources.live.clips",
    "Hit": ".pipeline.search.ranking",
    "watch": ".watcher",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'reelcap' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, ".messages"), __name__), name)

"""What decoding a video will take, and whether there is room for that beside the others."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

_PROCESS_BYTES = 128 * 2**20  # This includes the samples and frames that wait for an event's end.
_BYTES_PER_PIXEL = 24  # A decoder holds about a dozen frames.
_SMALL_BYTES = 192 * 2**20  # 1080p needs less.
_LARGE_BYTES = 256 * 2**20  # 4K needs more.
_SHORT_SECONDS = 120
_SHORT_PIXELS = 1920 * 1080 * 30 * 40  # This takes one core a few seconds.
_TIER_RATIO = 5


@dataclass(frozen=True)
class Cost:
    """A decoder estimates it from the header, and waits for permission to go on."""

    memory_bytes: int = _PROCESS_BYTES
    tier: int = 0  # A short clip is in tier 0, and each further tier takes five times as long.

    @classmethod
    def of(cls, pixels: int, fps: float, seconds: float) -> Self:
        length = max(seconds / _SHORT_SECONDS, pixels * fps * seconds / _SHORT_PIXELS, 1)
        tier = min(math.ceil(math.log(length, _TIER_RATIO)), 4)
        return cls(_PROCESS_BYTES + _BYTES_PER_PIXEL * pixels, tier)

    @property
    def is_light(self) -> bool:
        return not self.tier and self.memory_bytes <= _SMALL_BYTES

    def why_no_room(self, others: Collection[Self], per_tier: int, budget_bytes: int) -> str:
        """No video waits for one of another tier, which could take hours."""
        peers = [other for other in others if other.tier == self.tier and not other.is_light]
        if self.is_light or not peers:
            return ""
        if self.tier and len(peers) >= per_tier:
            return f"all decoders for long videos of tier {self.tier} are busy"
        large = sum(each.memory_bytes > _LARGE_BYTES for each in peers)
        if self.memory_bytes > _LARGE_BYTES and 2 * large >= per_tier:
            return "other very large videos are being decoded"  # Each keeps two cores busy.
        if sum(each.memory_bytes for each in [self, *others]) > budget_bytes:
            return f"decoding_budget_bytes has no room for another video of tier {self.tier}"
        return ""

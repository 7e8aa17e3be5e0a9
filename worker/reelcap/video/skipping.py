"""Leaves undecoded the frames that are not sampled and that no other frame builds on."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import av

_HEVC_LAYERS_BYTE = 21  # of the hvcC record

# It is given the times of the frames to come, in order, and says if the last but one is sampled.
IsWanted = Callable[[Sequence[float]], bool]


class Pending(NamedTuple):
    """A frame that has gone into the decoder and not come out."""

    stamp: int
    duration_ticks: int
    may_be_skipped: bool


class Skipper:
    """FFmpeg drops such frames unseen, so this keeps their places in the order of display."""

    def __init__(self, codec: av.VideoCodecContext, is_wanted: IsWanted) -> None:
        """Times are given to `is_wanted` as stamps."""
        self._codec, self._is_wanted = codec, is_wanted
        self._pending: list[Pending] = []  # in the order of display
        self._is_reordered = False  # until then, the stamps may only give the order of decoding

    @staticmethod
    def suits(codec: av.VideoCodecContext) -> bool:
        if codec.name == "hevc":  # with temporal layers, a higher one may need what FFmpeg drops
            record = codec.extradata or b""
            return len(record) > _HEVC_LAYERS_BYTE and record[_HEVC_LAYERS_BYTE] >> 3 & 7 == 1
        return codec.name == "h264"

    def before_decoding(
        self, packet: "av.Packet[av.VideoStream] | None", next_stamp: int | None
    ) -> None:
        """The next packet's stamp may tell when this frame leaves the screen."""
        may_skip = False
        if packet is not None and packet.pts is not None and not packet.is_discard:
            place = bisect_left(self._pending, (packet.pts,))
            self._is_reordered |= place < len(self._pending)
            if self._is_reordered:
                known = [each.stamp for each in self._pending] + [packet.pts]
                stamps = sorted(known if next_stamp is None else [*known, next_stamp])
                through_next = stamps.index(packet.pts) + 2
                may_skip = through_next <= len(stamps) and not self._is_wanted(
                    stamps[:through_next]
                )
            insort(self._pending, Pending(packet.pts, packet.duration or 0, may_skip))
        self._codec.skip_frame = "NONREF" if may_skip else "DEFAULT"

    def skipped_before(self, stamp: float | None = math.inf) -> Iterator[Pending]:
        """Call with the stamp of each frame that comes out, and without one at the end."""
        while self._pending and stamp is not None and self._pending[0].stamp <= stamp:
            if (pending := self._pending.pop(0)).may_be_skipped and pending.stamp < stamp:
                yield pending

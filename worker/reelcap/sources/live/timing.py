"""A live stream's own clock, and the wall clock that its clips are dated by."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import av

from reelcap.sources.live.clips import utc

JUMP_SECONDS = 10  # Timestamps further apart than this do not belong to one run of video.

_USUAL_FRAME_SECONDS = 0.04
_WAITED_SECONDS = 0.02  # A read that takes this long did not come from a buffer.
_TOLERATED_DRIFT_SECONDS = 0.5
_SLEW_RATE = 0.001  # This is ten times the drift of a poor camera's clock.


@dataclass(frozen=True)
class TimedPacket:
    packet: "av.Packet[av.stream.Stream]"
    seconds: float  # This is when it is shown, by the stream's clock.
    duration_seconds: float
    arrived_at: float


def timed(packets: Iterable["av.Packet[av.stream.Stream]"]) -> Iterator[TimedPacket]:
    """A packet whose timestamp is missing or stuck, as in raw H.264, follows the one before."""
    stamps: dict[int, int | None] = {}
    ends: dict[int, float] = {}
    for packet in packets:
        if not (packet.size and packet.time_base):
            continue
        index, stamp = packet.stream.index, packet.dts if packet.pts is None else packet.pts
        if stamp is None or stamp == stamps.get(index):
            seconds = ends.get(index, 0.0)
        else:
            seconds = float(stamp * packet.time_base)
        duration = float((packet.duration or 0) * packet.time_base) or _USUAL_FRAME_SECONDS
        stamps[index], ends[index] = stamp, seconds + duration
        yield TimedPacket(packet, seconds, duration, time.time())


def backdated(packets: Iterator[TimedPacket], longest_seconds: float) -> Iterator[TimedPacket]:
    """The first packets were held up while FFmpeg probed the stream. This undoes their delay."""
    held: list[TimedPacket] = []
    try:
        for packet in packets:
            held.append(packet)
            has_waited = len(held) > 1 and packet.arrived_at - held[-2].arrived_at > _WAITED_SECONDS
            if has_waited or abs(packet.seconds - held[0].seconds) > longest_seconds:
                break
    finally:  # What came before an error is video too.
        near = [each for each in held if abs(each.seconds - held[0].seconds) <= longest_seconds]
        offset = min((each.arrived_at - each.seconds for each in near), default=0)
        yield from (replace(each, arrived_at=each.seconds + offset) for each in near)
        yield from held[len(near) :]
    del held, near
    yield from packets


class WallClock:
    """Dates clips by when their frames arrived. Those of one run follow each other exactly.

    The frame that came soonest for its timestamp met the least delay, so it sets the offset.
    """

    def __init__(self, not_before: float, max_lag_seconds: float) -> None:
        self._end, self._max_lag_seconds = not_before, max_lag_seconds
        self._offset: float | None = None
        self._least_offset = math.inf

    def observe(self, frame: TimedPacket) -> None:
        self._least_offset = min(self._least_offset, frame.arrived_at - frame.seconds)

    def restart(self) -> None:
        self._offset, self._least_offset = None, math.inf

    def date(self, start_seconds: float, end_seconds: float) -> tuple[datetime, datetime]:
        """Returns the times of the clip whose frames were observed since the last call."""
        seen, self._least_offset = self._least_offset, math.inf
        start = self._end
        if self._offset is None or seen - self._offset > self._max_lag_seconds:
            start = max(start, start_seconds + seen)
            self._offset = start - start_seconds
        elif abs(drift := seen - self._offset) > _TOLERATED_DRIFT_SECONDS:
            self._offset += math.copysign(_SLEW_RATE * (end_seconds - start_seconds), drift)
        self._end = max(start + 0.001, end_seconds + self._offset)
        return utc(start), utc(self._end)

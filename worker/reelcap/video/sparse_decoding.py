"""Decodes only the packets that a few frames, far apart, need. Runs in a decoder."""

from collections import deque
from collections.abc import Iterator

from av import VideoFrame

from reelcap.video.timeline import TimedPacket, Timeline

_MAX_HELD_PACKETS, _MAX_HELD_BYTES = 1024, 32 * 2**20
_UNWANTED = -1

Shown = tuple[float, VideoFrame]


class SparseDecoder:
    """Holds the packets since the last key frame, and decodes them if a frame is asked for.

    A codec gives its frames late, so each method yields whichever answers are ready, in order.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._held: deque[TimedPacket] = deque()
        self._held_bytes = 0
        # Wanted packets are numbered. Each time that is asked for waits for one number.
        self._waiting: deque[tuple[float, int]] = deque()
        self._number = self._latest_number = 0
        self._latest: VideoFrame | None = None
        self._has_begun = False  # The codec has been given packets since the last key frame.
        # With intra refresh, a packet is marked as a key frame and cannot be decoded alone.
        self.trusts_key_frames = True

    def hold(self, timed: TimedPacket) -> Iterator[Shown]:
        if timed.packet.is_keyframe and self.trusts_key_frames:
            yield from self._drain()
            self._held.clear()
            self._held_bytes = 0
        self._held.append(timed)
        self._held_bytes += timed.packet.size
        while len(self._held) > _MAX_HELD_PACKETS or self._is_too_large():
            yield from self._decode_next(is_wanted=True)

    def ask(self, seconds: float) -> Iterator[Shown]:
        """Asks for the frame that is on screen then, or the I- or P-frame just before it."""
        ends = [
            count
            for count, timed in enumerate(self._held, 1)
            if timed.seconds <= seconds and not timed.is_reordered
        ]
        count = max(ends, default=int(bool(self._held) and not self._has_begun))
        for left in reversed(range(count)):
            yield from self._decode_next(is_wanted=not left)
        self._waiting.append((seconds, self._number))
        yield from self._answers()

    def finish(self) -> Iterator[Shown]:
        yield from self._drain()
        self._latest_number = self._number  # The last frame stands in for any that are lost.
        yield from self._answers()

    def _is_too_large(self) -> bool:
        return self._held_bytes > _MAX_HELD_BYTES and len(self._held) > 1

    def _decode_next(self, is_wanted: bool) -> Iterator[Shown]:
        packet = self._held.popleft().packet
        self._held_bytes -= packet.size
        self._number += is_wanted
        packet.pts = self._number if is_wanted else _UNWANTED  # The codec passes it to the frame.
        self._has_begun = True
        return self._received(self._timeline.decode(packet, may_skip=not is_wanted))

    def _drain(self) -> Iterator[Shown]:
        if self._has_begun:
            self._has_begun = False
            yield from self._received(self._timeline.drain())
            self.trusts_key_frames &= not self._waiting

    def _received(self, frames: list[VideoFrame]) -> Iterator[Shown]:
        for frame in frames:
            number = self._number if frame.pts is None else frame.pts
            if number != _UNWANTED:
                self._latest, self._latest_number = frame, number
                yield from self._answers()

    def _answers(self) -> Iterator[Shown]:
        while self._latest and self._waiting and self._waiting[0][1] <= self._latest_number:
            yield self._waiting.popleft()[0], self._latest

"""Decodes only the packets that a few frames, far apart, need. Runs in a decoder."""

from collections import deque
from collections.abc import Iterator

from av import VideoFrame

from reelcap.video.timeline import TIME_SLACK_SECONDS, TimedPacket, Timeline

_MAX_HELD_PACKETS, _MAX_HELD_BYTES = 1024, 32 * 2**20
_TICKS_PER_SECOND = 10**6

Shown = tuple[float, VideoFrame]


class SparseDecoder:
    """Holds the packets since the last key frame, and decodes them if a frame is asked for.

    A codec gives its frames late, so each method yields whichever answers are ready, in order.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._held: deque[TimedPacket] = deque()
        self._held_bytes = 0
        self._times: deque[float] = deque(maxlen=2 * _MAX_HELD_PACKETS)  # also of decoded packets
        self._waiting: deque[tuple[float, int]] = deque()  # a time, and the stamp of its frame
        self._latest: VideoFrame | None = None
        self._has_begun = False  # The codec has been given packets since the last key frame.
        # With intra refresh, a packet is marked as a key frame and cannot be decoded alone.
        self.trusts_key_frames = True

    def hold(self, timed: TimedPacket) -> Iterator[Shown]:
        if timed.packet.is_keyframe and self.trusts_key_frames:
            yield from self._drain()
            self._held.clear()
            self._times.clear()
            self._held_bytes = 0
        self._held.append(timed)
        self._times.append(timed.seconds)
        self._held_bytes += timed.packet.size
        while len(self._held) > _MAX_HELD_PACKETS or self._is_too_large():
            yield from self._decode_next(wanted_seconds=timed.seconds)

    def ask(self, seconds: float) -> Iterator[Shown]:
        """Asks for the frame that is on screen then. Times must not fall."""
        if not self._times:
            return
        earlier = (each for each in self._times if each <= seconds + TIME_SLACK_SECONDS)
        shown = max(earlier, default=self._times[0])
        self._waiting.append((seconds, _stamp(shown)))
        places = (place for place, timed in enumerate(self._held, 1) if timed.seconds == shown)
        for _ in range(max(places, default=0)):
            yield from self._decode_next(shown)
        yield from self._answers()

    def finish(self) -> Iterator[Shown]:
        yield from self._drain()
        while self._latest and self._waiting:  # The last frame stands in for any that are lost.
            yield self._waiting.popleft()[0], self._latest

    def _is_too_large(self) -> bool:
        return self._held_bytes > _MAX_HELD_BYTES and len(self._held) > 1

    def _decode_next(self, wanted_seconds: float) -> Iterator[Shown]:
        seconds, packet, _ = self._held.popleft()
        self._held_bytes -= packet.size
        self._has_begun, packet.pts = True, _stamp(seconds)  # The codec passes it to the frame.
        return self._received(self._timeline.decode(packet, may_skip=seconds < wanted_seconds))

    def _drain(self) -> Iterator[Shown]:
        if self._has_begun:
            self._has_begun = False
            yield from self._received(self._timeline.drain())
            self.trusts_key_frames &= not self._waiting

    def _received(self, frames: list[VideoFrame]) -> Iterator[Shown]:
        for frame in frames:
            self._latest = frame
            yield from self._answers()

    def _answers(self) -> Iterator[Shown]:
        frame = self._latest
        while frame and self._waiting and (frame.pts is None or frame.pts >= self._waiting[0][1]):
            yield self._waiting.popleft()[0], frame


def _stamp(seconds: float) -> int:
    return round(min(seconds * _TICKS_PER_SECOND, 2**62))

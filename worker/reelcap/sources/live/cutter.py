"""Cuts one connection's packets into clips, at key frames. Runs in a recorder process."""

import math
from collections.abc import Callable, Sequence

from av.stream import Stream

from reelcap.errors import TryAgain
from reelcap.sources.live.clip_writer import ClipWriter
from reelcap.sources.live.clips import UNFINISHED_SUFFIX, LiveClip
from reelcap.sources.live.protocol import Interrupted, Request
from reelcap.sources.live.timing import JUMP_SECONDS, TimedPacket, WallClock

_KEY_FRAME_WAIT_SECONDS = 120  # This bounds a clip's size when no key frame comes.
_HOLE_SECONDS, _HOLE_FRAMES = 1.5, 4  # A pause longer than both means that frames were lost.
_LATE_SOUND_SECONDS = 1


class Cutter:
    def __init__(
        self,
        request: Request,
        streams: Sequence[Stream],
        max_lag_seconds: float,
        send: Callable[[LiveClip | Interrupted], None],
    ) -> None:
        """`streams` has the picture, and then any sound."""
        self._request, self._streams, self._send = request, streams, send
        self._clock = WallClock(request.recorded_until or 0, max_lag_seconds)
        self._writer: ClipWriter | None = None
        self._extradata: bytes | None = None
        # These are by the stream's clock, and mean nothing while there is no writer.
        self._due_seconds = self._newest_seconds = self._end_seconds = 0.0
        self._frame_seconds = math.inf

    def add(self, timed: TimedPacket) -> None:
        try:
            if timed.packet.stream.index == self._streams[0].index:
                self._add_picture(timed)
            elif self._writer:
                # Sound may trail the picture. A cut does not wait, so it opens the next clip.
                earliest = self._writer.start_seconds - _LATE_SOUND_SECONDS
                if earliest < timed.seconds < self._newest_seconds + JUMP_SECONDS:
                    self._writer.write(timed)
        except TryAgain:
            self._writer = None
            raise

    def finish(self) -> None:
        """Ends the clip in hand. The next one starts at a key frame, and is dated afresh."""
        self._cut(self._end_seconds)
        self._clock.restart()

    def _add_picture(self, frame: TimedPacket) -> None:
        if self._writer and (reason := self._interruption(frame)):
            self.finish()
            self._send(Interrupted(reason))
        if frame.packet.has_sidedata("new_extradata"):  # The camera's settings were changed.
            self._extradata = bytes(frame.packet.get_sidedata("new_extradata"))
        if frame.packet.is_keyframe:
            if not self._writer:
                self._newest_seconds = self._end_seconds = frame.seconds
                self._frame_seconds = math.inf
                self._begin(frame, frame.seconds + self._seconds_to_turn(frame))
            elif frame.seconds + frame.duration_seconds / 2 >= self._due_seconds:
                self._cut(frame.seconds)
                self._begin(frame, self._next_due(frame))
        # A frame that is shown before its clip's key frame needs the clip before to be decoded.
        if self._writer and frame.seconds >= self._writer.start_seconds:
            if frame.seconds > self._newest_seconds:
                self._frame_seconds = frame.seconds - self._newest_seconds
                self._newest_seconds = frame.seconds
            self._end_seconds = max(self._end_seconds, frame.seconds + frame.duration_seconds)
            self._clock.observe(frame)
            self._writer.write(frame)

    def _interruption(self, frame: TimedPacket) -> str | None:
        """A short hole is left in its clip unless a key frame follows, so no frame is wasted."""
        step = frame.seconds - self._newest_seconds
        is_hole = not -_HOLE_SECONDS < step < max(_HOLE_SECONDS, _HOLE_FRAMES * self._frame_seconds)
        if abs(step) > JUMP_SECONDS or (is_hole and frame.packet.is_keyframe):
            return f"the video's timestamps jumped by {step:+.1f} s"
        if frame.seconds > self._due_seconds + _KEY_FRAME_WAIT_SECONDS:
            return "no key frame came; set the camera to send one every few seconds"
        return None

    def _seconds_to_turn(self, frame: TimedPacket) -> float:
        """A run's first clip is cut short, so that the sources' clips do not all end together."""
        turn_at, period = self._request.turn_at, self._request.clip_seconds
        if turn_at is None:
            return period
        return max((turn_at - frame.arrived_at) % period, period / 10)

    def _next_due(self, frame: TimedPacket) -> float:
        """Cuts keep to their turns, however late each key frame is."""
        period = self._request.clip_seconds
        turns = math.ceil((frame.seconds + period / 2 - self._due_seconds) / period)
        return self._due_seconds + turns * period

    def _begin(self, frame: TimedPacket, due_seconds: float) -> None:
        path = self._request.folder / f"{self._request.name}{UNFINISHED_SUFFIX}"
        self._writer = ClipWriter(path, self._streams, frame.seconds, self._extradata)
        self._due_seconds = due_seconds

    def _cut(self, end_seconds: float) -> None:
        writer, self._writer = self._writer, None
        if writer:
            clip = LiveClip(
                *self._clock.date(writer.start_seconds, end_seconds), self._request.name
            )
            writer.finish(self._request.folder / clip.file_name)
            self._send(clip)

"""A video file's frames, each with its time as a player would show it. Runs in a decoder."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import BinaryIO, NamedTuple

import av
from av.codec.hwaccel import HWAccel

from reelcap.video import containers
from reelcap.video.containers import REORDER_SECONDS, until_damage
from reelcap.video.protocol import OnProgress
from reelcap.video.skipping import IsWanted, Pending, Skipper
from reelcap.video.streams import codec_for, main_stream

ASSUMED_FPS = 25  # FFmpeg's own guess for a stream without timing
TIME_SLACK_SECONDS = 1e-4  # timestamps are rounded
_MAX_REORDERED = 16  # B-frames in a row
_MATROSKA_DURATION = re.compile(r"(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?)")
_LEAST_SHARE_OF_RATE = 0.9  # of the timestamps' finest rate, that a constant rate has on average

TimedFrame = tuple[float, av.VideoFrame | None]


class TimedPacket(NamedTuple):
    seconds: float
    packet: "av.Packet[av.VideoStream]"
    is_reordered: bool  # It is shown before the frame of an earlier packet, as a B-frame is.

    @property
    def is_key(self) -> bool:
        """An edit list may hide the key frame that a clip builds on."""
        return self.packet.is_keyframe and not self.packet.is_discard


class Timeline:
    """One pass through a file's main video stream."""

    def __init__(
        self,
        file: BinaryIO,
        on_packet: OnProgress,
        is_sparse: bool = False,
        hwaccel: HWAccel | None = None,
    ) -> None:
        self._container = containers.open_for_picture(file, hwaccel)
        self._on_packet = on_packet
        self._stream = stream = main_stream(self._container)
        self._codec = codec_for(stream, is_sparse)
        self._can_skip = Skipper.suits(self._codec)
        self._tick_seconds = float(stream.time_base or 0)
        self._origin = stream.start_time  # the timestamp of time 0
        if self._origin is not None and self._container.start_time is not None:
            # A player's clock starts with whichever stream is first, such as the sound.
            self._origin = round(self._container.start_time / av.time_base / self._tick_seconds)
        self._held: list[av.Packet[av.VideoStream]] = []  # read while seeking, not yet decoded
        self._may_jump = containers.clock_may_jump(self._container)
        self._has_no_pts = self._container.format.name == "avi"  # FFmpeg only guesses them
        self._previous_seconds: float | None = None
        self.fps = float(stream.average_rate or stream.guessed_rate or ASSUMED_FPS)
        self.pixels = self._codec.width * self._codec.height
        self.claimed_seconds = (self._container.duration or 0) / av.time_base  # headers lie
        # At a variable rate, an MP4's header can leave out the time of the last few frames.
        is_variable = self.fps < _LEAST_SHARE_OF_RATE * (stream.base_rate or 0)
        self.longest_seconds = math.inf if is_variable else self.claimed_seconds or math.inf
        self.has_sound = bool(self._container.streams.audio)
        self.decoded_seconds = 0.0
        self.damaged_packets = 0

    @property
    def pixel_aspect(self) -> float:
        """The codec knows its own only once it has decoded a frame."""
        return float(self._stream.sample_aspect_ratio or self._codec.sample_aspect_ratio or 1)

    def close(self) -> None:
        self._container.close()

    def warnings(self, has_read_all: bool) -> tuple[str, ...]:
        if self.damaged_packets:
            return (f"the file is damaged or cut off ({self.damaged_packets} bad packets)",)
        # The stream's own claim where it has one, since the sound may go on for longer.
        claimed = (self._stream.duration or 0) * self._tick_seconds
        if tag := _MATROSKA_DURATION.match(self._stream.metadata.get("DURATION", "")):
            claimed = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
        claimed = claimed or self.claimed_seconds
        if has_read_all and not self._may_jump and self.decoded_seconds < 0.97 * claimed - 0.5:
            ends = f"the picture ends at {self.decoded_seconds:.1f} s of a stated {claimed:.1f} s"
            return (f"{ends}; the file may be cut off",)
        return ()

    def seek(self, seconds: float) -> None:
        """Seeks to that time or before it, in most formats. A file without timing cannot seek."""
        if self._may_jump:
            self._skip_to(seconds)
        elif seconds > 0 and self._origin is not None and self._tick_seconds:
            with suppress(av.FFmpegError, OSError):
                ticks = int(min(seconds / self._tick_seconds, 2**62))
                self._container.seek(self._origin + ticks, stream=self._stream)

    def reaches(self, seconds: float) -> bool:
        """Whether any frame is shown after that time; found without decoding."""
        if not self._may_jump:
            self.seek(seconds)
        for _, packet in self._timed_packets():
            # Packets are timed as they are decoded, which at a variable rate can be long before.
            delay_ticks = 0 if packet.pts is None or packet.dts is None else packet.pts - packet.dts
            long_delay_seconds = max(0, delay_ticks * self._tick_seconds - REORDER_SECONDS)
            if self.decoded_seconds + long_delay_seconds > seconds:
                return True
        return False

    def frames(self, is_wanted: IsWanted) -> Iterator[TimedFrame]:
        """Frames that are not wanted may come as None."""

        def is_wanted_by_stamps(stamps: Sequence[float]) -> bool:
            origin = self._origin
            return origin is None or is_wanted([(s - origin) * self._tick_seconds for s in stamps])

        can_skip = self._can_skip and not (self._may_jump or self._has_no_pts)
        skipper = Skipper(self._codec, is_wanted_by_stamps)
        for packet, following in pairwise(chain(self._held, self._packets(), [None])):
            if can_skip:
                skipper.before_decoding(packet, None if following is None else following.pts)
            for frame in self._decode(packet):
                yield from self._placeholders(skipper.skipped_before(frame.pts))
                stamp = frame.dts if self._has_no_pts else frame.pts
                yield self._advance(stamp, frame.duration), frame
        yield from self._placeholders(skipper.skipped_before())

    def packets(self) -> Iterator[TimedPacket]:
        """Gives each packet with the time at which it is shown, and decodes none."""
        seconds, latest_stamp, reordered = 0.0, -math.inf, 0
        for packet in chain(self._held, self._packets()):
            if not (packet and packet.size):
                continue
            self.damaged_packets += packet.is_corrupt
            stamp = packet.dts if self._has_no_pts else packet.pts
            is_earlier = stamp is not None and stamp < latest_stamp and not packet.is_keyframe
            reordered = reordered + 1 if is_earlier and reordered < _MAX_REORDERED else 0
            if not reordered:
                seconds = self._advance(stamp, packet.duration)
                latest_stamp = -math.inf if stamp is None else stamp
            early_ticks = latest_stamp - (stamp or 0) if reordered else 0
            yield TimedPacket(seconds - early_ticks * self._tick_seconds, packet, bool(reordered))

    def decode(self, packet: "av.Packet[av.VideoStream]", may_skip: bool) -> list[av.VideoFrame]:
        """Takes what `packets` gave, from a key frame on."""
        self._codec.skip_frame = "NONREF" if may_skip and self._can_skip else "DEFAULT"
        return self._decode(packet)

    def drain(self) -> list[av.VideoFrame]:
        """Gives the frames that the codec still holds, and readies it for any key frame."""
        frames = self._decode(None)
        self._codec.flush_buffers()
        return frames

    def _placeholders(self, skipped: Iterable[Pending]) -> Iterator[TimedFrame]:
        return ((self._advance(frame.stamp, frame.duration_ticks), None) for frame in skipped)

    def _decode(self, packet: "av.Packet[av.VideoStream] | None") -> list[av.VideoFrame]:
        with until_damage():
            frames = self._codec.decode(packet)
            is_flagged = packet is not None and packet.is_corrupt
            self.damaged_packets += is_flagged or any(frame.is_corrupt for frame in frames)
            return frames
        self.damaged_packets += 1
        return []

    def _skip_to(self, seconds: float) -> None:
        """Where the clock may start again, a timestamp names no one place, so read up to it."""
        clock = (self._origin, self.decoded_seconds)
        for time_seconds, packet in self._timed_packets():
            if packet.is_keyframe and time_seconds < seconds - REORDER_SECONDS:
                self._held, clock = [], (self._origin, time_seconds)
            self._held.append(packet)
            if time_seconds >= seconds:
                break
        (self._origin, self.decoded_seconds), self._previous_seconds = clock, None

    def _timed_packets(self) -> Iterator[tuple[float, "av.Packet[av.VideoStream]"]]:
        for packet in self._packets():
            if packet and packet.size:
                stamp = packet.pts if packet.dts is None else packet.dts
                yield self._advance(stamp, packet.duration), packet

    def _packets(self) -> Iterator["av.Packet[av.VideoStream] | None"]:
        with until_damage():
            for packet in self._container.demux(self._stream):
                self._on_packet(self.decoded_seconds)
                yield packet
            return
        self.damaged_packets += 1
        yield None  # which flushes the decoder

    def _advance(self, stamp: int | None, duration_ticks: int | None) -> float:
        """Where a timestamp is missing, runs backwards or jumps, time goes on by the frame."""
        self._origin = stamp if self._origin is None else self._origin
        seconds = self.decoded_seconds
        if stamp is not None and self._origin is not None:
            stamped = (stamp - self._origin) * self._tick_seconds
            step = 0 if self._previous_seconds is None else stamped - self._previous_seconds
            if self._may_jump and containers.is_clock_jump(step):
                self._origin = stamp - round(seconds / self._tick_seconds)
            elif self._leaps_past_the_end(stamped, step):
                self.damaged_packets += 1
            elif step >= 0 or not self._previous_seconds:  # decoding may begin before time 0
                seconds = max(0, stamped)
        self._previous_seconds = seconds
        stated_seconds = (duration_ticks or 0) * self._tick_seconds
        self.decoded_seconds = seconds + (stated_seconds or 1 / self.fps)
        return seconds

    def _leaps_past_the_end(self, stamped_seconds: float, step_seconds: float) -> bool:
        """One damaged timestamp could otherwise hold the frame before it on screen for hours."""
        overshoot = min(step_seconds, stamped_seconds - self.longest_seconds)
        return overshoot >= containers.LONGEST_PAUSE_SECONDS

"""Samples a time window, at even steps or at its key frames. Runs in a decoder."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile, pairwise
from typing import BinaryIO, TypeVar

import numpy as np
from av import VideoFrame

from reelcap.errors import BadClip, ErrorCode
from reelcap.video import nvdec
from reelcap.video.cost import Cost
from reelcap.video.key_frames import LEAST_GAP_SECONDS, frames_at, key_frames
from reelcap.video.picture_timeline import PictureTimeline, needs_pillow
from reelcap.video.pictures import PictureMaker, orientation
from reelcap.video.protocol import OnProgress, Sampling, VideoFacts
from reelcap.video.sample_clock import SampleClock
from reelcap.video.sparse_decoding import Shown
from reelcap.video.timeline import TIME_SLACK_SECONDS, TimedFrame, TimedPacket, Timeline

_PAUSE_SECONDS = 0.5  # A recorder that stores no frame for this long stores only changes.

_Timed = TypeVar("_Timed", TimedFrame, TimedPacket)


@dataclass(frozen=True)
class Sample:
    time_seconds: float
    picture: np.ndarray  # (side, side, 3), uint8
    frame: VideoFrame | None = None  # The picture was made from it. It is large, so keep few.


class Sampler:
    def __init__(
        self, file: BinaryIO, sampling: Sampling, max_seconds: float, on_packet: OnProgress
    ) -> None:
        self._open: Callable[[], Timeline | PictureTimeline]
        if needs_pillow(file):
            self._open = partial(PictureTimeline, file, on_packet)
        else:
            # Lone key frames are decoded sooner than a GPU is set up.
            hwaccel = None if sampling.keyframes_only else nvdec.accelerator(file, sampling.device)
            self._open = partial(Timeline, file, on_packet, sampling.keyframes_only, hwaccel)
        self._start, self._end = sampling.start_seconds, sampling.end_seconds or math.inf
        self.sampling, self._max_seconds = sampling, max_seconds
        self._timeline = self._open()
        self._clock = SampleClock(self._timeline.fps, sampling.frame_stride)
        self._shown_since = 0.0  # This is the time of the frame whose end is not yet known.
        self._samples, self._size, self._has_read_all = 0, (0, 0), False

    def close(self) -> None:
        self._timeline.close()

    def cost(self) -> Cost:
        timeline = self._timeline
        seconds = min(self._end, timeline.claimed_seconds) - self._start
        return Cost.of(timeline.pixels, timeline.fps, seconds)

    def lasts(self, seconds: float) -> bool:
        """Tells whether the window is that long. A header that says no is believed unchecked."""
        if self._start + seconds > min(self._end, self._timeline.longest_seconds):
            return False
        is_reached = self._timeline.reaches(self._start + seconds - TIME_SLACK_SECONDS)
        self._rewind()
        return is_reached

    def samples(self) -> Iterator[Sample]:
        if self._timeline.claimed_seconds > self._max_seconds and self.lasts(self._max_seconds + 1):
            raise too_long(self._max_seconds)
        maker, sample = PictureMaker(self.sampling.side), None
        is_sparse = self.sampling.keyframes_only and isinstance(self._timeline, Timeline)
        for seconds, frame in self._key_frames() if is_sparse else self._even_frames():
            if seconds > self._start + self._max_seconds:
                raise too_long(self._max_seconds)
            if not sample:
                width = round(frame.width * self._timeline.pixel_aspect)
                is_transposed = orientation(frame)[0]
                self._size = (frame.height, width) if is_transposed else (width, frame.height)
            picture = sample.picture if sample and sample.frame is frame else maker.picture(frame)
            self._samples += 1
            yield (sample := Sample(seconds, picture, frame))

    def frames_at(self, times_seconds: Sequence[float], slack_seconds: float) -> Iterator[Shown]:
        """Takes ascending times from the window's start on. Past the end, the last frame stays."""
        if isinstance(self._timeline, PictureTimeline):
            return self._timeline.frames_at(times_seconds)
        packets = self._from_before_start(self._packets)
        return frames_at(self._timeline, packets, times_seconds, slack_seconds)

    def _key_frames(self) -> Iterator[Shown]:
        packets, timeline = self._from_before_start(self._packets), self._timeline
        assert isinstance(timeline, Timeline)
        stride = self.sampling.frame_stride
        least_gap = (stride - 0.5) / timeline.fps if stride else LEAST_GAP_SECONDS
        yield from key_frames(timeline, packets, self._start, self._end, least_gap)
        self._has_read_all = timeline.decoded_seconds <= self._end

    def _packets(self, has_sought: bool) -> Iterator[TimedPacket]:
        assert isinstance(self._timeline, Timeline)
        packets = self._timeline.packets()
        return dropwhile(lambda timed: has_sought and not timed.packet.is_keyframe, packets)

    def _even_frames(self) -> Iterator[Shown]:
        latest = None  # Should a sample have been skipped after all, the frame before stands in.
        for start, end, frame in self._frames_in_window():
            if start > self._start + self._max_seconds:
                raise too_long(self._max_seconds)
            latest = frame or latest
            if latest is None:
                continue
            count, first_seconds = self._clock.samples_in(start, end, self._start)
            for index in range(count):
                seconds = first_seconds + index * self._clock.period_seconds
                if self._samples and seconds >= self._end - TIME_SLACK_SECONDS:
                    break
                latest = nvdec.in_memory(latest)
                yield seconds, latest

    def facts(self) -> VideoFacts:
        """Call once `samples` is used up."""
        decoded_seconds = self._timeline.decoded_seconds
        if not self._samples:
            is_outside = self._start or decoded_seconds
            problem = "the time window holds no frame" if is_outside else "no frame can be decoded"
            raise BadClip(ErrorCode.NO_FRAMES, problem)
        # Believe the header only about the part that was not read.
        claimed_seconds = 0 if self._has_read_all else self._timeline.claimed_seconds
        return VideoFacts(
            duration_seconds=max(decoded_seconds, claimed_seconds),
            end_seconds=min(decoded_seconds, self._end),
            width=self._size[0],
            height=self._size[1],
            frames_sampled=self._samples,
            warnings=self._timeline.warnings(self._has_read_all),
        )

    def _is_wanted(self, times_seconds: Sequence[float]) -> bool:
        """Runs a copy of the clock ahead, through the frames that are yet to come out."""
        if not self._samples:
            return True
        clock = copy(self._clock)
        spans = pairwise([self._shown_since, *times_seconds])
        return [clock.samples_in(*span, self._start)[0] for span in spans][-1] > 0

    def _frames_in_window(self) -> Iterator[tuple[float, float, VideoFrame | None]]:
        """Yields each frame with the times at which it comes up and leaves the screen."""
        # The frame that is on screen at the start counts, though it may have come up earlier.
        after_start = self._start + TIME_SLACK_SECONDS
        shown, has_paused = None, False
        for timed in self._from_before_start(lambda _: self._timeline.frames(self._is_wanted)):
            self._shown_since = seconds = timed[0]
            if shown:
                has_paused |= seconds - shown[0] > max(_PAUSE_SECONDS, 2 / self._timeline.fps)
                if seconds > after_start or not self._start:
                    yield shown[0], seconds, shown[1]
            if seconds >= self._end - TIME_SLACK_SECONDS:
                return
            shown = timed
        self._has_read_all, timeline = True, self._timeline
        if has_paused and timeline.has_sound and not timeline.warnings(has_read_all=True):
            # Such a recorder's last picture stays up for as long as the sound goes on.
            timeline.decoded_seconds = max(timeline.decoded_seconds, timeline.claimed_seconds)
        if shown and timeline.decoded_seconds > after_start:
            yield shown[0], timeline.decoded_seconds, shown[1]

    def _from_before_start(self, read: Callable[[bool], Iterator[_Timed]]) -> Iterator[_Timed]:
        """In formats without an index, a seek can land past the key frame that is needed.

        `read` is told whether it begins after a seek.
        """
        margin_seconds = 0.0
        while margin_seconds < self._start:
            self._timeline.seek(self._start - margin_seconds)
            frames = read(True)
            first = next(frames, None)
            if first and first[0] <= self._start + TIME_SLACK_SECONDS:
                self._timeline.damaged_packets = 0  # those before the key frame
                return chain([first], frames)
            margin_seconds = 4 * margin_seconds + 2
            self._rewind()
        return read(False)

    def _rewind(self) -> None:
        self._timeline.close()
        self._timeline = self._open()


def too_long(max_seconds: float) -> BadClip:
    problem = f"the video is longer than max_duration_seconds ({max_seconds:g})"
    return BadClip(ErrorCode.LIMIT_EXCEEDED, f"{problem}; caption it in windows")

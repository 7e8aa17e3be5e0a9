"""Samples a time window at even steps, or takes stills at given times. Runs in a decoder."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import BinaryIO

import numpy as np
from av import VideoFrame

from reelcap.errors import BadClip, ErrorCode
from reelcap.video.cost import Cost
from reelcap.video.picture_timeline import PictureTimeline, needs_pillow
from reelcap.video.pictures import PictureMaker, orientation
from reelcap.video.protocol import OnProgress, Sampling, StillsRequest, VideoFacts
from reelcap.video.sample_clock import SampleClock
from reelcap.video.timeline import TimedFrame, Timeline

_TIME_SLACK_SECONDS = 1e-4  # timestamps are rounded
_PAUSE_SECONDS = 0.5  # A recorder that stores no frame for this long stores only changes.
_SEEK_SECONDS = 10  # to a nearer time, decoding on is quicker


@dataclass(frozen=True)
class Sample:
    time_seconds: float
    picture: np.ndarray  # (side, side, 3), uint8
    frame: VideoFrame | None = None  # The picture was made from it. It is large, so keep few.


class Sampler:
    def __init__(
        self, file: BinaryIO, sampling: Sampling, max_seconds: float, on_packet: OnProgress
    ) -> None:
        reader: Callable[[BinaryIO, OnProgress], Timeline | PictureTimeline]
        reader = PictureTimeline if needs_pillow(file) else Timeline
        self._open = partial(reader, file, on_packet)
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
        is_reached = self._timeline.reaches(self._start + seconds - _TIME_SLACK_SECONDS)
        self._rewind()
        return is_reached

    def samples(self, crop_bars: bool = True) -> Iterator[Sample]:
        if self._timeline.claimed_seconds > self._max_seconds and self.lasts(self._max_seconds + 1):
            raise too_long(self._max_seconds)
        maker = PictureMaker(self.sampling.side, crop_bars)
        latest = None  # Should a sample have been skipped after all, the frame before stands in.
        for start, end, frame in self._frames_in_window():
            if start > self._start + self._max_seconds:
                raise too_long(self._max_seconds)
            latest = frame or latest
            if latest is None:
                continue
            count, first_seconds = self._clock.samples_in(start, end, self._start)
            if count and not self._samples:
                width = round(latest.width * self._timeline.pixel_aspect)
                is_transposed = orientation(latest)[0]
                self._size = (latest.height, width) if is_transposed else (width, latest.height)
            if count:
                yield from self._repeated(
                    Sample(first_seconds, maker.picture(latest), latest), count
                )

    def _repeated(self, first: Sample, count: int) -> Iterator[Sample]:
        for index in range(count):
            seconds = first.time_seconds + index * self._clock.period_seconds
            if self._samples and seconds >= self._end - _TIME_SLACK_SECONDS:
                return
            if seconds > self._start + self._max_seconds:
                raise too_long(self._max_seconds)
            self._samples += 1
            yield Sample(seconds, first.picture, first.frame)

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
        after_start = self._start + _TIME_SLACK_SECONDS
        shown, has_paused = None, False
        for timed in self._frames_from_before_start():
            self._shown_since = seconds = timed[0]
            if shown:
                has_paused |= seconds - shown[0] > max(_PAUSE_SECONDS, 2 / self._timeline.fps)
                if seconds > after_start or not self._start:
                    yield shown[0], seconds, shown[1]
            if seconds >= self._end - _TIME_SLACK_SECONDS:
                return
            shown = timed
        self._has_read_all, timeline = True, self._timeline
        if has_paused and timeline.has_sound and not timeline.warnings(has_read_all=True):
            # Such a recorder's last picture stays up for as long as the sound goes on.
            timeline.decoded_seconds = max(timeline.decoded_seconds, timeline.claimed_seconds)
        if shown and timeline.decoded_seconds > after_start:
            yield shown[0], timeline.decoded_seconds, shown[1]

    def _frames_from_before_start(self) -> Iterator[TimedFrame]:
        """In formats without an index, a seek can land past the key frame that is needed."""
        margin_seconds = 0.0
        while margin_seconds < self._start:
            self._timeline.seek(self._start - margin_seconds)
            frames = self._timeline.frames(self._is_wanted)
            first = next(frames, None)
            if first and first[0] <= self._start + _TIME_SLACK_SECONDS:
                self._timeline.damaged_packets = 0  # those before the key frame
                return chain([first], frames)
            margin_seconds = 4 * margin_seconds + 2
            self._rewind()
        return self._timeline.frames(self._is_wanted)

    def _rewind(self) -> None:
        self._timeline.close()
        self._timeline = self._open()


def too_long(max_seconds: float) -> BadClip:
    problem = f"the video is longer than max_duration_seconds ({max_seconds:g})"
    return BadClip(ErrorCode.LIMIT_EXCEEDED, f"{problem}; caption it in windows")


def stills(
    open_sampler: Callable[[Sampling], Sampler], request: StillsRequest
) -> Iterator[np.ndarray]:
    """Yields the first sample from each time on, or else the clip's last. Times must ascend."""
    waiting = list(request.times_seconds)
    while waiting:
        # The window has an end, since the whole video may be past the limit on length.
        with closing(open_sampler(Sampling(request.side, waiting[0], waiting[-1] + 1))) as sampler:
            last = None
            for last in sampler.samples(crop_bars=False):
                while waiting and waiting[0] <= last.time_seconds:
                    del waiting[0]
                    yield last.picture
                if not waiting or waiting[0] > last.time_seconds + _SEEK_SECONDS:
                    break
            else:
                yield from [last.picture] * len(waiting) if last else []
                return

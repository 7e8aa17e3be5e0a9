"""Takes every nth frame of a time window, or stills at given times. Runs in a decoder."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np

from reelcap.errors import BadClip, ErrorCode
from reelcap.video.pictures import PictureMaker, orientation
from reelcap.video.protocol import OnProgress, Sampling, StillsRequest, VideoFacts
from reelcap.video.timeline import TimedFrame, Timeline

_USUAL_STRIDE = 10
_TIME_SLACK_SECONDS = 1e-4  # timestamps are rounded
_SEEK_SECONDS = 10  # to a nearer time, decoding on is quicker


@dataclass(frozen=True)
class Sample:
    time_seconds: float
    picture: np.ndarray  # (side, side, 3), uint8


class Sampler:
    def __init__(
        self, file: BinaryIO, sampling: Sampling, max_seconds: float, on_packet: OnProgress
    ) -> None:
        self._open = partial(Timeline, file, on_packet)
        self._start, self._end = sampling.start_seconds, sampling.end_seconds or math.inf
        self._side, self._max_seconds = sampling.side, max_seconds
        self._timeline = self._open()
        usual_stride = min(_USUAL_STRIDE, max(1, math.floor(self._timeline.fps)))
        self._stride = sampling.frame_stride or usual_stride
        self._frames = 0  # of the window, so far
        self._samples, self._size, self._has_read_all = 0, (0, 0), False

    def close(self) -> None:
        self._timeline.close()

    def lasts(self, seconds: float) -> bool:
        """Tells whether the window is that long. A header that says no is believed unchecked."""
        if self._start + seconds > min(self._end, self._timeline.claimed_seconds or math.inf):
            return False
        is_reached = self._timeline.reaches(self._start + seconds - _TIME_SLACK_SECONDS)
        self._rewind()
        return is_reached

    def samples(self, crop_bars: bool = True) -> Iterator[Sample]:
        if self._timeline.claimed_seconds and self.lasts(self._max_seconds + 1):
            raise too_long(self._max_seconds)
        maker = PictureMaker(self._side, crop_bars)
        for time_seconds, frame in self._frames_in_window():
            if time_seconds > self._start + self._max_seconds:
                raise too_long(self._max_seconds)
            self._frames += 1
            # Should a sample have been skipped after all, the next frame stands in.
            if frame is None or self._frames <= self._samples * self._stride:
                continue
            if not self._samples:
                width = round(frame.width * self._timeline.pixel_aspect)
                is_transposed = orientation(frame)[0]
                self._size = (frame.height, width) if is_transposed else (width, frame.height)
            self._samples += 1
            yield Sample(time_seconds, maker.picture(frame))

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

    def _is_wanted(self, frames_before: int) -> bool:
        return not self._samples or (self._frames + frames_before) % self._stride == 0

    def _frames_in_window(self) -> Iterator[TimedFrame]:
        has_begun = False
        for time_seconds, frame in self._frames_from_before_start():
            if time_seconds >= self._end - _TIME_SLACK_SECONDS:
                return
            # The frame that is on screen at the start counts, though it may have come up earlier.
            has_begun |= self._timeline.decoded_seconds > self._start + _TIME_SLACK_SECONDS
            if has_begun:
                yield max(time_seconds, self._start), frame
        self._has_read_all = True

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

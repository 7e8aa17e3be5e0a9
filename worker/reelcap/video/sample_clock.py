"""Says when to sample, so that each picture weighs as much as its time on screen."""

import math

_USUAL_STRIDE = 10
_MAX_FPS = 120  # Some recorders state their clock's rate, such as 1,000, as the frame rate.
_JITTER = 0.25  # of a frame's time, by which frames of a constant rate may differ
_ROUNDING_SECONDS = 1e-3


class SampleClock:
    """Counts frames while they come at a constant rate, and time from the first that does not.

    Counting is exact whatever rate the header states, and however the timestamps are rounded.
    """

    def __init__(self, stated_fps: float, stride: int | None) -> None:
        usual_stride = min(_USUAL_STRIDE, max(1, math.floor(stated_fps)))
        self._stride = stride or usual_stride
        self._longest_frame_seconds = (1 + _JITTER) / usual_stride
        self._stated_frame_seconds = 1 / min(max(stated_fps, 1), _MAX_FPS)
        self._counted_frames, self._counted_seconds = 0, 0.0
        self._is_counting = True
        self._last_sample_seconds: float | None = None

    def samples_in(self, start: float, end: float, window_start: float) -> tuple[int, float]:
        """Takes each frame's time on screen, in turn.

        Returns the number of its samples and the first one's time. They are `period_seconds` apart.
        """
        self._is_counting = self._is_counting and self._is_steady(end - start)
        shown = max(start, window_start)
        if self._is_counting:
            is_sampled = self._counted_frames % self._stride == 0
            self._counted_frames += 1
            self._counted_seconds += end - start
            if is_sampled:
                self._last_sample_seconds = shown
            return int(is_sampled), shown
        period, last = self.period_seconds, self._last_sample_seconds
        due = shown if last is None else last + period
        # A frame whose timestamp is only a little late is the one that was due.
        late_seconds = _JITTER * min(period / self._stride, 1 / _USUAL_STRIDE)
        count = math.ceil((end - due - late_seconds) / period)
        if count := max(count, int(last is None)):
            self._last_sample_seconds = due + (count - 1) * period
        return count, due

    @property
    def period_seconds(self) -> float:
        if self._counted_frames < _USUAL_STRIDE:
            return self._stride * self._stated_frame_seconds
        return self._stride * max(self._counted_seconds / self._counted_frames, 1 / _MAX_FPS)

    def _is_steady(self, seconds: float) -> bool:
        usual = self._counted_seconds / self._counted_frames if self._counted_frames else seconds
        is_usual = abs(seconds - usual) <= _JITTER * usual + _ROUNDING_SECONDS
        return is_usual and seconds <= self._longest_frame_seconds

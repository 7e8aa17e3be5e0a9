"""Chooses frames that are cheap to decode, for `keyframes_only` and stills. Runs in a decoder."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from reelcap.video.sparse_decoding import Shown, SparseDecoder
from reelcap.video.timeline import TIME_SLACK_SECONDS, TimedPacket, Timeline

LEAST_GAP_SECONDS = 0.95  # A key frame that follows a sample sooner is passed over.
_LONGEST_GAP_SECONDS = 5.1  # A longer one is filled with other frames.
_STEP_SECONDS = 2.5  # between those


def key_frames(
    timeline: Timeline, packets: Iterable[TimedPacket], start: float, end: float, least_gap: float
) -> Iterator[Shown]:
    """Yields the window's key frames, and other frames where those are too far apart."""
    decoder, count, last = SparseDecoder(timeline), 0, start

    def sample(seconds: float) -> Iterator[Shown]:
        nonlocal count, last
        count, last = count + 1, seconds
        return decoder.ask(seconds)

    def fill_until(seconds: float) -> Iterator[Shown]:
        while min(seconds, end) > last + _LONGEST_GAP_SECONDS:
            yield from sample(last + _STEP_SECONDS)

    latest_seconds = -math.inf
    for timed in packets:
        if timed.seconds >= end - TIME_SLACK_SECONDS:
            break
        yield from fill_until(latest_seconds := max(latest_seconds, timed.seconds))
        yield from decoder.hold(timed)
        is_due = timed.seconds + TIME_SLACK_SECONDS >= last + (least_gap if count else 0)
        if is_due and timed.is_key and decoder.trusts_key_frames:
            yield from sample(timed.seconds)
    end = min(end, timeline.decoded_seconds)
    yield from fill_until(end)
    # A clip's first frame is often black, so it is not left to stand for the rest.
    if end > start and (not count or (count == 1 and latest_seconds > last + least_gap)):
        yield from sample((last + end) / 2)
    yield from decoder.finish()


def frames_at(
    timeline: Timeline, packets: Iterable[TimedPacket], times: Sequence[float], slack_seconds: float
) -> Iterator[Shown]:
    """Yields a frame for each of the ascending times: a key frame, if one is within the slack."""
    decoder, waiting, latest_seconds = SparseDecoder(timeline), deque(times), -math.inf
    for timed in packets:
        # B-frames come after the frame that they are shown before.
        if not timed.is_reordered:
            complete_seconds = timed.seconds if timed.packet.is_keyframe else latest_seconds
            latest_seconds = timed.seconds
            while waiting and complete_seconds > waiting[0] + slack_seconds + TIME_SLACK_SECONDS:
                yield from decoder.ask(waiting.popleft())
        if not waiting:
            break
        yield from decoder.hold(timed)
        while waiting and timed.is_key and timed.seconds >= waiting[0] - slack_seconds:
            waiting.popleft()
            yield from decoder.ask(timed.seconds)
    for seconds in waiting:
        yield from decoder.ask(seconds)
    yield from decoder.finish()

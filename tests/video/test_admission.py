"""Long and large videos get decoders within a budget, and keep no other clip waiting."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.fixtures import mosaic, write_clip
from reelcap.errors import Postponed
from reelcap.settings import DecoderSettings
from reelcap.video.cost import Cost
from reelcap.video.decoder_pool import DecoderPool
from tests.conftest import CAT
from tests.frames import decode

BUDGET = DecoderSettings().decoding_budget_bytes


def admitted(costs, decoders=2):
    running = []
    for cost in costs:
        running += [cost] * (not cost.why_no_room(running, decoders, BUDGET))
    return running


def test_8k_clips_stay_within_the_budget_and_leave_room_for_small_ones():
    large, small = Cost.of(7680 * 4320, 25, 2), Cost.of(1920 * 1080, 30, 10)
    assert admitted([large] * 14 + [small], 16) == [large, large, small]


def test_4k_clips_get_two_cores_each():
    large, small = Cost.of(3840 * 2160, 25, 2), Cost.of(2560 * 1440, 30, 10)
    assert admitted([large, large, small]) == [large, small]
    assert admitted([large] * 3, decoders=4) == [large] * 2


def test_a_video_beyond_the_budget_still_runs_alone():
    huge = Cost(memory_bytes=2 * BUDGET)
    assert admitted([huge, huge]) == [huge]


def test_a_video_of_minutes_does_not_wait_for_videos_of_hours():
    film, talk = Cost.of(640 * 360, 25, 7200), Cost.of(640 * 360, 25, 300)
    assert admitted([film] * 5 + [talk]) == [film, film, talk]


@pytest.mark.parametrize("may_postpone", [True, False])
def test_a_long_video_gets_its_decoder_when_another_is_done(tmp_path, may_postpone):
    long = write_clip(tmp_path / "long.mp4", [mosaic(n // 20) for n in range(130)], 1)
    has_begun, may_end = threading.Event(), threading.Event()
    pool = DecoderPool(DecoderSettings(decoders=1), may_postpone)
    with closing(pool), ThreadPoolExecutor() as threads:
        first = threads.submit(
            decode, pool, long, on_chunk=lambda _: has_begun.set() or may_end.wait(60)
        )
        assert has_begun.wait(60)
        assert decode(pool, CAT)[0]
        second = threads.submit(decode, pool, long)
        if may_postpone:
            with pytest.raises(Postponed, match="long videos"):
                second.result()
        assert second.done() == may_postpone
        may_end.set()
        facts = first.result()[1]
        assert (decode(pool, long) if may_postpone else second.result())[1] == facts

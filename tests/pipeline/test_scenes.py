import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reelcap.pipeline.scenes import find_scenes
from reelcap.util.arrays import unit
from reelcap.video.protocol import Shot

A, B, C, BLANK = *np.eye(3, dtype=np.float32), np.zeros(3, np.float32)


def scenes(*shots, events=(), **options):
    bounds = np.cumsum([0, *(seconds for _, seconds in shots)]).tolist()
    marked = [Shot(start, 0, n in events) for n, start in enumerate(bounds[:-1])]
    return find_scenes(
        marked, bounds, [np.stack([feature for feature, _ in shots])], [BLANK], **options
    )


def test_a_dialogue_is_one_scene_and_what_follows_another():
    found = scenes(*[(A, 2), (B, 2)] * 5, (C, 15))
    assert [scene.start_seconds for scene in found] == [0, 20]


def test_brief_shots_that_are_only_somewhat_alike_stay_apart():
    assert len(scenes((unit(A + C), 6), (unit(B + C), 6))) == 2


def test_a_small_difference_parts_no_long_shots():
    assert len(scenes((A, 600), (unit(A + B / 3), 600))) == 1


def test_shots_are_joined_only_up_to_the_bound():
    found = scenes(*[(A, 4)] * 6, longest_seconds=12)
    assert [scene.end_seconds for scene in found] == [12, 24]


def test_an_event_never_joins_the_quiet_beside_it():
    found = scenes((A, 300), (A, 60), (A, 2), (A, 300), events=(1, 2))
    assert [scene.end_seconds for scene in found] == [300, 362, 662]


def test_a_fade_is_passed_over_but_a_long_blank_is_a_scene_of_its_own():
    found = scenes((A, 20), (BLANK, 1), (A, 20), (BLANK, 10))
    assert [(scene.end_seconds, scene.is_blank) for scene in found] == [
        (41, False),
        (51, True),
    ]


@given(st.lists(st.tuples(st.sampled_from([A, B, C, BLANK]), st.integers(0, 30)), min_size=1))
def test_scenes_cover_the_timeline(shots):
    found = scenes(*shots)
    ends = [scene.end_seconds for scene in found]
    assert [scene.start_seconds for scene in found] == [0, *ends[:-1]]
    assert ends[-1] == sum(seconds for _, seconds in shots)

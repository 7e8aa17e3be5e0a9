from hypothesis import given
from hypothesis import strategies as st

from reelcap.speech.segments import grouped, timed_words


def test_a_pause_or_the_end_of_a_sentence_ends_a_segment():
    times = [(0, 1), (1, 2), (2, 3), (5, 6)]
    segments = grouped(timed_words("Good morning. Well hello", times, 60, 90))
    assert [tuple(dict(each).values()) for each in segments] == [
        (60, 62, "Good morning."),
        (62, 63, "Well"),
        (65, 66, "hello"),
    ]


@given(st.lists(st.text("ab.,", min_size=1, max_size=9), min_size=5, max_size=200))
def test_words_without_times_share_their_window_in_short_segments(words):
    segments = list(grouped(timed_words(" ".join(words), [], 10, 40)))
    assert " ".join(each.text for each in segments).split() == words
    times = [time for each in segments for time in (each.start_seconds, each.end_seconds)]
    assert (times[0], times[-1], times) == (10, 40, sorted(times))
    assert all(len(each.text) <= 84 for each in segments)
    assert all(each.end_seconds - each.start_seconds <= 6 for each in segments)

import pytest

from reelcap.messages import SpeechSegment
from reelcap.pipeline.search.phrases import PhraseFinder

SPEECH = [
    SpeechSegment(start_seconds=start, end_seconds=start + 4, text=text)
    for start, text in {
        0: "Now mix the flour with warm water,",
        4: "and bake the bread for an hour. The",
        60: "Strikers scored in the last minute.",
        90: "That bread is good.",
    }.items()
]


@pytest.mark.parametrize(
    ("query", "starts"),
    [
        ("MIX THE FLOUR!", [0.5]),
        ("warm water and bake", [2.7]),
        ("the striker scores", [60]),
        ("mix the flower with warm water", [0.5]),
        ("bread baking", [4.5]),
        ("bread", [5.6, 91]),
        ("in the last minute", [61.8]),
        ("in the last war", []),
        ("an hour the strikers", []),
        ("the bead", []),
        ("the water is cold", []),
    ],
)
def test_a_phrase_is_found_at_its_own_time(query, starts):
    found = sorted(mention.start_seconds for mention in PhraseFinder(query).mentions(SPEECH))
    assert found == pytest.approx(starts, abs=0.4)


def test_the_exact_words_outrank_misheard_or_scattered_ones():
    def log_odds(text):
        speech = [SpeechSegment(start_seconds=0, end_seconds=5, text=text)]
        (mention,) = PhraseFinder("warm water please").mentions(speech)
        return mention.log_odds

    others = ["warm waiter please", "please warm water", "warm up some water please"]
    assert log_odds("warm water please") > max(map(log_odds, others))

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reelcap.bundles.vocabulary import split_words
from reelcap.captioning.teacher_answers import as_caption, first_sentence
from reelcap.captioning.wording import read_blocked_phrases
from reelcap.settings import GenerationSettings

BLOCKED = read_blocked_phrases(GenerationSettings().blocked_words)


def caption(answer, gender_neutral=False):
    sentence = first_sentence(answer)
    return sentence and as_caption(sentence, BLOCKED, {"skateboarder"}, gender_neutral)


@pytest.mark.parametrize(
    "answer",
    [
        " A dog runs on a beach. It is happy.",
        "The video shows a dog runs on a beach",
        'Sure! Here is a caption: "A dog runs on a beach."',
        "**Caption:** A dog runs on a beach\n\nI hope that helps!",
        "<think>Is it a cat? No.</think>\nA dog runs on a beach.",
        "In this video, a dog runs on a beach, suggesting a holiday.",
        "A dog runs on a beach with a",
        "In this image I can see a dog runs on a beach.",
        "A screenshot of a dog runs on a beach with a dog in it.",
        "```\nA dog runs on a beach\n```",
        "A dog runs on a beach 🐕",
    ],
)
def test_an_answer_is_cut_to_its_first_plain_sentence(answer):
    assert caption(answer) == "a dog runs on a beach"


def test_commas_between_adjectives_and_known_capitals_are_no_reason_to_cut():
    assert caption("A small, smiling child waves.") == "a small smiling child waves"
    assert caption("Skateboarder in a T-shirt on TV.") == "skateboarder in a t shirt on tv"


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "...",
        "Yes.",
        "Unable to process the image.",
        "There is no image provided.",
        "Not sure.",
        "dog dog dog dog dog dog",
        "xq zzv krrp wub",
        "I'm sorry, but I cannot see any image.",
        "As an AI, I cannot watch videos.",
        "The image is not visible to me, so I cannot describe it.",
        "<think>It could be a dog or",
        "一只狗在海滩上奔跑。",
        "a dog and " * 500,
    ],
)
def test_nonsense_and_refusals_are_no_sentence(answer):
    assert first_sentence(answer) is None


@pytest.mark.parametrize(
    "answer",
    [
        "An Asian woman is cooking.",
        "A black man is cooking.",
        "A white-skinned man is cooking.",
        "A nigerian man is cooking.",
        "A Tongan man is cooking.",
        "Angela Merkel gives a speech.",
        "Tiger Woods swings a club.",
        "A crowd cheers for Mbappé.",
        "a crowd cheers for beyoncé",
        "a photo of putin's table",
        "A na\u200bked man is running.",
        "Two people are having ｓｅｘ.",  # noqa: RUF001
    ],
)
def test_names_peoples_and_blocked_words_are_never_a_caption(answer):
    assert first_sentence(answer)
    assert caption(answer) is None


def test_gender_neutral_covers_the_teacher():
    assert caption("A woman holds her phone.", True) == "a person holds their phone"
    assert caption("A man waves as he walks.", True) is None


@given(st.text() | st.from_regex(r"A dog runs [ -~]{0,30} on the green grass", fullmatch=True))
def test_a_caption_is_only_words(answer):
    assert (text := caption(answer)) is None or text.split(" ") == split_words(text)

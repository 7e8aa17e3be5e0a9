import pytest

from reelcap.captioning.wording import without_gender


@pytest.mark.parametrize(
    ("gendered", "neutral"),
    [
        ("a man and a woman are talking", "two people are talking"),
        ("a little girl shows a man's dog", "a little child shows a person's dog"),
        (
            "a female singer and a boy with his manual",
            "a singer and a young person with their manual",
        ),
        ("a female athlete runs", "an athlete runs"),
        ("a male character and a woman scientist", "a character and a scientist"),
        ("male and female celebrities", "celebrities"),
        ("a female lion", "a lion"),
        ("a young female sings", "a young person sings"),
        ("a female talking to a male", "a person talking to a person"),
        ("a man enters and a woman models a dress", "a person enters and a person models a dress"),
        ("a fisherman and two waitresses", "a fisher and two servers"),
        ("a bride and groom kiss a baby girl", "two newlyweds kiss a baby"),
        ("a police man and his grandmother", "a police officer and their grandparent"),
    ],
)
def test_neutral_wording_keeps_the_grammar(gendered, neutral):
    assert without_gender(gendered) == neutral


@pytest.mark.parametrize(
    "text", ["iron man", "spider man's mask", "a man made lake", "a lady bug", "people groom a dog"]
)
def test_names_and_things_are_left_alone(text):
    assert without_gender(text) == text

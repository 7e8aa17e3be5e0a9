from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from reelcap import Captioner
from reelcap.bundles.method import Reranker
from reelcap.bundles.vocabulary import pad_sentences
from reelcap.captioning.features import Features
from reelcap.captioning.rerankers import Candidate, Rerankers, Sentences, by_outside_tags
from reelcap.captioning.tagger import Tagger, centre
from reelcap.captioning.vote import joined, majority_vote
from reelcap.errors import UsageError
from reelcap.inference.local import LocalInference
from reelcap.settings import CaptionerSettings
from reelcap.util.arrays import unit
from tests.conftest import CAT
from tests.frames import pictures


@pytest.fixture(scope="module")
def bundle(msrvtt):
    """These rerankers read the tables of a bundle with neighbours."""
    return msrvtt


@pytest.fixture(scope="module")
def cat(bundle, pool):
    inference, frames = LocalInference(bundle, CaptionerSettings()), pictures(pool, CAT)[0][:1]
    encoders = bundle.encoders({"second-similarity": 1})
    pooled = Features(*(unit(inference.encode_frames(frames, encoder)) for encoder in encoders))
    return Tagger(bundle.manifest.method, bundle.arrays).tag(centre(pooled, bundle.part("means")))


@pytest.fixture
def score(bundle, cat):
    def score(reranker, *texts, **voted):
        tags = np.array([[voted.get(tag, 0) for tag in bundle.lexicon.tags]])
        words = pad_sentences([bundle.lexicon.ids(text.split()) for text in texts])
        tagged = replace(cat, voted=tags) if voted else cat
        sentences = Sentences(words, -np.arange(len(texts), dtype=float), tagged, 0)
        return Rerankers(bundle).scores(sentences, [reranker])[reranker].tolist()

    return score


def test_tagmatch_sums_and_tagmatch_mean_averages_tags_in_any_form(score):
    texts, tags = ["dogs are playing", "a dog and a dog", "a car"], {"dog": 0.6, "play": 0.3}
    assert score("tagmatch", *texts, **tags) == pytest.approx([0.9, 0.6, 0])
    assert score("tagmatch-mean", *texts, **tags) == pytest.approx([0.45, 0.6, 0])


@pytest.mark.parametrize(
    "reranker", ["consensus", "similarity", "second-similarity", "tag-similarity", "support"]
)
def test_a_true_sentence_beats_a_false_one(score, reranker):
    false, true = score(reranker, "a truck is on a road", "a cat is on a bed")
    assert true > false


def test_the_scorers_of_wording(score):
    assert score("repeats", "a game of games", "there is a cat is here", "a cat and a dog") == [
        1,
        1,
        0,
    ]
    claims = ["a man is talking about a cat", "a man and a cat", "a cat is talking", "a cat sits"]
    narrator, man, speech, nothing = score("unseen-person", *claims)
    assert narrator > man > speech > nothing == 0
    usual, odd = score("odd-length", "a cat is sitting on a bed in there", "a cat")
    assert usual < odd
    alone, *alike = score("agreement", "men play golf", "a cat is sitting", "a cat is playing")
    assert alone == 0 < min(alike)


def test_the_tag_that_most_channels_name_wins_over_a_higher_score():
    channel_scores = np.array([[[0.9, 0.2, 0.5]], [[np.nan, 0.2, 0.5]], [[0.0, 0.2, 0.5]]])
    shares, voted = majority_vote(channel_scores, usual=np.array([0.1, 0.1, 0.6]), kept=1)
    assert shares[0] == pytest.approx([0.45, 0.2, 0.5])
    assert voted[0] == pytest.approx([0, 0.2, 0])


def test_a_sure_outside_tag_wins_in_any_form_whatever_the_scale_of_the_rerankers(bundle):
    said = {"a man is singing": 900, "a dog is running": -900}
    candidates = [Candidate(sentence=s, score=score, confidence=0) for s, score in said.items()]
    assert by_outside_tags(candidates, {"dogs": 1}, bundle.lexicon)[0][1] == candidates[1]
    assert by_outside_tags(candidates, {"dogs": 0.1}, bundle.lexicon)[0][1] == candidates[0]


def test_an_outside_tag_as_it_is_spelt_beats_another_form_of_it(bundle):
    said = {"a dog runs": 900, "a dog is running": -900}
    candidates = [Candidate(sentence=s, score=score, confidence=0) for s, score in said.items()]
    assert by_outside_tags(candidates, {"running": 1}, bundle.lexicon)[0][1] == candidates[1]


def test_one_tag_in_several_forms_is_given_once_as_the_user_spelt_it(bundle):
    tags = joined(bundle.lexicon, {"dog": 0.5, "bed": 0.6}, {"Dogs": 0.5})
    assert [(tag.tag, tag.score) for tag in tags] == [("Dogs", 0.75), ("bed", 0.6)]


def test_rerankers_are_chosen_at_run_time(monkeypatch):
    monkeypatch.setenv("REELCAP_MODEL", "msrvtt")
    monkeypatch.setenv("REELCAP_RERANKERS", "odd-length, likelihood=0")
    with Captioner() as oddest, Captioner(rerankers={"odd-length": -1}) as plainest:
        lengths = [len(each.caption(CAT).caption.split()) for each in (oddest, plainest)]
    assert abs(lengths[0] - 9) > abs(lengths[1] - 9)  # the usual length


@pytest.mark.parametrize("wrong", ["best", "consensus=", "consensus=nan"])
def test_a_wrong_reranker_is_refused(wrong):
    with pytest.raises(UsageError, match="rerankers"):
        CaptionerSettings.load(rerankers=wrong)


def test_every_scorer_is_in_the_manual():
    manual = (CAT.parent.parent / "docs" / "method.md").read_text()
    assert [name for name in get_args(Reranker) if f"`{name}`" not in manual] == []

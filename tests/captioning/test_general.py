"""The promises of the default bundle."""

import numpy as np
import pytest
from redis import Redis

from reelcap import Captioner, ClipEvent
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.lexicon import Lexicon
from reelcap.bundles.vocabulary import MARKERS, phrase_key
from reelcap.captioning.wording import barred_keys
from reelcap.errors import UsageError
from reelcap.settings import SHIPPED_BUNDLES
from tests.conftest import CAT, SAMPLES

PEOPLE = {"person", "people", "man", "woman", "someone"}
LEXICON = Lexicon(
    [*MARKERS, "a", "lot", "parking lot", "parking lots"],
    {"parking lots": "parking lot"},
    ["parking lot"],
)


def caption(captioner, uri=CAT, **fields):
    return captioner.caption(ClipEvent(clip_id="clip", uri=str(uri), **fields))


def scores(result):
    return {each.tag: each.score for each in result.tags}


def test_general_is_the_default_and_msrvtt_keeps_its_captions(captioner):
    assert caption(captioner).model_version == Bundle.load(SHIPPED_BUNDLES["general"]).version
    with Captioner(model="msrvtt", precision="f32") as old:
        assert "person" in old.caption(SAMPLES / "coffee.mp4").caption


@pytest.mark.parametrize("name", ["cat", "coffee", "rocket"])
def test_nobody_is_named_where_nobody_is_in_view(captioner, name):
    result = captioner.caption(SAMPLES / f"{name}.mp4")
    assert not PEOPLE & {*result.caption.split(), *scores(result)}


@pytest.mark.parametrize("tag", ["bear", "Forklifts", "conveyor belt"])
def test_an_outside_tag_is_said_though_no_sentence_had_it(captioner, tag):
    word = tag.lower().removesuffix("s")
    assert not any(word in each.caption for each in caption(captioner).alternatives)
    assert word in caption(captioner, tags=[tag]).caption


def test_an_outside_tag_may_be_typed_in_full_width_letters(captioner):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "bear")
    assert "bear" in caption(captioner, tags=[wide]).caption


def test_an_outside_tag_is_said_only_of_the_scenes_that_show_it_best(captioner, ffmpeg):
    loops = f"-stream_loop 4 -i {CAT} -stream_loop 4 -i {SAMPLES / 'rocket.mp4'}"
    video = ffmpeg(f"{loops} -filter_complex concat -preset ultrafast", "both.mp4", source=None)
    cat, rocket = caption(captioner, video, tags=["kitten"]).segments
    assert "kitten" in cat.caption
    assert "kitten" not in rocket.caption


def test_an_outside_tag_that_it_cannot_say_leaves_the_caption_alone(captioner):
    tagged = caption(captioner, tags=["zzyzx"])
    assert (tagged.caption, scores(tagged)["zzyzx"]) == (caption(captioner).caption, 1)


def test_an_events_labels_are_scored_whether_or_not_they_are_its_tags(captioner):
    labels = ["Cats", "a furry pet with whiskers", "animation", "a forklift in a warehouse"]
    result = caption(captioner, labels=labels)
    assert [scores(result).get(label, 0) >= 0.5 for label in labels] == [True, True, False, False]
    assert result.caption == caption(captioner).caption


def test_a_label_that_is_also_a_tag_is_not_counted_twice(captioner):
    plain = scores(caption(captioner))
    assert scores(caption(captioner, labels=list(plain))) == pytest.approx(plain, abs=1e-3)


def test_a_worker_embeds_tags_from_redis_and_scores_an_events_labels(deploy, redis, captioner):
    deployment, labels = deploy(real=True), ["a furry pet with whiskers"]
    with Redis(port=redis.port) as client:
        client.zadd("reelcap:tags:tagged", {"bear": 1})
    deployment.start()
    deployment.send({"clip_id": "tagged", "uri": str(CAT), "labels": labels})
    deployment.wait_for(1, seconds=300)
    (result,), expected = deployment.captions(), caption(captioner, tags=["bear"], labels=labels)
    assert "bear" in result["caption"]
    assert result["tags"] == expected.model_dump()["tags"]


def test_a_reranker_that_needs_neighbours_names_the_bundle_that_has_them():
    with pytest.raises(UsageError, match="msrvtt"):
        Captioner(rerankers="consensus")


def test_a_compound_is_one_word_in_any_form():
    assert LEXICON.tokens("a lot parking lots".split()) == ["a", "lot", "parking lots"]
    assert LEXICON.tags_in("Two parking-lots") == ["parking lot"]


def test_a_blocked_word_bars_the_compounds_that_hold_it():
    barred = barred_keys({("lot",)}, LEXICON, neutral=False)
    keys = [phrase_key(LEXICON.ids([word])) for word in ("lot", "parking lot", "a")]
    assert np.isin(keys, barred).tolist() == [True, True, False]


def test_a_cache_hit_equals_a_miss_and_outside_tags_are_not_remembered():
    with Captioner() as captioner:
        miss, tagged = caption(captioner), caption(captioner, tags=["bear"])
        assert caption(captioner) == miss
        assert caption(captioner, tags=["bear"]) == tagged
        assert "bear" in tagged.caption


@pytest.mark.parametrize("tag", ["bears", "brown bear", "Teddy-Bears"])
def test_a_plural_or_a_phrase_is_said_too(captioner, tag):
    assert "bear" in caption(captioner, tags=[tag]).caption


def test_a_negated_tag_is_not_said(captioner):
    assert caption(captioner, tags=["no people"]).caption == caption(captioner).caption


def test_forms_of_one_label_are_given_once_and_do_not_add_up(captioner):
    alone = scores(caption(captioner, labels=["cat"]))
    together = scores(caption(captioner, labels=["Cat", "cats", "cat!"]))
    assert sorted(together.values()) == sorted(alone.values())

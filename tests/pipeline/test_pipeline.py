import errno
import os
import shutil
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from unittest.mock import Mock

import numpy as np
import pytest
from redis import Redis

from harness import services
from harness.deployment import until
from harness.fixtures import other_bundle
from reelcap import ClipEvent
from reelcap.cache.redis_store import RedisStore
from reelcap.cache.stores import MemoryStore
from reelcap.errors import DeploymentFault
from reelcap.inference.local import LocalInference
from reelcap.pipeline.pipeline import Pipeline
from reelcap.settings import CaptionerSettings
from reelcap.video.decoder_pool import DecoderPool
from tests.conftest import CAT, needing_services


class Counting:
    def __init__(self, inference):
        self._inference, self.calls = inference, Counter()

    def __getattr__(self, name):
        def counted(*arguments):
            self.calls[name] += 1
            return getattr(self._inference, name)(*arguments)

        return counted


@pytest.fixture(scope="module")
def bundle(msrvtt):
    """It has one encoder, so each miss is one call. test_general.py tests the default's cache."""
    return msrvtt


@pytest.fixture(scope="module")
def local(bundle):
    return LocalInference(bundle, CaptionerSettings())


@pytest.fixture
def inference(local):
    return Counting(local)


@pytest.fixture
def client(redis):
    with Redis(port=redis.port) as client:
        client.flushall()
        yield client
        client.flushall()  # Its outside tags would steer the captions of later tests.


@pytest.fixture
def store(request):
    if getattr(request, "param", "memory") == "memory":
        return MemoryStore()
    request.getfixturevalue("client")
    return RedisStore(f"redis://{request.getfixturevalue('redis').address}", cache_seconds=60)


@pytest.fixture
def make_caption(bundle, inference, store):
    def make(store=store, bundle=bundle, **settings):
        pipeline = Pipeline(CaptionerSettings(**settings), bundle, inference, store)
        pipelines.enter_context(closing(pipeline))

        def caption(uri=CAT, clip_id="cat", **fields):
            event = ClipEvent(clip_id=clip_id, uri=str(uri), **fields)
            return pipeline.submit(event).outcome.result()

        return caption

    with ExitStack() as pipelines:
        yield make


@pytest.fixture
def caption(make_caption):
    return make_caption()


on_both_stores = pytest.mark.parametrize("store", ["memory", "redis"], indirect=True)
on_redis = pytest.mark.parametrize("store", ["redis"], indirect=True)


def sentences(result):
    return [alternative.caption for alternative in result.alternatives]


def word_of_a_loser(result):
    words = [word for sentence in sentences(result) for word in sentence.split()]
    return next(word for word in words if len(word) > 3 and word[:3] not in result.caption)


@on_both_stores
def test_a_hit_under_a_new_name_runs_no_network_and_equals_the_miss(caption, inference, tmp_path):
    miss = caption(include_embedding=True)
    hit = caption(shutil.copy(CAT, tmp_path / "new.bin"), "new", include_embedding=True)
    assert inference.calls["encode_frames"] == inference.calls["beam_search"] == 1
    names = {"event_id", "clip_id", "uri"}
    assert hit.model_dump(exclude=names) == miss.model_dump(exclude=names)


def test_another_window_stride_or_precision_is_a_miss(caption, inference):
    for fields in [{}, {"start_seconds": 1}, {"end_seconds": 2}, {"frame_stride": 20}]:
        caption(**fields)
    inference.precision = lambda encoder: "other"
    caption()
    assert inference.calls["encode_frames"] == 5


def test_another_precision_of_the_second_encoder_is_a_miss(make_caption, inference, bundle):
    second, encoded = bundle.second_network, []
    inference.encode_frames = lambda frames, encoder: (
        encoded.append(encoder) or np.ones((len(frames), encoder.width), np.float32)
    )
    caption = make_caption(rerankers="second-similarity")
    for precision in ("int8", "f32"):
        inference.precision = defaultdict(str, {second: precision}).__getitem__
        caption()
    assert encoded.count(second) == 2


def test_features_outlive_a_new_lstm_but_sentences_do_not(make_caption, inference, tmp_path):
    make_caption()()
    make_caption(bundle=other_bundle(tmp_path, model="msrvtt"))()
    assert (inference.calls["encode_frames"], inference.calls["beam_search"]) == (1, 2)


@on_redis
@pytest.mark.parametrize("damage", ["flip", "cut", "retype"])
def test_a_damaged_entry_is_a_miss_and_is_mended(caption, client, inference, damage):
    first = caption()
    for key in list(client.scan_iter()):
        value = client.getdel(key)
        if damage == "retype":
            client.rpush(key, value)
        else:
            client.set(key, value[:-9] if damage == "cut" else value.replace(b"3", b"4"))
    assert caption() == first == caption()
    assert inference.calls["encode_frames"] == 2
    assert all(0 < client.ttl(key) <= 60 for key in client.scan_iter())


@on_redis
def test_tags_in_redis_choose_among_the_same_sentences(caption, client):
    plain = caption()
    word = word_of_a_loser(plain)
    client.zadd("reelcap:tags:cat", {word.upper(): 1, "ignored": 0})
    tagged = caption()
    assert word in tagged.caption
    assert len(tagged.alternatives) == 20
    assert set(sentences(tagged)) == set(sentences(plain))
    assert (tagged.tags[0].tag, tagged.tags[0].score) == (word, 1)
    assert caption(clip_id="other").caption == plain.caption
    assert client.zcard("reelcap:tags:cat") == 2


def test_an_events_tags_choose_too_and_are_not_cached(caption):
    plain = caption()
    assert word_of_a_loser(plain) in caption(tags=[word_of_a_loser(plain)]).caption
    assert caption() == plain


def test_without_redis_it_warns_says_why_once_and_recovers(make_caption, tmp_path, caplog):
    with needing_services():
        redis = services.redis(tmp_path)
    caption = make_caption(store=RedisStore(f"redis://{redis.address}", 60))
    for result in (caption(), caption()):
        assert "cat" in result.caption
        assert "Redis was unavailable" in result.warnings[0]
    assert caplog.text.count("going on without Redis") == 1
    with redis:
        until(lambda: not caption().warnings)


def test_a_source_is_retried_until_its_deadline(make_caption, media_server):
    caption = make_caption(source_retry_seconds=1.5)
    media_server.answers = [503, "short", "reset"]
    assert caption(media_server.url).caption == caption().caption
    media_server.answers = [503] * 100
    failure = caption(f"{media_server.url}?signature=secret", metadata={"kept": 1})
    assert (failure.error.code, failure.metadata) == ("source_unavailable", {"kept": 1})
    assert failure.attempts > 2
    assert "secret" not in failure.model_dump_json()


def test_a_clip_past_its_time_limit_is_refused(make_caption, media_server):
    media_server.answers = [503] * 100
    failure = make_caption(max_work_seconds=0.3)(media_server.url)
    assert (failure.error.code, "max_work_seconds" in failure.error.message) == (
        "limit_exceeded",
        True,
    )


def test_a_decoder_that_cannot_start_is_the_deployments_fault(monkeypatch):
    monkeypatch.setattr("subprocess.Popen", Mock(side_effect=OSError(24, "Too many open files")))
    with pytest.raises(DeploymentFault, match="decoder cannot start: Too many open files"):
        DecoderPool(CaptionerSettings())


def test_blocked_words_reach_no_caption_alternative_or_tag(make_caption, tmp_path):
    assert "cat" in make_caption()().caption
    (blocked := tmp_path / "blocked.txt").write_bytes("\ufeffCat, cats # pets\r\n".encode())
    result = make_caption(blocked_words=blocked)()
    said = " ".join([*sentences(result), *(tag.tag for tag in result.tags)]).split()
    assert len(result.alternatives) == 20
    assert not {"cat", "cats"} & set(said)


def test_a_blocked_word_blocks_the_tag_that_is_its_base_form(make_caption, tmp_path):
    (blocked := tmp_path / "blocked.txt").write_text("cats")
    assert "cat" not in [tag.tag for tag in make_caption(blocked_words=blocked)().tags]


def test_the_second_network_runs_only_for_a_reranker_that_needs_it(make_caption, inference):
    make_caption()()
    assert (inference.calls["encode_frames"], inference.calls["beam_search"]) == (1, 1)
    for _ in range(2):
        assert "cat" in make_caption(rerankers="second-similarity")().caption
    # The ConvNet runs again, to say which frames are blank.
    assert (inference.calls["encode_frames"], inference.calls["beam_search"]) == (3, 2)


def test_the_memory_store_drops_what_was_used_longest_ago():
    store = MemoryStore(max_bytes=10)
    for key in "abac":
        store.write(key, b"1234")
    assert [store.read(key) for key in "abc"] == [b"1234", None, b"1234"]


@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE])
def test_a_stray_system_error_is_the_clips_or_the_deployments_and_is_named(bundle, number):
    inference = Mock(**{"precision.side_effect": OSError(number, os.strerror(number))})
    settings = CaptionerSettings(source_retry_seconds=0.1)
    with closing(Pipeline(settings, bundle, inference, MemoryStore())) as pipeline:
        outcome = pipeline.submit(ClipEvent(clip_id="cat", uri=str(CAT))).outcome
        if number == errno.EMFILE:
            with pytest.raises(DeploymentFault, match="Too many open files"):
                outcome.result()
        else:
            assert outcome.result().error.message == "the system failed: Input/output error"

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.services import ROOT
from reelcap.errors import BadClip, ErrorCode
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure, Segment
from reelcap.settings.services import KafkaSettings
from reelcap.stream.records import Record, Replies, failure_of
from reelcap.util.arrays import unit

REPLIES = Replies(KafkaSettings(), max_bytes=1000)
BAD = BadClip(ErrorCode.INVALID_EVENT, "bad")
texts = st.text(max_size=5) | st.just("long" * 300)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
events = st.dictionaries(st.sampled_from([*ClipEvent.model_fields]), values).map(json.dumps)


def record(key=None, value=None, headers=()):
    return Record("in", key, value, headers, partition=3, offset=7)


@given(st.none() | texts.map(str.encode), st.none() | st.binary() | events.map(str.encode), texts)
def test_any_record_has_one_dead_letter_that_fits_and_says_where_it_came_from(key, value, trace):
    source = record(key, value, [("traceparent", trace.encode())])
    (message,) = REPLIES.to(source, failure_of(source, BAD))
    assert message.size_bytes <= REPLIES.max_bytes
    assert ClipFailure.model_validate_json(message.value).source.offset == 7


@given(st.binary() | events.map(str.encode))
def test_any_payload_is_an_event_or_a_bad_clip(payload):
    try:
        assert ClipEvent.parse(payload).clip_id == json.loads(payload)["clip_id"]
    except BadClip as error:
        code = error.code
        assert code == "invalid_event"


@pytest.mark.parametrize(("key", "is_deletion"), [(b"cat", True), (None, False)])
def test_only_a_keyed_tombstone_is_a_deletion(key, is_deletion):
    assert record(key).is_deletion == is_deletion


def test_the_event_id_follows_the_input_record_and_the_key_falls_back_to_the_clip_id():
    example = (ROOT / "schemas/examples/caption_event.json").read_text()
    caption, replies = CaptionEvent.model_validate_json(example), replace(REPLIES, max_bytes=10**6)
    first, again, other = (
        replies.to(source, caption)[0]
        for source in (record(), record(), replace(record(), offset=8))
    )
    assert first == again
    assert json.loads(first.value)["event_id"] != json.loads(other.value)["event_id"]
    assert first.key == b"cat"


@pytest.mark.parametrize("value", ["NaN", "-Infinity", "1e999", r'"\ud83d"'])
def test_an_odd_value_in_an_ignored_field_is_ignored(value):
    assert ClipEvent.parse(b'{"x": %s, "clip_id": "a", "uri": "b"}' % value.encode()).uri == "b"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b'"metadata": {"n": [1e999]}}', "metadata: JSON cannot carry"),
        (b'"metadata": NaN}', "metadata: JSON cannot carry"),
        (b'"metadata": %s}' % (b"[" * 220 + b"]" * 220), "metadata: JSON cannot carry"),
        (rb'"transcript": "\ud83d"}', "transcript: "),
        (b'"end_seconds": NaN}', "end_seconds: "),
        (b'"transcript": "cut of', "not UTF-8 JSON"),
        (b'"transcript": "caf\xe9"}', "not UTF-8 JSON"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_value_that_cannot_be_returned_gives_a_dead_letter_that_names_the_clip(rest, cause):
    source = record(value=b'{"clip_id": "a", "uri": "b", ' + rest)
    with pytest.raises(BadClip, match=cause) as caught:
        ClipEvent.parse(source.value)
    (message,) = REPLIES.to(source, failure_of(source, caught.value))
    letter = ClipFailure.model_validate_json(message.value)
    assert (letter.clip_id, letter.uri, letter.metadata) == ("a", "b", None)


@pytest.mark.parametrize(
    ("scenes", "form"), [(50, "plain"), (300, "packed"), (550, "packed"), (1200, "none")]
)
def test_captions_are_never_lost_to_the_size_of_their_embeddings(scenes, form):
    example = (ROOT / "schemas/examples/caption_event.json").read_text()
    caption, vector = CaptionEvent.model_validate_json(example), unit(np.sin(np.arange(1024)))
    fields = {"start_seconds": 0, "end_seconds": 1, "caption": "a cat", "confidence": 1}
    fields["second_embedding_int8"] = "A" * 1024
    segments = [Segment(**fields, tags=[], embedding=vector.round(5).tolist())] * scenes
    caption = caption.model_copy(update={"segments": segments})
    (message,) = replace(REPLIES, max_bytes=10**6).to(record(), caption)
    sent = CaptionEvent.model_validate_json(message.value)
    assert [segment.caption for segment in sent.segments] == ["a cat"] * scenes
    assert (sent.segments == segments, bool(sent.warnings)) == (form == "plain", form != "plain")
    kept = sent.segments[0].vector
    assert kept is None if form == "none" else vector @ kept > 0.9999

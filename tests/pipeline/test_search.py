import json

import numpy as np
import pytest

from reelcap import Captioner, ClipEvent
from reelcap.bundles.encoders import CLIP_TEXT, SIGLIP_TEXT
from reelcap.cli import main
from reelcap.errors import UsageError
from reelcap.pipeline.search import searchable_segments
from tests.conftest import CAT, SAMPLES
from tests.test_captioner import reelcap

TEXTS = {"cat": "a tabby kitten", "coffee": "a cup of espresso", "rocket": "a launch pad"}


@pytest.fixture(scope="module")
def results(captioner):
    return [
        captioner.caption(
            ClipEvent(clip_id=name, uri=str(SAMPLES / f"{name}.mp4"), include_embedding=True)
        )
        for name in TEXTS
    ]


def test_a_text_is_nearest_to_the_clip_that_it_describes(captioner, results):
    vectors = captioner.embed_text(TEXTS.values())
    assert (vectors @ np.transpose([r.embedding for r in results])).argmax(1).tolist() == [0, 1, 2]
    assert np.allclose(captioner.embed_text(TEXTS["cat"]), vectors[0], atol=1e-3)
    assert captioner.embed_text([]).shape == (0, 1024)


@pytest.mark.parametrize("text", ["", " \n", "caf\udce9", "?!"])
def test_a_text_without_words_or_with_stray_bytes_is_refused(captioner, text):
    with pytest.raises(UsageError, match="give some words"):
        captioner.embed_text(text)


def test_search_gives_the_clip_and_the_time(captioner, ffmpeg, tmp_path):
    graph = "[0]loop=6:75[a];[1]loop=6:75[b];[a][b]concat"
    joined = ffmpeg(f"-i {SAMPLES}/rocket.mp4 -filter_complex {graph} -preset ultrafast", "two.mp4")
    event = ClipEvent(clip_id="two", uri=str(joined), include_embedding=True)
    found = captioner.caption_many([event, "absent.mp4", SAMPLES / "coffee.mp4"])
    lines = "".join(f"{result.model_dump_json()}\r\n\r\n" for result in found)
    (path := tmp_path / "results.jsonl").write_text(lines, "utf-8-sig")

    done = reelcap("search", path, "a", "launch", "pad", "--json")
    rocket, cat = map(json.loads, done.stdout.splitlines())
    assert (rocket["clip_id"], cat["start_seconds"]) == ("two", 0)
    assert rocket["start_seconds"] == pytest.approx(21, abs=1)
    assert "did not search 1 results" in done.stderr
    (line,) = reelcap("search", path, "a kitten", "--top", 1).stdout.splitlines()
    assert " 00:00:00-00:00:2" in line


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"embedding_version":"clip', '"embedding_version":"other', "line 1 has embeddings 'other"),
        ('"embedding_version"', '"unknown"', "--include-embedding"),
        ('"embedding":[', '"embedding":[1,', "not 1024 finite numbers"),
        ("{", "clip_id,", "line 1 is not a line of"),
    ],
)
def test_results_that_cannot_be_searched_are_refused(results, tmp_path, old, new, cause):
    (path := tmp_path / "results.jsonl").write_text(results[0].model_dump_json().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        list(searchable_segments([path]))


@pytest.fixture
def two_files(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text(results[0].model_dump_json() + "\n")
    (tmp_path / "more").write_text(results[2].model_dump_json() + "\n", "utf-16")
    (tmp_path / "pad").mkdir()


@pytest.mark.usefixtures("two_files")
def test_every_file_is_searched_and_none_becomes_part_of_the_query(capsys, caplog):
    assert main(["search", "a.jsonl", "more", "./a.jsonl", "a", "launch", "pad", "--json"]) == 0
    hits = map(json.loads, capsys.readouterr().out.splitlines())
    assert [hit["clip_id"] for hit in hits] == ["rocket", "cat"]
    assert main(["search", "a.jsonl", "mistyped.jsonl", "a dog"]) == 2
    assert main(["search", "a.jsonl", "more"]) == 2
    assert "cannot read mistyped.jsonl" in caplog.text
    assert "add the text" in caplog.text


@pytest.mark.usefixtures("two_files")
@pytest.mark.parametrize("text", ["собака", "a photo of 狗", "كلب"])
def test_a_query_in_a_script_that_the_tower_cannot_read_gets_no_score(
    captioner, capsys, caplog, text
):
    assert main(["search", "a.jsonl", text]) == 2
    assert (capsys.readouterr().out, "the model cannot read" in caplog.text) == ("", True)
    with pytest.raises(UsageError, match="the model cannot read"):
        captioner.embed_text(text)
    assert SIGLIP_TEXT.why_unreadable(text) is CLIP_TEXT.why_unreadable("a café, 5 m²") is None


def test_a_label_that_cannot_be_read_gets_a_message_and_spares_the_others():
    with pytest.raises(UsageError, match="label 'кошка': the model cannot read Cyrillic"):
        Captioner(model="msrvtt", labels=["кошка"])
    event = ClipEvent(clip_id="a", uri=str(CAT), labels=["猫", "Tabby Kitten", "\x1c"])
    with Captioner(model="msrvtt") as captioner:
        result = captioner.caption(event)
    assert {tag.tag for tag in result.tags} & set(event.labels) == {"Tabby Kitten"}
    assert [warning[:22] for warning in result.warnings] == ["no score for the label"] * 2


def test_users_labels_are_scored_as_written_and_leave_the_caption_alone(captioner):
    with Captioner(labels=["Tabby Kitten", "forklift", "espresso"]) as labelling:
        cat, coffee = labelling.caption_many([CAT, SAMPLES / "coffee.mp4"])
    plain = captioner.caption(CAT)
    (label,) = [tag for tag in cat.tags if tag not in plain.tags]
    assert (label.tag, label.score > 0.5) == ("Tabby Kitten", True)
    assert "espresso" in [tag.tag for tag in coffee.tags]
    assert cat.alternatives == plain.alternatives

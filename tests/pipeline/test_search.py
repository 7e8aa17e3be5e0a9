import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from reelcap import Captioner, ClipEvent
from reelcap.bundles.encoders import CLIP_TEXT, SIGLIP_TEXT
from reelcap.cli import main
from reelcap.cli.output_formats import csv_format
from reelcap.errors import UsageError
from reelcap.messages import SpeechSegment
from reelcap.pipeline.result_files import CSV_COLUMNS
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
        ('"second_embedding_int8":"', '"second_embedding_int8":"A', "not 768 bytes"),
        ("{", "clip_id,", "line 1 is not a line of"),
    ],
)
def test_results_that_cannot_be_searched_are_refused(captioner, results, tmp_path, old, new, cause):
    (path := tmp_path / "results.jsonl").write_text(results[0].model_dump_json().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        captioner.search(path, "a cat")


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


@pytest.mark.parametrize("copies", [1, 100])
def test_what_is_there_fits_and_what_is_not_does_not(captioner, results, copies):
    many = [r.model_copy(update={"uri": str(n)}) for r in results for n in range(copies)]
    for name, text in [*TEXTS.items(), ("cat", "cats"), ("coffee", "coffee")]:
        assert {hit.clip_id for hit in captioner.search(many, text)} == {name}
    for text in ("giraffe", "a violin", "two men play tennis in the rain"):
        assert captioner.search(many, text) == []
    assert [hit.fits for hit in captioner.search(many, "giraffe", 2, only_fits=False)] == [
        False
    ] * 2


@pytest.mark.usefixtures("two_files")
def test_the_command_says_when_nothing_fits_and_fails_only_on_request(capsys, caplog):
    assert main(["search", "a.jsonl", "a cat", "--only-fits"]) == 0
    assert (" cat: " in capsys.readouterr().out, "nothing fits" in caplog.text) == (True, False)
    assert main(["search", "a.jsonl", "a giraffe", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fits"] is False
    assert "nothing fits" in caplog.text
    assert main(["search", "a.jsonl", "a giraffe", "--only-fits"]) == 1
    assert capsys.readouterr().out == ""


def test_a_folder_is_searched_at_any_depth_and_a_moment_counts_once(
    results, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.chdir(tmp_path)
    table, (cat, coffee, rocket) = (
        csv_format([*CSV_COLUMNS, "embedding_version", "embedding"]),
        results,
    )
    packed = rocket.model_copy(update={"segments": [each.packed() for each in rocket.segments]})
    files = {
        "one/a.jsonl": cat.model_dump_json(),
        "one/deep/a.CSV": table.header + table.render(cat) + table.render(coffee),
        "one/failures.csv": table.header,
        "one/list.csv": "uri\na.mp4",
        "two/kafka.json": packed.model_dump_json(),
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    assert main(["search", "one", "two", "a launch pad", "--json"]) == 0
    first, *others = (json.loads(line)["clip_id"] for line in capsys.readouterr().out.splitlines())
    assert (first, sorted(others)) == ("rocket", ["cat", "coffee"])
    assert "passed over one/list.csv" in caplog.text
    Path("empty").mkdir()
    assert main(["search", "empty", "a dog"]) == main(["search", "one", "tow/", "a dog"]) == 2


@pytest.mark.parametrize("version", [None, "of-a-later-release"])
def test_the_second_embedding_counts_and_can_be_done_without(captioner, results, version):
    cat, _, rocket = results
    second = {"second_embedding_int8": rocket.segments[0].second_embedding_int8}
    odd = cat.model_copy(update={"segments": [cat.segments[0].model_copy(update=second)]})
    older = odd.model_copy(update={"second_embedding_version": version})
    (whole,), (misled,), (without,) = (
        captioner.search(each, "a kitten", only_fits=False) for each in (cat, odd, older)
    )
    assert misled.relevance < min(whole.relevance, without.relevance) - 3
    assert without.fits


def test_captions_and_tags_tell_like_pictures_apart(captioner, results):
    (scene,) = results[0].segments
    named = scene.model_copy(update={"caption": "Whiskers waits for the vet"})
    other = results[0].model_copy(update={"clip_id": "named", "segments": [named]})
    assert captioner.search([results[0], other], "a cat at the vet")[0].clip_id == "named"


def test_what_is_said_is_found_at_its_time_with_or_without_embeddings(captioner, results):
    said = [SpeechSegment(start_seconds=40, end_seconds=44, text="We left the launch pad early.")]
    plain = captioner.caption(CAT).model_copy(update={"clip_id": "plain", "speech_segments": said})
    both = results[2].model_copy(update={"clip_id": "both", "speech_segments": said})
    hits = captioner.search([*results, plain, both], "a launch pad")
    assert {hit.clip_id: round(hit.start_seconds) for hit in hits} == {
        "both": 42,
        "plain": 42,
        "rocket": 0,
    }
    assert (hits[0].clip_id, hits[0].speech) == ("both", said[0].text)


def test_an_older_transcript_with_no_times_is_searched(captioner, results):
    older = results[0].model_copy(update={"transcript": "The minister resigned on Monday."})
    (hit,) = captioner.search(older, "minister resigns")
    assert 0 < hit.start_seconds < hit.end_seconds < 3


def test_memory_does_not_grow_with_the_results(captioner, results):
    captioner.search(results, "a cat")
    tracemalloc.start()
    captioner.search((results[0].model_copy(update={"uri": str(n)}) for n in range(1500)), "a cat")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1500 * 1024 * 8 / 3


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

"""What `reelcap caption` writes is read back by `--resume`, `evaluate`, `search` and `--list`."""

import csv
import io
import json
import os
import shutil
import sys
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from harness.services import ROOT
from reelcap.cli import main
from reelcap.cli.clip_lists import listed_clips
from reelcap.cli.commands import caption as command
from reelcap.cli.commands.evaluate import _given_captions
from reelcap.cli.destinations import destination
from reelcap.cli.output_formats import FORMATS, as_text
from reelcap.errors import BadClip, ErrorCode
from reelcap.messages import CaptionEvent, ClipFailure
from reelcap.pipeline.result_files import stored_segments
from reelcap.settings import SHIPPED_GENRE_BUNDLE, CaptionerSettings
from reelcap.sources.clip_ids import events_for
from reelcap.sources.uris import without_secrets
from tests.conftest import CAT, SAMPLES

EXAMPLE = CaptionEvent.model_validate_json(
    (ROOT / "schemas/examples/caption_event.json").read_text()
)
OUTPUTS = ["a.jsonl", "a.csv", "subs --format srt"]

awkward = st.sampled_from(" '\"=-+@,;\t\r\n\\?#:\x1b\x85\u202f\u2028\ufeff")
any_character = st.characters(codec="utf-8", exclude_characters="/\0")
file_names = st.text(awkward | any_character, min_size=1, max_size=6).map("{}.mp4".format)


def result_of(event):
    uri = without_secrets(event.uri, was_opened=True)
    return EXAMPLE.model_copy(update={"clip_id": event.clip_id, "uri": uri})


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch):
    """Runs `caption` with no networks, and returns the ids of the clips that it worked on."""
    done = []

    def caption_all(events, *_):
        done[:] = [event.clip_id for event in events]
        return ((event, result_of(event)) for event in events)

    def run(arguments):
        assert main(["caption", *arguments.split()]) == 0
        return done

    monkeypatch.setattr(command, "caption_all", caption_all)
    for name in "ab":
        Path(f"{name}.mp4").write_text(name)
    return run


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some names")
@pytest.mark.parametrize("layout", ["csv", "json"])
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=file_names)
@example(name="Screen Recording at 9.41\u202fAM.mp4")
@example(name="'-a\r\n.mp4")
@example(name="me:pw@a?b=c.mp4")
def test_any_file_name_survives_the_output_and_the_way_back(layout, name):
    Path(name).write_text("video")
    (event,), out = events_for([{"uri": name}]), Path(f"out.{layout}")
    no_models = CaptionerSettings(model=".", genre_model=".")
    output = destination(layout, out, "overwrite", no_models)
    output.write(*output.prepare([event]), result_of(event))
    assert {(each.clip_id, each.uri) for _, each in stored_segments(out)} == {
        (Path(name).stem, name)
    }
    assert _given_captions(out, [event.clip_id]) == {event.clip_id: EXAMPLE.caption}
    assert {clip["uri"] for clip in listed_clips(out)} == {name}
    assert destination(layout, out, "resume", no_models).prepare([event]) == []


@pytest.mark.parametrize("name", ["9.41\u202fAM.mp4", "a\xa0b\u200d.mp4", "two\nlines\r.mp4"])
def test_other_programs_find_the_file_that_a_row_names(name):
    text = FORMATS["csv"].render(EXAMPLE.model_copy(update={"uri": name}))
    assert next(csv.reader(io.StringIO(text, newline="")))[1] == name


def test_a_terminal_is_shown_a_names_spaces_and_joiners():
    name = "9.41\u202fAM \U0001f469\u200d\U0001f373"
    assert as_text(EXAMPLE.model_copy(update={"clip_id": name})).startswith(name)


@pytest.mark.parametrize("name", ["own.csv", "own.jsonl", "saved_again.csv"])
def test_evaluate_scores_our_own_output_with_its_scenes_and_failures(name):
    (scene,) = EXAMPLE.segments
    brief = scene.model_copy(update={"caption": "a title", "end_seconds": 0.1})
    result = EXAMPLE.model_copy(update={"clip_id": "-a", "segments": [brief, scene]})
    failure = ClipFailure.of(BadClip(ErrorCode.NO_FRAMES, "none"), clip_id="b", uri="b.mp4")
    layout = FORMATS["csv" if name.endswith("csv") else "json"]
    text = layout.header + layout.render(result) + layout.render(failure)
    Path(name).write_text(text.replace(",", "\t") if "again" in name else text)
    assert _given_captions(Path(name), ["-a", "b"]) == {"-a": EXAMPLE.caption}


def test_csv_holds_what_the_run_asks_for_and_can_be_searched(capsys):
    Path("list.csv").write_text(f"uri,owner\n{CAT},me\n{SAMPLES}/rocket.mp4,you")
    assert main("caption --list list.csv --include-embedding --out a.csv".split()) == 0
    cat, _ = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert (len(json.loads(cat["embedding"])), json.loads(cat["metadata"])) == (
        1024,
        {"owner": "me"},
    )
    assert main(["search", "a.csv", "a launch pad", "--json", "--top", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["clip_id"] == "rocket"


@pytest.mark.parametrize("options", ["--out a.srt", "--format text"])
def test_a_format_with_no_place_for_embeddings_refuses_them(options, caplog):
    assert main(["caption", str(CAT), "--include-embedding", *options.split()]) == 2
    assert "no place for embeddings" in caplog.text


@pytest.mark.parametrize("out", OUTPUTS)
def test_resuming_redoes_only_a_video_that_has_changed(run, out):
    arguments = f"a.mp4 b.mp4 --out {out} --resume"
    assert run(arguments) == ["a", "b"]
    assert run(f"{arguments} --decoders 1") == []
    Path("b.mp4").write_text("another video")
    assert run(arguments) == ["b"]
    assert run(arguments) == []
    if "srt" not in out:
        assert [each.clip_id for _, each in stored_segments(Path(out))] == ["a", "b"]


@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.parametrize("change", ["--gender-neutral", "--end-seconds 1", "--transcript a.txt"])
def test_resuming_redoes_a_clip_whose_settings_have_changed(run, out, change):
    Path("a.txt").write_text("hello")
    run(f"a.mp4 --out {out}")
    assert run(f"a.mp4 --out {out} --resume {change}") == ["a"]


@pytest.mark.parametrize("flag", ["--model", "--genre-model"])
def test_resuming_goes_by_a_models_content_and_not_by_its_folder(run, flag):
    for folder in ("model", "moved"):
        shutil.copytree(SHIPPED_GENRE_BUNDLE, folder)
    run(f"a.mp4 --out a.csv {flag} model")
    assert run(f"a.mp4 --out a.csv --resume {flag} moved") == []
    Path("model/weights.safetensors").write_text("trained again")
    assert run(f"a.mp4 --out a.csv --resume {flag} model") == ["a"]


def test_resuming_adds_the_columns_that_the_run_needs(run):
    run("a.mp4 --out a.csv")
    run("b.mp4 --out a.csv --resume --include-embedding")
    header, *rows = csv.reader(Path("a.csv").read_text().splitlines())
    assert (header[11], [len(row) for row in rows]) == ("embedding", [len(header)] * 2)


def test_resuming_loses_nothing_that_cannot_be_made_again(run):
    run("a.mp4 --out a.csv")
    os.remove("a.mp4")
    assert run("a.mp4 --out a.csv --resume --gender-neutral") == []
    Path("b.srt").write_text("my own subtitles")
    assert run("b.mp4 --out b.srt --resume") == []


def test_resuming_replaces_rows_of_unknown_origin_even_if_their_name_was_escaped(run):
    Path("9\u200d.mp4").write_text("video")
    Path("a.csv").write_text(FORMATS["csv"].header + "9\\u200d,9\\u200d.mp4,0,1,old,1,,,,\n")
    run("9\u200d.mp4 --out a.csv --resume")
    assert [each.caption for _, each in stored_segments(Path("a.csv"))] == [EXAMPLE.caption]


@pytest.mark.parametrize("cut", [3, 8, 9])
def test_a_row_that_was_cut_off_in_a_quote_or_a_character_is_redone(run, cut):
    run("a.mp4 --out a.csv")
    Path("a.csv").write_bytes(Path("a.csv").read_bytes() + 'b,"two\nжж"'.encode()[:cut])
    run("a.mp4 b.mp4 --out a.csv --resume")
    assert [each.clip_id for _, each in stored_segments(Path("a.csv"))] == ["a", "b"]


def test_resuming_asks_a_server_whether_its_video_has_changed(run, media_server, monkeypatch):
    modified_at, end_headers = [0.0], BaseHTTPRequestHandler.end_headers

    def with_date(handler):
        handler.send_header("Last-Modified", formatdate(modified_at[0], usegmt=True))
        end_headers(handler)

    monkeypatch.setattr(BaseHTTPRequestHandler, "end_headers", with_date)
    media_server.body, modified_at[0] = b"", time.time() - 60
    run(f"{media_server.url}?v=1&sig=a --out a.csv")
    assert run(f"{media_server.url}?v=1&sig=b --out a.csv --resume") == []
    assert run(f"{media_server.url}?v=2&sig=b --out a.csv --resume") == ["cat"]
    modified_at[0] = time.time()
    assert run(f"{media_server.url}?v=2&sig=b --out a.csv --resume") == ["cat"]


def test_a_result_table_as_a_list_names_its_clips_once_and_claims_no_tags(tmp_path):
    result = EXAMPLE.model_copy(update={"uri": "/a.mp4", "segments": EXAMPLE.segments * 2})
    (table := tmp_path / "results.csv").write_text(
        FORMATS["csv"].header + FORMATS["csv"].render(result)
    )
    assert listed_clips(table) == [{"clip_id": "cat", "uri": "/a.mp4"}]

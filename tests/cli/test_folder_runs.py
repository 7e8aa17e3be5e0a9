"""What goes into a run of `reelcap caption`, and what comes out."""

import csv
import io
import json
import shutil

import pytest

from harness.services import ROOT
from reelcap.cli import main
from reelcap.cli.clip_lists import listed_clips
from reelcap.cli.output_formats import as_csv, as_srt, as_vtt
from reelcap.errors import UsageError
from reelcap.messages import CaptionEvent
from reelcap.sources.clip_ids import events_for
from tests.conftest import CAT


@pytest.fixture
def caption(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with two clips of one name, a broken clip and a stray file."""
    monkeypatch.chdir(tmp_path)
    for name in ("in/a/clip.mp4", "in/b/clip.mp4"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(CAT, name)
    (tmp_path / "in/broken.mp4").write_text("broken")
    (tmp_path / "in/LICENSE").write_text("no video, and no failure")

    def caption(*options):
        status = main(["caption", *options])
        caption.said = capsys.readouterr()
        return status

    return caption


def read_rows(path):
    lines = path.read_text().splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_run_is_resumed_where_it_broke_off_and_retries_failures(caption, tmp_path, name):
    out = tmp_path / name
    assert caption("in", "--out", name) == 1
    whole = out.read_text()
    assert [row["clip_id"] for row in read_rows(out)] == ["a/clip", "b/clip", "broken"]
    assert caption("in", "--out", name) == 2
    assert out.read_text() == whole

    shutil.copy(CAT, "in/broken.mp4")
    out.write_text(whole + whole.splitlines()[-1][:9])
    assert caption("in", "--out", name, "--resume") == 0
    assert [(row["clip_id"], "cat" in row["caption"]) for row in read_rows(out)] == [
        (clip_id, True) for clip_id in ("a/clip", "b/clip", "broken")
    ]
    assert caption("in/b", "--out", name, "--overwrite") == 0
    assert len(read_rows(out)) == 1


def test_a_run_that_cannot_begin_leaves_its_output_as_it_was(caption, tmp_path):
    (tmp_path / "old.csv").write_text("earlier results")
    for name in ("old.csv", "new.csv"):
        assert caption("in", "--out", name, "--overwrite", "--model", "in") == 2
    assert (tmp_path / "old.csv").read_text() == "earlier results"
    assert not (tmp_path / "new.csv").exists()


@pytest.mark.parametrize("name", ["mine.csv", "mine.jsonl"])
def test_resuming_never_touches_a_file_that_is_not_ours(caption, tmp_path, name):
    (tmp_path / name).write_text('{"my": "notes"}')
    assert caption("in", "--out", name, "--resume") == 2
    assert (tmp_path / name).read_text() == '{"my": "notes"}'


def test_no_input_vanishes(caption, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/b").symlink_to(tmp_path / "in/b")
    (tmp_path / "linked/loop").symlink_to(tmp_path / "linked")
    (tmp_path / "list.csv").write_text(
        "uri,end_seconds\nin/LICENSE,\nin/a/clip.mp4,1\nin/a/clip.mp4,2"
    )
    assert caption("empty", "linked", "--list", "list.csv", "--json") == 1
    rows = map(json.loads, caption.said.out.splitlines())
    assert {row["clip_id"]: "error" in row for row in rows} == {
        "empty": True,
        "linked/b/clip": False,
        "LICENSE": True,
        "in/a/clip@0-1": False,
        "in/a/clip@0-2": False,
    }


def test_subtitles_get_a_file_per_clip_inside_their_folder(caption, tmp_path, ffmpeg):
    assert caption("in", "--format", "vtt") == 2
    (tmp_path / "list.csv").write_text("clip_id,uri\n../../escape,in/a/clip.mp4")
    assert caption("in", "--list", "list.csv", "--format", "vtt", "--out", "subs") == 1
    made = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.vtt"))
    assert made == ["subs/a/clip.vtt", "subs/b/clip.vtt", "subs/escape.vtt"]
    assert caption("in/a/clip.mp4", "--format", "srt") == 0
    converted = ffmpeg("", "converted.srt", tmp_path / made[0])
    assert caption.said.out.split() == converted.read_text().split()
    assert caption("in", "--format", "vtt", "--out", "subs") == 2


def test_users_text_stays_text():
    result = json.loads((ROOT / "schemas/examples/caption_event.json").read_text())
    result["clip_id"] = '=cmd|"x",\nnext'
    result["segments"][0] |= {"caption": "<b>a --> b</b>\n\n2", "end_seconds": 3659.9996}
    result = CaptionEvent.model_validate(result)
    ((clip_id, *_),) = csv.reader(io.StringIO(as_csv(result)))
    assert clip_id == '\'=cmd|"x",\nnext'
    cue = "00:00:00.000 --> 01:01:00.000\n&lt;b&gt;a --&gt; b&lt;/b&gt;\\n\\n2"
    assert as_vtt(result) == f"WEBVTT\n\n1\n{cue}\n\n"
    assert as_srt(result).count("\n\n") == 1


@pytest.mark.parametrize(
    ("uris", "clip_ids"),
    [
        (["x/a.mp4", "//y/b.c.mp4", "x/a.mp4"], ["a", "b.c", "a"]),
        (["x/1/a.mp4", "x/2/a.mp4", "x/2/a.mov"], ["1/a", "2/a.mp4", "2/a.mov"]),
        (
            ["https://u:p@h/a%20b.mp4?sig=1", "https://h/v?id=1", "https://h/v?id=2"],
            ["a b", "v", "v~2"],
        ),
    ],
)
def test_equal_names_are_told_apart(uris, clip_ids):
    assert [event.clip_id for event in events_for([{"uri": uri} for uri in uris])] == clip_ids


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'clip_id,uri,end_seconds,tags\n007,a b.mp4,1.5,"cat, sofa"\n'),
        (
            "a.csv",
            "\ufeffUploads\r\n\r\nURI;Clip ID;End seconds;Tags\r\n"
            ";;;\r\na b.mp4;007;1.5;cat|sofa\r\n",
        ),
        ("a.txt", "Clip_ID\turi\tend_seconds\ttags\n007\ta b.mp4\t1.5\tcat;sofa"),
        (
            "a.jsonl",
            '\ufeff\r\n{"clip_id":"007",'
            '"uri":"a b.mp4","end_seconds":1.5,"tags":["cat","sofa"]}\r\n\r\n',
        ),
    ],
)
def test_a_list_as_people_save_it_reads_like_a_clean_one(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    clip = {"clip_id": "007", "uri": str(tmp_path / "a b.mp4"), "end_seconds": 1.5}
    assert listed_clips(tmp_path / name) == [clip | {"tags": ["cat", "sofa"]}]


def test_plain_lists_and_further_columns(tmp_path):
    (tmp_path / "a.txt").write_text('# mine\n"/a, b.mp4"\n\nhttps://h/b?c=1\n')
    assert listed_clips(tmp_path / "a.txt") == [{"uri": "/a, b.mp4"}, {"uri": "https://h/b?c=1"}]
    (tmp_path / "a.csv").write_text("uri,owner\n/a.mp4,me")
    assert listed_clips(tmp_path / "a.csv") == [{"uri": "/a.mp4", "metadata": {"owner": "me"}}]
    (tmp_path / "a.jsonl").write_text('{"uri": "/a.mp4", "clip_id": null, "end_seconds": null}')
    assert listed_clips(tmp_path / "a.jsonl") == [{"uri": "/a.mp4"}]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "uri;end_seconds\na.mp4;1,5", "line 2: end_seconds"),
        ("a.csv", "file\na.mp4", "no header row with the columns uri"),
        ("a.jsonl", '{"uri": "a"}\n{"url": "b"}', "line 2: uri"),
        ("a.json", '[\n{"uri": "a"}\n]', "one event a line"),
    ],
)
def test_an_unclear_list_is_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=cause):
        listed_clips(tmp_path / name)

"""The library and the command, with a scripted teacher on a server."""

import csv
import json
import subprocess
import threading

import jsonschema
import numpy as np
import pytest

from harness.services import HOST, REELCAP, ROOT, free_ports
from harness.teachers import ScriptedTeacher
from reelcap import Captioner, ClipEvent
from reelcap.errors import UsageError
from reelcap.pipeline import teacher_gate
from tests.conftest import CAT, SAMPLES

ANSWER, CAPTION = "A zebra plays a drum. It is loud.", "a zebra plays a drum"
KEY = "sk-Secret123"


@pytest.fixture
def teacher():
    with ScriptedTeacher(lambda _: ANSWER, key=KEY) as teacher:
        yield teacher


def taught(teacher, **settings):
    return Captioner(**{**teacher.settings, "teacher_key": KEY, "teacher_below": 1, **settings})


def test_only_unsure_scenes_are_sent_and_each_only_once(teacher, captioner):
    clips = sorted(SAMPLES.glob("*.mp4"))
    least, *others = sorted(captioner.caption_many(clips), key=lambda each: each.confidence)
    with taught(teacher, teacher_below=others[0].confidence) as with_teacher:
        results = {result.clip_id: result for result in with_teacher.caption_many(clips)}
        assert with_teacher.caption(least.uri) == results[least.clip_id]
    assert len(teacher.questions) == 1
    assert [results[other.clip_id] for other in others] == others

    revised = results[least.clip_id]
    for it in (revised, *revised.segments):
        assert (it.caption, it.captioned_by, it.confidence) == (CAPTION, "scripted", None)
    assert (revised.alternatives[0].caption, revised.alternatives[0].score) == (CAPTION, None)
    assert (revised.alternatives[1:], revised.tags) == (least.alternatives, least.tags)
    schema = json.loads((ROOT / "schemas" / "caption_event.json").read_text())
    jsonschema.validate(revised.model_dump(), schema)


def test_each_scene_shows_the_teacher_its_own_frames_in_their_true_shape(teacher, ffmpeg):
    joined = "[0]trim=0:3,scale=1280:720,setsar=1[a];[1]trim=0:3,scale=1280:720,setsar=1,"
    joined += "lutrgb=r=0[b];[a][b]concat"
    wide = ffmpeg(
        f"-i {SAMPLES / 'coffee.mp4'} -filter_complex {joined} -preset ultrafast", "w.mp4"
    )
    still = ffmpeg("-frames:v 1 -vf scale=100:200,setsar=1", "still.png")
    blank = ffmpeg("-f lavfi -i color=black:d=1", "blank.mp4", source=None)

    def by_colour(pictures):
        reds = {np.asarray(picture)[..., 0].mean() > 30 for picture in pictures}
        return (
            "A mix of both." if len(reds) > 1 else "A red one." if True in reds else "A cold one."
        )

    teacher.script = by_colour
    with taught(teacher) as captioner:
        captions = [segment.caption for segment in captioner.caption(wide).segments]
        assert captions == ["a red one", "a cold one"]
        assert (
            captioner.caption(ClipEvent(clip_id="w", uri=str(wide), start_seconds=3.5)).caption
            == "a cold one"
        )
        captioner.caption(still)
        assert captioner.caption(blank).captioned_by == "lstm"
    sizes = [[picture.size for picture in question] for question in teacher.questions]
    assert sizes == [[(512, 288)] * 3] * 3 + [[(100, 200)]]


def test_a_teacher_that_misbehaves_costs_only_the_second_opinion(
    teacher, captioner, monkeypatch, caplog
):
    monkeypatch.setattr(teacher_gate, "_FAILURES_WHEN_DOWN", 99)
    monkeypatch.setattr(teacher_gate, "_TRIES", 1)
    caplog.set_level("INFO", "reelcap")
    plain, never = captioner.caption(CAT), threading.Event()
    with (
        ScriptedTeacher(lambda _: ANSWER) as elsewhere,
        taught(teacher, teacher_timeout_seconds=2) as it,
    ):
        for script, cause in [
            (lambda _: never.wait(10), "no answer in 2 s"),
            (lambda _: (429, {"Retry-After": "soon"}), "rate-limited"),
            (lambda _: 500, "HTTP 500"),
            (lambda _: 400, "HTTP 400"),
            (lambda _: 401, "refuses teacher_key"),
            (lambda _: (307, {"Location": f"{elsewhere.url}/chat/completions"}), "HTTP 307"),
            (lambda _: b"<html>", "no chat completion"),
            (lambda _: b'{"choices": []}', "no chat completion"),
            (lambda _: "a " * 5_000_000, "no chat completion"),
            (lambda _: "blub blub blub blub", "no sentence"),
            (lambda _: f"A sign says {KEY}.", "holds teacher_key"),
            (lambda _: "A naked man runs.", "blocked word"),
        ]:
            teacher.script = script
            result = it.caption(CAT)
            (warning,) = result.warnings
            assert warning.startswith("no second opinion on 1 scene: ")
            assert cause in warning
            assert result.model_copy(update={"warnings": []}) == plain
            assert KEY not in warning + caplog.text
    assert not elsewhere.questions


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher_key": "wrong-key"}, "refuses teacher_key"),
        ({"teacher_key": None}, "needs a teacher_key"),
        ({"teacher_key": "wrong-key\nX: y"}, "printable ASCII"),
        ({"teacher_model": "other"}, "has no teacher_model other; it has scripted"),
        ({"teacher_model": None}, "teacher_url needs teacher_model"),
        ({"teacher_url": "http://me:wrong-key@127.0.0.1/v1"}, "no login or query"),
    ],
)
def test_a_wrong_setting_is_an_error_at_the_start(teacher, settings, message):
    with pytest.raises(UsageError, match=message) as error:
        taught(teacher, **settings)
    assert "wrong-key" not in str(error.value)


def test_a_url_without_its_path_is_an_error_at_the_start(teacher):
    with pytest.raises(UsageError, match="ends as /v1 does"):
        taught(teacher, teacher_url=teacher.url.removesuffix("/v1"))


def test_a_server_that_refuses_every_question_is_an_error_at_the_start(teacher):
    teacher.script, teacher.needs_picture = lambda _: 400, True
    with pytest.raises(UsageError, match="HTTP 400"):
        taught(teacher)


def test_a_teacher_that_is_away_at_the_start_is_only_a_warning(teacher):
    with taught(teacher, teacher_url=f"http://{HOST}:{free_ports(1)[0]}/v1") as captioner:
        (warning,) = captioner.caption(CAT).warnings
    assert "cannot be reached" in warning


def test_resume_asks_for_the_opinions_that_the_cap_left_out(teacher, tmp_path):
    out, report = tmp_path / "out.csv", tmp_path / "report.html"
    command = [REELCAP, "caption", SAMPLES, "--out", out, "--teacher-below=1"]
    command += [
        "--teacher-model=scripted",
        "--teacher-url",
        teacher.url,
        "--teacher-key",
        f"{KEY}\n",
    ]

    def authors(*options):
        subprocess.run([*command, *options], check=True)
        return sorted(row["captioned_by"] for row in csv.DictReader(out.read_text().splitlines()))

    assert authors("--teacher-max-per-hour=2", "--report", report) == ["lstm", *["scripted"] * 2]
    assert report.read_text().count("by scripted") == 2
    assert (authors("--resume"), len(teacher.questions)) == (["scripted"] * 3, 3)
    assert not any(KEY in file.read_text() for file in tmp_path.iterdir())

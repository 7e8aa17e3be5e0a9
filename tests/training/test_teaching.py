import logging
import os
import signal
import subprocess
import threading
from itertools import count

import numpy as np
import pytest

from benchmarks.frames import spaced_frames
from harness.deployment import until
from harness.fixtures import still_clip, write_clip
from harness.services import REELCAP
from harness.teachers import ScriptedTeacher
from reelcap.training.concepts import learn
from reelcap.training.teaching import selection
from reelcap.training.teaching.fine_tuning import FineTuning
from reelcap.training.teaching.labels import read_labels
from tests.conftest import SAMPLES
from tests.training.test_training import TAUGHT, captions, embedded, train

KEY = "sk-not-for-any-file"


class Labelled(Exception):
    pass


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for seed in range(0, 48, 3):  # These all show the cat.
        still_clip(folder, seed)
    return folder


@pytest.fixture
def teach(videos, tmp_path, monkeypatch, caplog):
    """Runs the command, in which even scenes that are much alike are worth a question."""
    monkeypatch.setattr(selection, "_SAME_SCENE", 0.9999)
    monkeypatch.setattr(learn, "_REPLAY_SCENES", 100)
    monkeypatch.setattr(learn, "_LEAST_STEPS", 70)
    caplog.set_level(logging.INFO)

    def run(teacher, *more, folder=videos):
        return train(folder, "--from", "general", "--out", tmp_path, *flags_of(teacher), *more)

    return run


@pytest.fixture
def label(teach, monkeypatch, tmp_path):
    """Stops where training would start, and gives the labels. An earlier end gives its status."""

    def stop(*_):
        raise Labelled

    def run(*arguments, **options):
        try:
            return teach(*arguments, **options)
        except Labelled:
            return read_labels(tmp_path / "labels.csv")

    monkeypatch.setattr(FineTuning, "learn", stop)
    return run


def flags_of(teacher):
    return ["--teacher-model", teacher.model, "--teacher-url", teacher.url] if teacher else []


def test_a_folder_is_learnt_from_a_teacher_and_again_from_corrected_labels(
    teach, tmp_path, monkeypatch, capsys, caplog
):
    invented = iter(["beside a dog", "in a boat", "with a wizard"])
    monkeypatch.setenv("REELCAP_TEACHER_KEY", KEY)
    before = captions(embedded())
    with ScriptedTeacher(
        lambda _: f"A feline stares {next(invented, 'ahead')}.", key=KEY
    ) as teacher:
        assert teach(teacher, "--max-questions", 15) == 0
    after, printed = captions(embedded(model=tmp_path)), capsys.readouterr().out
    assert (len(teacher.questions), "asking scripted about 15 scenes" in caplog.text) == (15, True)
    assert (after["cat"], after["rocket"]) == ("a feline stares ahead", before["rocket"])
    assert "after   a feline stares ahead" in printed
    assert "on 3 held-back clips" in printed
    assert (tmp_path / "report.html").read_text().count("<article>") == 15
    assert KEY not in printed + caplog.text
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())

    labels = tmp_path / "labels.csv"
    corrected = labels.read_text("utf-8-sig").replace(
        ",a feline stares ahead,", ",<b>A moggy glares!,"
    )
    labels.write_text(corrected.replace(",", ";"), "utf-16")
    saved = labels.read_bytes()
    assert teach(None, "--overwrite") == 0
    assert "moggy glares" in captions(embedded(model=tmp_path))["cat"]
    assert labels.read_bytes() == saved


def test_a_teacher_that_fails_midway_is_asked_only_the_rest(label, tmp_path, caplog):
    turns = count()
    with ScriptedTeacher(lambda _: "A cat sits." if next(turns) < 4 else 401) as failing:
        assert label(failing, "--max-questions", 9) == 1
    assert "4 answers are kept" in caplog.text
    path = tmp_path / "labels.csv"
    path.write_text(path.read_text().replace("a cat sits", "a moggy sits", 1))

    limited = iter([(429, {"Retry-After": "0"})])
    with ScriptedTeacher(lambda _: next(limited, "A cat waits.")) as teacher:
        said = [each.caption for each in label(teacher, "--max-questions", 9)]
    assert said == ["a moggy sits", *["a cat sits"] * 3, *["a cat waits"] * 5]
    assert len(teacher.questions) == 5 + 1
    assert len(label(teacher, "--max-questions", 9)) == 9  # The teacher is gone, and not needed.


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_pays_for_no_answer_twice(label, videos, tmp_path, stop):
    stopped = threading.Event()

    def answer(_):
        return "A cat sits." if len(first.questions) < 3 or stopped.wait(60) else 500

    with ScriptedTeacher(answer) as first:
        options = ["--out", tmp_path, "--teacher-concurrency", "1", *flags_of(first)]
        with subprocess.Popen([REELCAP, "train", videos, "--from", "general", *options]) as process:
            until(lambda: len(first.questions) == 3, seconds=300)
            os.kill(process.pid, stop)
            threading.Timer(1, stopped.set).start()
    with ScriptedTeacher(lambda _: "A cat waits.") as second:
        assert len(label(second, "--max-questions", 8)) == 8
    lost_on_its_way = stop == signal.SIGKILL
    assert len(first.questions) + len(second.questions) == 8 + lost_on_its_way


def test_a_long_video_is_asked_about_scene_by_scene(label, tmp_path, caplog):
    (folder := tmp_path / "long").mkdir()
    pictures = [np.asarray(spaced_frames(SAMPLES / f"{name}.mp4", 1)[0]) for name in TAUGHT]
    write_clip(folder / "long.mp4", [picture for picture in pictures for _ in range(20)], fps=5)
    (folder / "broken.mp4").write_text("no video")
    answers = iter(["Barack Obama waves."])
    with ScriptedTeacher(lambda _: next(answers, "A thing stands still.")) as teacher:
        labels = label(teacher, folder=folder)
    assert (len(teacher.questions), len(labels)) == (3, 2)
    assert labels[0].span.end_seconds <= labels[1].span.start_seconds
    assert "left out broken.mp4" in caplog.text


def test_a_teacher_that_talks_nonsense_is_soon_stopped(label, caplog):
    with ScriptedTeacher(lambda _: "I cannot help with that.") as teacher:
        assert label(teacher, "--teacher-concurrency", 1) == 1
    assert len(teacher.questions) < 16
    assert "the teacher's answer was no sentence" in caplog.text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--teacher-key", "wrong"], "refuses teacher_key"),
        (["--from", "msrvtt"], "need --from general"),
        (["--held-back", "other"], "takes only none"),
    ],
)
def test_wrong_usage_costs_no_question(label, caplog, flags, cause):
    with ScriptedTeacher(lambda _: "A cat sits.", key=KEY) as teacher:
        assert label(teacher, *flags) == 2
    assert (teacher.questions, cause in caplog.text) == ([], True)

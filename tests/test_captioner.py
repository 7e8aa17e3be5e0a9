import gzip
import io
import itertools
import json
import os
import pickle
import queue
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest

from harness.deployment import until
from harness.services import REELCAP, is_running
from reelcap import BadClip, Captioner, CaptionEvent, ClipEvent, ClipFailure
from reelcap.captioning.wording import read_blocked_phrases
from reelcap.errors import UsageError
from reelcap.settings import PipelineSettings
from tests.conftest import CAT, SAMPLES


def reelcap(*arguments, **options):
    return subprocess.run(
        [REELCAP, *map(str, arguments)], capture_output=True, text=True, **options
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [("cat", {"cat", "cats"}), ("coffee", {"coffee", "cup"}), ("rocket", {"rocket", "space"})],
)
def test_the_samples_are_recognised(captioner, name, words):
    result = captioner.caption(SAMPLES / f"{name}.mp4")
    assert words & {*result.caption.split(), *(tag.tag for tag in result.tags)}
    assert result.alternatives[0].caption == result.segments[0].caption == result.caption
    assert result.video.model_dump() == {
        "duration_seconds": 3,
        "width": 384,
        "height": 256,
        "frames_sampled": 8,
    }


def test_one_bad_clip_raises_but_among_many_it_takes_its_place(captioner):
    with pytest.raises(BadClip, match=r"absent\.mp4: cannot open"):
        captioner.caption("absent.mp4")
    results = captioner.caption_many([CAT, "absent.mp4", CAT])
    assert list(map(type, results)) == [CaptionEvent, ClipFailure, CaptionEvent]


def test_an_endless_supply_of_clips_is_taken_as_needed(captioner):
    assert len(list(itertools.islice(captioner.caption_many(itertools.repeat(CAT)), 30))) == 30


def test_a_result_does_not_wait_for_the_next_clip_to_arrive(captioner):
    (waiting := queue.SimpleQueue()).put(CAT)
    results = captioner.caption_many(iter(waiting.get, None))
    assert next(results).clip_id == "cat"
    waiting.put(None)
    assert list(results) == []


def test_bytes_and_open_files_give_what_their_path_does(captioner):
    video, expected = CAT.read_bytes(), captioner.caption(CAT)
    at_end = io.BytesIO()
    at_end.write(video)
    with CAT.open("rb") as file, subprocess.Popen(["cat", CAT], stdout=subprocess.PIPE) as pipe:
        clips = [file, video, bytearray(video), memoryview(video), at_end, pipe.stdout]
        results = list(captioner.caption_many(clips))
        assert (file.tell(), at_end.tell()) == (0, len(video))
    assert [result.segments for result in results] == [expected.segments] * len(clips)
    assert [result.clip_id for result in results[:2]] == ["cat", "clip"]


def test_a_file_may_be_closed_once_the_next_clip_is_asked_for(captioner):
    def files():
        for _ in range(3):
            with CAT.open("rb") as file:
                yield file

    assert [type(result) for result in captioner.caption_many(files())] == [CaptionEvent] * 3


def test_bad_bytes_and_a_stream_that_breaks_off_fail_alone(captioner):
    cut_off = gzip.open(io.BytesIO(gzip.compress(CAT.read_bytes())[:999]))  # noqa: SIM115
    *failures, last = captioner.caption_many([b"", b"no video", cut_off, CAT])
    codes = [failure.error.code for failure in failures]
    assert (codes, last.clip_id) == (["not_a_video", "not_a_video", "source_unavailable"], "cat")


def test_what_is_no_clip_is_named(captioner, tmp_path):
    (closed := io.BytesIO()).close()
    with (tmp_path / "new").open("wb") as for_writing:
        for file in (io.StringIO("text"), closed, for_writing):
            with pytest.raises(UsageError, match="open for reading bytes"):
                captioner.caption(file)
    with pytest.raises(UsageError, match="of the type list"):
        captioner.caption([CAT])
    for one in (CAT, b"bytes", io.BytesIO(b"bytes")):
        with pytest.raises(UsageError, match="for one, use caption"):
            list(captioner.caption_many(one))
    with pytest.raises(BadClip, match="give the videos in it"):
        captioner.caption(SAMPLES)
    with pytest.raises(TypeError, match="make one there"):
        pickle.dumps(captioner)


def test_a_captioner_works_after_a_fork_and_the_child_ends_without_harm_to_its_parent():
    script = f"""if True:
        import multiprocessing, os, sys, reelcap
        captioner = reelcap.Captioner()
        def caption(path):
            return captioner.caption(path).caption
        first = caption({str(CAT)!r})
        with multiprocessing.get_context("fork").Pool(1) as pool:
            in_child = pool.apply(caption, [{str(SAMPLES / "coffee.mp4")!r}])
        if not os.fork():
            sys.exit(captioner.close())
        assert os.wait()[1] == 0
        assert first != in_child == caption({str(SAMPLES / "coffee.mp4")!r})
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_chosen_frames_stay_close_to_all_of_them(captioner):
    event = ClipEvent(clip_id="cat", uri=str(CAT), include_embedding=True)
    with Captioner(every_sample=True) as thorough:
        cosine = np.dot(thorough.caption(event).embedding, captioner.caption(event).embedding)
    assert 0.98 < cosine < 0.99999


def test_segments_follow_the_scenes_and_the_main_one_gives_the_caption(captioner, ffmpeg):
    inputs = f"-i {CAT} -f lavfi -i color=black:384x256:25:6"
    scenes = "[0]setpts=4*PTS,fps=25[a];[1]setpts=8*PTS,fps=25[b];[a][2][b]concat=3,fps=5"
    video = ffmpeg(f"{inputs} -filter_complex {scenes}", "long.mp4", SAMPLES / "coffee.mp4")
    result = captioner.caption(video)
    starts, ends = zip(*((s.start_seconds, s.end_seconds) for s in result.segments), strict=True)
    assert (*starts, result.video.duration_seconds) == (0, *ends)
    assert starts == pytest.approx([0, 12, 18], abs=1)
    coffee, black, cat = (segment.caption for segment in result.segments)
    assert ("cat" in coffee, black, "cat" in cat, result.caption) == (False, None, True, cat)


@pytest.mark.parametrize(
    "source",
    [
        "color=black",
        "color=0x7a3b10:400x300",
        "smptebars=720x480",
        "testsrc=480x270",
        "testsrc2=854x480",
        "color=gray:480x360,noise=alls=100:allf=t+u",
    ],
)
def test_nothing_to_see_gives_no_caption_and_says_so(captioner, ffmpeg, source):
    result = captioner.caption(ffmpeg(f"-f lavfi -i {source} -t 0.5", "blank.mp4", source=None))
    assert (result.caption, result.confidence, result.tags, result.alternatives) == (
        None,
        0,
        [],
        [],
    )
    assert "nothing to see" in result.warnings[0]


def test_the_shipped_list_blocks_each_kind_of_harm():
    blocked = read_blocked_phrases(PipelineSettings().blocked_words)
    assert {("sex",), ("asian",), ("black", "man"), ("obama",)} <= blocked
    assert not {("black",), ("man",)} & blocked


def test_a_script_needs_no_main_guard_and_leaves_no_process_when_killed(tmp_path):
    (script := tmp_path / "script.py").write_text(
        f"import reelcap\nc = reelcap.Captioner()\nprint(c.caption({str(CAT)!r}).caption)\ninput()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-u", script], **pipes) as process:
        assert b"cat" in process.stdout.readline()
        (decoder,) = process.children()
        process.kill()
    until(lambda: not is_running(decoder))


def test_the_command_gives_a_line_per_input_in_order_and_goes_on_past_bad_ones(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ["sub/b.v2.mp4", os.fsdecode(b"z\xe9.mp4"), ".hidden.mp4"]:
        if sys.platform == "linux" or name.isascii():
            shutil.copy(CAT, tmp_path / name)
    (tmp_path / "a.mp4").write_text("broken")
    (tmp_path / "notes.txt").write_text("skipped")
    done = reelcap("caption", "--json", CAT, tmp_path, "--gender-neutral")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["clip_id"] for line in lines[:3]] == ["cat", "a", "b.v2"]
    assert ["error" in line for line in lines] == [False, True, False, False][: len(lines)]
    assert not {"man", "woman"} & {
        w for a in lines[0]["alternatives"] for w in a["caption"].split()
    }
    assert done.returncode == 1
    assert "a.mp4: not_a_video" in done.stderr


def test_readable_output_cannot_steer_the_terminal(tmp_path):
    done = reelcap("caption", shutil.copy(CAT, tmp_path / "\x1b[2Jcat\n.mp4"))
    assert done.returncode == 0
    assert done.stdout.startswith("\\x1b[2Jcat\\n: ")
    assert "\n  tags: " in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["caption", CAT, "--frame-stride", "0"], "frame_stride"),
        (["caption", CAT, "--model", SAMPLES], "not a whole model bundle"),
        (["caption", CAT, "--start-seconds", "2", "--end-seconds", "1"], "end_seconds"),
        (["worker", "--triton-url", "http://triton"], "triton_url"),
        (["worker", "--redis-url", "secret@redis"], "REELCAP_REDIS_URL"),
        (["worker", "--redis-url", "redis://:secret@127.0.0.1?mistyped=1"], "REELCAP_REDIS_URL"),
        (["caption", CAT, "--decoder-stall-seconds", "inf"], "decoder_stall_seconds"),
        (["tail", "--kafka-password", "secret"], "kafka_sasl_mechanism"),
        (["evaluate", SAMPLES], "captions.csv"),
    ],
)
def test_wrong_usage_is_one_line_that_names_the_cause(arguments, cause):
    done = reelcap(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert "secret" not in done.stderr


def test_after_prepare_nothing_is_fetched_or_exported(tmp_path):
    cache = {**os.environ, "REELCAP_CACHE_DIR": str(tmp_path / "cache")}
    assert reelcap("prepare", env=cache).returncode == 0
    (tmp_path / "cat.txt").write_text("the striker scored a goal")
    no_hub = cache | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    options = ["--speech", "--labels", "cat,a furry pet"]
    done = reelcap("caption", SAMPLES, "--transcript", tmp_path, *options, env=no_hub)
    assert (done.returncode, "preparing" in done.stderr) == (0, False)
    assert "genres: Sports" in done.stdout


def test_help_imports_nothing_heavy():
    done = reelcap("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "caption" in done.stdout
    assert "argparse" in done.stderr
    assert not any(name in done.stderr for name in ("numpy", "pydantic", "kafka"))

"""A clip's genres, from the library and the command."""

import json
import shutil

import numpy as np
import pytest

from harness.speech import RATE, music, speak, write_video
from reelcap import Captioner, ClipEvent, cli
from reelcap.cli.transcript_files import with_transcripts
from reelcap.errors import UsageError
from tests.conftest import CAT

MATCH = "The striker scored in the last minute, and the home team won the championship."


@pytest.fixture(scope="module")
def speech_captioner():
    with Captioner(speech=True) as captioner:
        yield captioner


def test_speech_is_recognised_only_on_request_and_in_the_window(
    speech_captioner, captioner, ffmpeg, tmp_path
):
    sound = np.concatenate([np.zeros(4 * RATE, np.int16), speak(MATCH, "rms")])
    video = write_video(tmp_path / "match.mp4", sound)
    with_speech, without_speech = speech_captioner.caption(video), captioner.caption(video)
    assert (with_speech.genres[0].genre, "striker" in with_speech.transcript) == ("Sports", True)
    assert (without_speech.genres, without_speech.transcript, without_speech.warnings) == (
        [],
        None,
        [],
    )
    assert speech_captioner.caption(video) == with_speech  # from the cache
    opening = speech_captioner.caption(ClipEvent(clip_id="a", uri=str(video), end_seconds=3))
    assert (opening.genres, opening.warnings) == ([], ["no genres: no speech was heard"])


def test_music_alone_gives_a_reason_and_no_genre(speech_captioner, ffmpeg, tmp_path):
    result = speech_captioner.caption(
        write_video(tmp_path / "a.mp4", music(8, np.random.default_rng(0)))
    )
    assert (result.genres, result.transcript) == ([], None)
    assert result.warnings == ["no genres: no speech was heard"]


def test_sound_that_cannot_be_read_spares_the_caption(speech_captioner, ffmpeg):
    nine_channels = "|".join("0" * 9)
    video = ffmpeg(f"-f lavfi -i aevalsrc={nine_channels}:d=2 -c:v copy -c:a pcm_s16le", "a.mkv")
    result = speech_captioner.caption(video)
    assert ("cat" in result.caption, result.genres) == (True, [])
    assert result.warnings[0].startswith("no genres: the sound cannot be read")


@pytest.mark.parametrize("transcript", ["", "..."])
def test_a_transcript_without_words_gives_a_reason(captioner, transcript):
    result = captioner.caption(ClipEvent(clip_id="a", uri=str(CAT), transcript=transcript))
    assert (result.genres, result.warnings) == ([], ["no genres: the transcript has no words"])


def test_the_command_finds_each_clips_subtitles(tmp_path, capsys, caplog):
    for name in ("match", "other"):
        shutil.copy(CAT, tmp_path / f"{name}.mp4")
    (tmp_path / "match.en-US.srt").write_text(f"1\n00:00:01,000 --> 00:00:02,000\n{MATCH}\n")
    (tmp_path / "match.txt").write_text("notes about makeup")
    assert cli.main(["caption", str(tmp_path), "--transcript", str(tmp_path), "--json"]) == 0
    match, other = map(json.loads, capsys.readouterr().out.splitlines())
    assert (match["genres"][0]["genre"], other["genres"]) == ("Sports", [])
    assert "no transcript for 1 of the 2 clips" in caplog.text


def test_a_signed_url_finds_its_transcript(tmp_path):
    (tmp_path / "my talk.txt").write_text(MATCH)
    event = ClipEvent(clip_id="a", uri="https://host/my%20talk.mp4?sig=a/b.c")
    assert with_transcripts([event], tmp_path)[0].transcript == MATCH


def test_a_transcript_is_never_given_to_the_wrong_clip(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "talk.txt").write_text(f"in {folder}")
    events = [ClipEvent(clip_id=folder, uri=f"videos/{folder}/talk.mp4") for folder in "abc"]
    assert [e.transcript for e in with_transcripts(events, tmp_path)] == ["in a", "in b", None]
    assert [e.transcript for e in with_transcripts(events, tmp_path / "a")] == ["in a", None, None]
    (tmp_path / "talk.txt").write_text("of neither")
    assert [e.transcript for e in with_transcripts(events[:2], tmp_path)] == ["in a", "in b"]
    with pytest.raises(UsageError, match="both hold"):
        with_transcripts(events[2:], tmp_path)
    with pytest.raises(UsageError, match="fits several clips"):
        with_transcripts(events[1:], tmp_path / "a")
    with pytest.raises(UsageError, match="only one clip"):
        with_transcripts(events, tmp_path / "a" / "talk.txt")

"""A clip's genres, from the library and the command."""

import json
import shutil

import numpy as np
import pytest

from harness.speech import PCM, RATE, music, speak, write_video
from reelcap import Captioner, ClipEvent, cli
from reelcap.video.decoder import Decoder
from reelcap.video.protocol import SoundRequest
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


@pytest.mark.parametrize("start", [None, 20])
def test_speech_is_timed_on_the_videos_clock(speech_captioner, ffmpeg, tmp_path, start):
    said = {3: "Good morning, my friend.", 22: MATCH, 52: "Tomorrow will be cold and windy."}
    sound = music(58, np.random.default_rng(0)) // 8
    for at, text in said.items():
        voice = speak(text, "rms")
        sound[at * RATE :][: len(voice)] = voice
    video = write_video(tmp_path / "a.mp4", sound)
    event = ClipEvent(clip_id="a", uri=str(video), start_seconds=start, frame_stride=100)
    result = speech_captioner.caption(event)
    segments = result.speech_segments
    assert " ".join(each.text for each in segments) == result.transcript
    expected = [at for at in said if at >= (start or 0)]
    assert [each.start_seconds for each in segments] == pytest.approx(expected, abs=0.7)
    assert all(1 < each.end_seconds - each.start_seconds < 6 for each in segments)
    assert speech_captioner.caption(event) == result  # from the cache


def test_music_alone_gives_a_reason_and_no_genre(speech_captioner, ffmpeg, tmp_path):
    result = speech_captioner.caption(
        write_video(tmp_path / "a.mp4", music(8, np.random.default_rng(0)))
    )
    assert (result.genres, result.transcript) == ([], None)
    assert result.warnings == ["no genres: no speech was heard"]


@pytest.mark.parametrize(
    "mixing",
    [
        "-filter_complex [1]pan=stereo|c0=c0|c1=-1*c0",
        "-filter_complex [1][2]amerge,pan=stereo|c0=c0+2*c1|c1=2*c1-c0",
        "-filter_complex [1]pan=5.1|LFE=c0",
        "-f lavfi -i anullsrc=d=1 -map 0:v -map 3 -map 1",
        "-map 0:v -map 2 -map 1",
    ],
    ids=["antiphase", "antiphase under music", "LFE", "after silence", "after music"],
)
def test_speech_is_heard_in_any_track_or_channel(speech_captioner, ffmpeg, tmp_path, mixing):
    speak(MATCH, "rms").tofile(tmp_path / "speech")
    music(5, np.random.default_rng(0)).tofile(tmp_path / "music")
    inputs = " ".join(f"{' '.join(PCM)} -i {tmp_path / name}" for name in ("speech", "music"))
    video = ffmpeg(f"{inputs} {mixing} -c:v copy -c:a pcm_s16le", "a.mov")
    assert "striker" in speech_captioner.caption(video).transcript


@pytest.mark.parametrize("deaths", [1, 2])
def test_a_decoder_that_dies_on_sound_is_replaced_once_and_spares_the_caption(
    speech_captioner, ffmpeg, tmp_path, monkeypatch, deaths
):
    begin, lives = Decoder.begin, iter(range(deaths))

    def begin_and_die(decoder, file, request, cancelled):
        if isinstance(request, SoundRequest) and next(lives, None) is not None:
            decoder.is_ready = True
            decoder.process.kill()
        begin(decoder, file, request, cancelled)

    monkeypatch.setattr(Decoder, "begin", begin_and_die)
    video = write_video(tmp_path / "a.mp4", speak(MATCH + " Yes." * deaths, "rms"))
    result = speech_captioner.caption(video)
    assert result.caption
    if deaths == 1:
        assert "striker" in result.transcript
    else:
        assert result.warnings[0].startswith(
            "no genres: the sound cannot be read (the decoder died"
        )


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


@pytest.mark.parametrize(
    ("transcript", "cause"),
    [
        ("Нападающий забил гол на последней минуте", "Cyrillic script"),
        ("前锋在最后一分钟进球 NBA", "Chinese or Japanese script"),
        (
            "Hoy vamos a cocinar una sopa de tomate, primero corta la cebolla",
            "the transcript's language",
        ),
    ],
)
def test_a_transcript_that_the_model_cannot_read_gives_a_reason(
    captioner, tmp_path, capsys, caplog, transcript, cause
):
    result = captioner.caption(ClipEvent(clip_id="a", uri=str(CAT), transcript=transcript))
    assert (result.genres, result.warnings) == (
        [],
        [f"no genres: the genre model cannot read {cause}"],
    )
    (table := tmp_path / "a.csv").write_text(f'clip_id,transcript\na,"{transcript}"')
    assert cli.main(["genres", "tag", str(table)]) == 0
    assert (capsys.readouterr().out, cause in caplog.text) == ("a\t\n", True)


def test_a_few_foreign_words_do_not_stop_the_genres(captioner):
    event = ClipEvent(clip_id="a", uri=str(CAT), transcript=f"{MATCH} Привет, 你好")
    assert captioner.caption(event).genres[0].genre == "Sports"


def test_a_bad_transcript_file_affects_only_its_clip(tmp_path, capsys):
    for name, encoding in (("bad", "cp1252"), ("good", "utf-16")):
        shutil.copy(CAT, tmp_path / f"{name}.mp4")
        (tmp_path / f"{name}.txt").write_text(f"Ol\xe9! {MATCH}", encoding)
    assert cli.main(["caption", str(tmp_path), "--transcript", str(tmp_path), "--json"]) == 1
    bad, good = map(json.loads, capsys.readouterr().out.splitlines())
    assert (bad["caption"], bad["genres"]) == (good["caption"], [])
    assert "bad.txt is not UTF-8" in bad["warnings"][0]
    assert good["genres"][0]["genre"] == "Sports"

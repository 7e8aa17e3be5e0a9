"""Timed speech in each format that `reelcap caption` writes, and on the way back."""

import json
import shutil
from pathlib import Path

import pytest

from reelcap.cli import main
from reelcap.cli.output_formats import FORMATS, as_text, csv_format
from reelcap.messages import SpeechSegment
from reelcap.pipeline.result_files import CSV_COLUMNS, stored_segments
from reelcap.speech.subtitles import read_transcript
from tests.cli.test_reading_back import EXAMPLE
from tests.conftest import CAT

TEXTS = ['=No, "no".', '=No, "no".', r"Type <b>a --> b</b> &amp; c:\new", "20"]
SAID = [
    SpeechSegment(start_seconds=2 * at, end_seconds=2 * at + 1.25, text=text)
    for at, text in enumerate(TEXTS)
]
LATER = EXAMPLE.segments[0].model_copy(update={"start_seconds": 3, "end_seconds": 5})
RESULT = EXAMPLE.model_copy(
    update={"segments": [*EXAMPLE.segments, LATER], "speech_segments": SAID}
)


@pytest.mark.parametrize("layout", [FORMATS["json"], csv_format([*CSV_COLUMNS, "speech_segments"])])
def test_speech_survives_json_and_csv_beside_its_segment(layout, tmp_path):
    (path := tmp_path / "results").write_text(layout.header + layout.render(RESULT))
    assert [each.speech_segments for _, each in stored_segments(path)] == [SAID[:2], SAID[2:]]


@pytest.mark.parametrize("name", ["speech-srt", "speech-vtt"])
def test_speech_survives_subtitles_and_stays_text(name, tmp_path):
    (path := tmp_path / "a.srt").write_text(text := FORMATS[name].render(RESULT))
    assert ("<b>" in text, text.count("-->")) == (False, len(SAID))
    assert read_transcript(path).segments == SAID


def test_text_shows_what_was_said_and_when():
    assert "  00:00:06  said: 20\n" in as_text(RESULT)


def test_a_subtitle_file_times_the_speech_of_a_window(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CAT, "a.mp4")
    Path("a.vtt").write_text(FORMATS["speech-vtt"].render(RESULT))
    assert main("caption a.mp4 --transcript a.vtt --start-seconds 1.5 --json".split()) == 0
    said = json.loads(capsys.readouterr().out)["speech_segments"]
    assert said == [each.model_dump() for each in SAID[1:]]
    assert main("caption a.mp4 --format speech-srt".split()) == 2
    assert "add --speech" in caplog.text


def test_resuming_redoes_subtitles_of_another_kind_or_with_other_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = f"caption {CAT} --transcript a.vtt --out subs --resume --format".split()
    steps = [(1, "srt", "cat"), (1, "speech-srt", "01,000"), (2, "speech-srt", "02,000")]
    for second, layout, expected in steps:
        Path("a.vtt").write_text(f"WEBVTT\n\n00:0{second}.000 --> 00:03.000\nHello")
        assert main([*command, layout]) == 0
        assert expected in Path("subs/cat.srt").read_text()

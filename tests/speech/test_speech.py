import ctypes
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from math import log
from types import SimpleNamespace
from unittest.mock import Mock

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.speech import RATE, mix, music, noise, speak, write_video
from reelcap.bundles.vocabulary import split_words
from reelcap.errors import BadClip, UsageError
from reelcap.inference import Hypotheses, whisper
from reelcap.settings import InferenceSettings
from reelcap.speech.subtitles import read_transcript
from reelcap.speech.transcripts import NO_WORD, Transcript, confusion_network, transcript_of
from reelcap.video.sound import sound_windows
from tests.conftest import CAT, lacking

WHISPER = InferenceSettings().speech_model
MATCH = "The striker scored in the last minute, and the home team won the cup."
RECIPE = "Mix the flour with warm water, and bake the bread for an hour."
RISING = "aevalsrc=sin(2*PI*(200+50*floor(t))*t):d=12"  # each second has its own pitch


def windows_of(path, start_seconds=0, end_seconds=None, on_packet=lambda _: None):
    with path.open("rb") as file:
        return list(sound_windows(file, start_seconds, end_seconds, on_packet))


def hertz(sound):
    return np.abs(np.fft.rfft(sound)).argmax() * RATE / len(sound)


@pytest.fixture(scope="module")
def recognise():
    try:
        return whisper.Recogniser(WHISPER, "cpu", InferenceSettings().cache_dir)
    except UsageError as error:
        lacking(error)


@pytest.mark.usefixtures("ffmpeg")
class TestRecogniser:
    def test_speech_in_a_noisy_video_becomes_a_transcript(self, recognise, tmp_path):
        sound = mix(speak(MATCH, "rms"), noise(5, np.random.default_rng(0)), snr_db=20)
        (window,) = windows_of(write_video(tmp_path / "match.mp4", sound))
        hypotheses = recognise(window).n_best
        scores = [score for _, score in hypotheses]
        assert len(scores) > 1
        assert scores == sorted(scores, reverse=True)
        transcript = transcript_of([hypotheses])
        assert transcript.text.startswith("The striker scored in the last minute")
        assert any(slot.get("scored", 0) > 0.5 for slot in transcript.confusions)

    def test_music_around_speech_adds_no_words(self, recognise):
        tune = music(12, np.random.default_rng(1))
        best = recognise(np.concatenate([tune, speak(RECIPE, "rms"), tune])).best
        assert (split_words(best)[0], split_words(best)[-1]) == ("mix", "hour")

    def test_a_full_window_is_transcribed_from_end_to_end(self, recognise):
        texts = [MATCH, RECIPE, "Tomorrow will be cold and windy, with snow in the mountains."]
        texts += ["The president will speak about the new law on Monday evening."]
        sound = np.concatenate([speak(text, "rms") for text in texts])
        assert len(sound) > 15 * RATE
        best = recognise(sound).best
        assert jiwer.wer(*(" ".join(split_words(text)) for text in (" ".join(texts), best))) < 0.1

    def test_threads_get_what_one_caller_would(self, recognise):
        sounds = [speak("Good morning."), speak("See you soon.")]
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(recognise, sounds)) == list(map(recognise, sounds))

    def test_likely_words_are_kept_however_high_no_speech_prob_is(self, recognise):
        ids = [recognise._tokenizer.encode(" Good morning.", add_special_tokens=False).ids]
        likely = SimpleNamespace(no_speech_prob=0.9, sequences_ids=ids, scores=[-0.2])
        unlikely = SimpleNamespace(no_speech_prob=0.9, sequences_ids=ids, scores=[-1.2])
        assert recognise._credible_beams(likely)[0][0] == "Good morning."
        assert recognise._credible_beams(unlikely) == []

    def test_a_whisper_that_cannot_translate_hands_on_other_languages_alone(
        self, recognise, monkeypatch
    ):
        monkeypatch.setattr(recognise, "_translator", lambda _: Hypotheses([("translated", 0)]))
        assert "morning" in recognise(speak("Good morning.")).best
        in_spanish = Mock(wraps=recognise._whisper, detect_language=lambda _: [[("<|es|>", 1)]])
        monkeypatch.setattr(recognise, "_whisper", in_spanish)
        assert recognise(speak("Good morning.")).best == "translated"

    @pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="no CUDA in this wheel"
    )
    @pytest.mark.usefixtures("recognise")
    def test_the_cublas_that_ctranslate2_opens_is_installed_and_found(self):
        (library,) = [f for f in metadata.files("ctranslate2") if "libctranslate2" in f.name]
        (name,) = set(re.findall(rb"libcublas\.so\.\d+", library.read_binary()))
        whisper.load_cublas()
        assert ctypes.CDLL(name.decode()).cublasCreate_v2

    def test_a_loop_is_not_a_transcript(self, recognise):
        assert recognise(speak("Come on, come on. " * 7, "rms")) == Hypotheses()

    @pytest.mark.parametrize("samples", [0, 1, 30 * RATE])
    def test_silence_gives_nothing(self, recognise, samples):
        assert recognise(np.zeros(samples, np.int16)) == Hypotheses()

    @pytest.mark.parametrize("make", [noise, music])
    @pytest.mark.parametrize("seed", range(3))
    def test_sound_without_speech_gives_nothing(self, recognise, make, seed):
        assert recognise(make(10, np.random.default_rng(seed))) == Hypotheses()

    @pytest.mark.parametrize("window", [np.zeros(9), np.zeros(31 * RATE, np.int16)])
    def test_other_than_a_window_is_refused(self, recognise, window):
        with pytest.raises(ValueError, match="int16"):
            recognise(window)

    @pytest.mark.usefixtures("recognise")
    def test_once_prepared_it_needs_neither_torch_nor_the_hub(self):
        program = """if True:
            import sys
            sys.modules.update(torch=None, huggingface_hub=None)
            from reelcap.inference.whisper import Recogniser
            from reelcap.settings import InferenceSettings
            from harness.speech import speak
            settings = InferenceSettings()
            recognise = Recogniser(settings.speech_model, "cpu", settings.cache_dir)
            print(recognise(speak("Good morning")))
        """
        output = subprocess.check_output([sys.executable, "-c", program], cwd=CAT.parent.parent)
        assert b"morning" in output

    def test_a_missing_extra_is_named(self, monkeypatch, tmp_path):
        monkeypatch.setitem(sys.modules, "ctranslate2", None)
        with pytest.raises(UsageError, match=r"\[speech\]"):
            whisper.Recogniser(WHISPER, "cpu", tmp_path)

    @pytest.mark.usefixtures("recognise")
    def test_a_missing_gpu_is_named(self, tmp_path):
        with pytest.raises(UsageError, match="cuda:99"):
            whisper.Recogniser(WHISPER, "cuda:99", tmp_path)


class TestSoundWindows:
    def test_a_clip_without_sound_has_none(self):
        assert windows_of(CAT) == []

    def test_what_is_not_media_is_a_bad_clip(self, tmp_path):
        (tmp_path / "a.mp4").write_bytes(bytes(100))
        with pytest.raises(BadClip):
            windows_of(tmp_path / "a.mp4")

    def test_long_sound_is_cut_in_pauses_and_none_is_lost(self, ffmpeg, tmp_path):
        sound = noise(70, np.random.default_rng(0))
        sound[27 * RATE : 28 * RATE] = sound[54 * RATE : 55 * RATE] = 0
        (tmp_path / "sound").write_bytes(sound.tobytes())
        path = ffmpeg(f"-f s16le -ar {RATE} -i {tmp_path / 'sound'}", "long.flac", source=None)
        positions = []
        windows = windows_of(path, on_packet=positions.append)
        assert list(np.cumsum([len(window) for window in windows]) // RATE) == [27, 54, 70]
        assert np.array_equal(np.concatenate(windows), sound)
        assert positions[-1] == pytest.approx(70, abs=0.5)

    @pytest.mark.parametrize(
        ("options", "name"),
        [
            ("", "a.mp4"),
            ("-ac 6 -c:a ac3", "a.mkv"),
            ("-ac 8 -c:a pcm_s24le", "a.mov"),
            ("-ar 8000 -c:a pcm_u8", "a.avi"),
            ("-output_ts_offset 5000", "a.ts"),
        ],
    )
    def test_a_time_window_holds_its_own_sound(self, ffmpeg, options, name):
        path = ffmpeg(f"-f lavfi -i {RISING} -c:v mpeg4 -s 64x64 {options}", name)
        (window,) = windows_of(path, 3, 5)
        assert window.dtype == np.int16
        assert len(window) == pytest.approx(2 * RATE, rel=0.01)
        assert [hertz(half) for half in np.array_split(window, 2)] == pytest.approx(
            [350, 400], 0.02
        )
        assert windows_of(path, 1e30) == []

    def test_the_default_stream_is_taken(self, ffmpeg):
        inputs = "-f lavfi -i sine=300:d=1 -f lavfi -i sine=900:d=1 -map 0 -map 1"
        path = ffmpeg(f"{inputs} -disposition:0 0 -disposition:1 default", "a.mka", source=None)
        assert hertz(windows_of(path)[0]) == pytest.approx(900, abs=2)

    def test_channels_that_cancel_for_a_while_lose_nothing(self, ffmpeg):
        tone = "0.5*sin(2*PI*300*t)"
        source = f"-f lavfi -i aevalsrc={tone}|{tone}*sgn(10-t):d=20"
        (window,) = windows_of(ffmpeg(source, "a.mka", source=None))
        assert np.median([second.std() for second in np.array_split(window, 20)][11:]) > 10_000

    def test_rate_channels_and_clock_may_change(self, ffmpeg, tmp_path):
        first = ffmpeg("-f lavfi -i sine=300:d=4 -ar 48000 -ac 2", "1.ts", source=None)
        second = ffmpeg("-f lavfi -i sine=900:d=4 -ar 32000", "2.ts", source=None)
        (tmp_path / "both.ts").write_bytes(first.read_bytes() + second.read_bytes())
        (window,) = windows_of(tmp_path / "both.ts", 2, 6)
        assert [hertz(half) for half in np.array_split(window, 2)] == pytest.approx(
            [300, 900], 0.02
        )

    @pytest.mark.parametrize("start", [0, 1])
    def test_a_late_start_and_a_gap_are_silence_so_that_samples_count_time(self, ffmpeg, start):
        sound = f"-itsoffset 2 -f lavfi -i {RISING} -af aselect=not(between(t\\,5\\,8))"
        (window,) = windows_of(ffmpeg(f"{sound} -c:v copy -c:a pcm_s16le", "a.mkv"), start)
        second = {at + start: window[at * RATE :][:RATE] for at in range(13)}
        assert not second[1][:-100].any()
        assert not second[6].any()
        assert [hertz(second[3]), hertz(second[12])] == pytest.approx([250, 700], 0.02)

    def test_samples_that_outrun_their_clock_are_kept_in_step(self, ffmpeg):
        fast = "-f lavfi -i sine=300:d=20 -af asetpts=0.9*PTS -c:a pcm_s16le"
        (window,) = windows_of(ffmpeg(fast, "a.mka", source=None))
        assert len(window) / RATE == pytest.approx(18, abs=0.4)

    def test_damage_loses_only_its_part(self, ffmpeg):
        path = ffmpeg(f"-f lavfi -i {RISING} -movflags faststart", "a.mp4", source=None)
        data = bytearray(path.read_bytes())
        data[20_000:25_000] = np.random.default_rng(0).bytes(5_000)
        path.write_bytes(data[:-3_000])
        (window,) = windows_of(path)
        assert 10 * RATE < len(window) < 12 * RATE


class TestConfusions:
    def test_rivals_share_a_slot(self):
        texts = {"A red car.": 0.5, "a bread car": 0.25, "red car door key": 0.25}
        network = confusion_network([(text, log(p) - 2000) for text, p in texts.items()])
        assert network == [
            pytest.approx(slot)
            for slot in [
                {"a": 0.75, NO_WORD: 0.25},
                {"red": 0.75, "bread": 0.25},
                {"car": 1},
                {NO_WORD: 0.75, "door": 0.25},
                {NO_WORD: 0.75, "key": 0.25},
            ]
        ]

    @given(st.lists(st.tuples(st.text("ab ", max_size=20), st.floats(-20, 0)), max_size=5))
    def test_each_hypothesis_is_a_path_through_it(self, hypotheses):
        network = confusion_network(hypotheses)
        assert all(sum(slot.values()) == pytest.approx(1) for slot in network)
        for text, _ in hypotheses:
            slots = iter(network)
            assert all(any(word in slot for slot in slots) for word in text.split())

    def test_windows_join_in_order(self):
        transcript = transcript_of(iter([[("Hello.", -1)], [], [("Bye!", -1), ("Buy", -1)]]))
        assert transcript.text == "Hello. Bye!"
        assert [set(slot) for slot in transcript.confusions] == [{"hello"}, {"bye", "buy"}]
        assert transcript_of([[], []]) == Transcript("", [])


SUBRIP = """
1
00:00:01,000 --> 00:00:02,000
{\\an8}<i>Salt</i> &amp; <font color="red">pepper</font>,

2
0:00:02.5 --> 0:00:03.5  X1:40
- (laughs) then bake
- for
3
00:00:04,000 --> 00:00:05,000
♪ [Music] ♪
20
"""
WEBVTT = """WEBVTT
Kind: captions

STYLE
::cue { color: red }

opening
00:01.000 --> 00:02.000 align:start
\x20
<v Cook>Salt<00:00:01.500><c> &amp;</c>&nbsp;pepper,

NOTE not spoken

00:02.000 --> 00:02.010
Salt &amp; pepper,
\x20

2
00:02.010 --> 00:03.000
Salt &amp; pepper,
&gt;&gt; then bake<br>for [Applause] 20
"""

ASS = r"""[Script Info]
Title: not spoken

[V4+ Styles]

[Events]
Dialogue: 0,0:00:02.00,0:00:04.00,Default,,0,0,0,,and\Nscores
Comment: 0,0:00:00.00,0:00:02.00,Default,,0,0,0,,not spoken
Dialogue: 0,0:00:00.00,0:00:02.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9
Dialogue: 0,0:00:00.00,0:00:02.00,Default,,0,0,0,,{\an8}He shoots
"""
TTML = """<tt xmlns="http://www.w3.org/ns/ttml"><body><div>
<p begin="00:00:00.000" end="00:00:02.000">He shoots<br/>and scores</p></div></body></tt>"""


class TestTranscriptFiles:
    @pytest.mark.parametrize("newline", ["\n", "\r\n"])
    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("a.txt", "Salt & pepper,\n\n[Music]\nthen bake for 20\n"),
            ("a.srt", SUBRIP),
            ("spaced.srt", SUBRIP.replace("\n", "\n\n")),
            ("a.vtt", WEBVTT),
            ("renamed.txt", WEBVTT),
        ],
        ids=lambda value: value[:11],
    )
    def test_only_what_is_said_is_read(self, tmp_path, name, text, newline):
        (tmp_path / name).write_text(text, "utf-8-sig", newline=newline)
        assert read_transcript(tmp_path / name).text == "Salt & pepper, then bake for 20"

    @pytest.mark.parametrize(
        ("name", "text", "times"),
        [
            ("a.srt", SUBRIP, [(1, 2), (2.5, 3.5), (4, 5)]),
            ("a.vtt", WEBVTT, [(1, 2), (2.01, 3)]),
            ("a.ass", ASS, [(0, 2), (2, 4)]),
            ("a.sbv", "1:00:00.000,1:00:02.000\nGoal", [(3600, 3602)]),
            ("short.srt", "1\n1:01 -> 00:01:02:500\nGoal", [(61, 62.5)]),
            ("again.srt", "0:01 --> 0:02\nGoal\n\n0:09 --> 0:03\nGoal", [(1, 2), (9, 9)]),
            ("frames.sub", "{10}{50}Goal", []),
            ("a.txt", "Goal", []),
        ],
        ids=lambda value: str(value)[:11],
    )
    def test_cues_keep_their_times(self, tmp_path, name, text, times):
        (tmp_path / name).write_text(text)
        segments = read_transcript(tmp_path / name).segments
        assert [(each.start_seconds, each.end_seconds) for each in segments] == times

    @pytest.mark.parametrize(("name", "text"), [("a.srt", "\n"), ("a.vtt", "WEBVTT\n\nNOTE no")])
    def test_no_cues_is_no_speech(self, tmp_path, name, text):
        (tmp_path / name).write_text(text)
        assert read_transcript(tmp_path / name).text == ""

    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("goal.ass", ASS),
            ("renamed.srt", ASS),
            ("a.ttml", TTML),
            ("a.smi", "<SAMI><BODY><SYNC Start=0><P>He shoots<SYNC Start=9><P>and scores</SAMI>"),
            ("a.sbv", "0:00:00.000,0:00:02.000\nHe shoots\n\n0:00:02.000,0:00:04.000\nand scores"),
            ("a.sub", "{10}{50}{y:i}He shoots|and scores"),
            (
                "short.srt",
                "1\n0:01 -> 0:02\nHe shoots\n\n2\n00:00:02:500 --> 00:00:03:000\nand scores",
            ),
            (
                "a.vtt",
                "WEBVTT\n\n00:01.000 --> 00:02.000\nHe<00:01.200> shoots<00:01.500> and scores",
            ),
            ("whisper.txt", "[00:00:00.000 --> 00:00:02.000]  He shoots and scores"),
        ],
        ids=lambda value: value[:11],
    )
    def test_the_markup_of_no_format_is_read_as_speech(self, tmp_path, name, text):
        (tmp_path / name).write_text(text)
        assert read_transcript(tmp_path / name).text == "He shoots and scores"

    @pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
    def test_utf16_with_a_bom_is_read(self, tmp_path, encoding):
        (tmp_path / "a.srt").write_text(f"\ufeff{SUBRIP}", encoding)
        assert read_transcript(tmp_path / "a.srt").text == "Salt & pepper, then bake for 20"

    @pytest.mark.parametrize(
        ("name", "content", "cause"),
        [
            ("a.SRT", b"Hello", "neither subtitles"),
            ("a.json", b'{"segments": [{"text": "Hello"}]}', "neither subtitles"),
            ("a.txt", rb"{\rtf1\ansi Hello}", "neither subtitles"),
            ("a.ttml", TTML[:-9].encode(), "damaged subtitles"),
            ("a.txt", "caf\xe9".encode("cp1252"), "not UTF-8"),
            ("a.txt", "Hello".encode("utf-16-le"), "not UTF-8"),
        ],
        ids=lambda value: str(value)[:11],
    )
    def test_what_cannot_be_read_is_refused_with_the_cause(self, tmp_path, name, content, cause):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UsageError, match=cause):
            read_transcript(tmp_path / name)

"""The words of a transcript file: plain text, or subtitles in a format that pysubs2 reads."""

import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from reelcap.errors import UsageError
from reelcap.messages import SpeechSegment
from reelcap.speech.transcripts import Transcript
from reelcap.util.display import clock
from reelcap.util.text_files import read_text

# If a clip has several files, the first of these wins.
SUFFIXES = (
    ".srt",
    ".vtt",
    ".ass",
    ".ssa",
    ".ttml",
    ".dfxp",
    ".smi",
    ".sami",
    ".sbv",
    ".sub",
    ".txt",
)
WORD_JOINER = "\N{WORD JOINER}"  # It is unseen, and keeps text from being read as markup.
_PLAIN_SUFFIXES = ("", ".txt", ".text", ".md", ".lrc")
_MARKUP = re.compile(r'\{\s*["\\]|\[\s*\{|<[?!]|<html', re.IGNORECASE)  # JSON, RTF, XML or HTML
_FORMATS = ("vtt", "ttml", "sami", "ass", "microdvd", "mpl2")  # Each has marks that prose lacks.

_LAST_SECOND = 100 * 3600 - 1  # pysubs2 reads two digits of hours.
_REPEAT_SECONDS = 0.25  # After a longer gap, the same line has been said again.

_TIME = r"\d+(?::\d+){1,2}(?:[.,:]\d+)?"
_TIMING = re.compile(rf"^[^\S\n]*{_TIME}(?:\s*-+>\s*{_TIME}.*|,{_TIME}$)", re.MULTILINE)
_WORD_TIME = re.compile(rf"<{_TIME}>")
_LINE_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
_SOUND_LABEL = re.compile(r"\[[^\[\]]*\]|[♪♫]")
_CUE_MARK = re.compile(r"\([^()]*\)|>>|^\s*-\s", re.MULTILINE)  # (laughs), or a new speaker


class _Cue(NamedTuple):
    start_seconds: float
    end_seconds: float
    text: str


def read_transcript(path: Path) -> Transcript:
    """What is said, on one line. The content decides the format, since files get renamed."""
    text = read_text(path).strip()
    if name := _format_of(text):
        try:
            cues = list(_new_words(_cues(text, name)))
        except (ValueError, LookupError, ParseError, NotImplementedError) as error:
            raise UsageError(f"{path} holds damaged subtitles: {error}") from None
        segments = [SpeechSegment(**cue._asdict()) for cue in cues]
        has_times = name != "microdvd"  # It counts frames, at a rate that is not known here.
        return Transcript(" ".join(cue.text for cue in cues), None, segments if has_times else ())
    if text and (path.suffix.lower() not in _PLAIN_SUFFIXES or _MARKUP.match(text)):
        formats = "SubRip, WebVTT, ASS, TTML, SAMI, SBV or MicroDVD"
        raise UsageError(f"{path} is neither subtitles in {formats}, nor plain words in a .txt")
    return Transcript(_without_sound_labels(text))


def _format_of(text: str) -> str | None:
    import pysubs2.formats  # most runs have no transcript

    guesses = (pysubs2.formats.get_format_class(name).guess_format(text) for name in _FORMATS)
    return next(filter(None, guesses), "srt" if _TIMING.search(text) else None)


def _cues(text: str, name: str) -> Iterator[_Cue]:
    """Yields them in the order of time."""
    import pysubs2

    if name == "vtt":  # pysubs2 would read a backslash as an escape of ASS.
        text = text.replace("\\", "&#92;")
    if name in ("srt", "vtt"):
        text = _regular(text)
    subtitles = pysubs2.SSAFile.from_string(text, name, fps=25)  # Any rate gives the same order.
    for event in sorted(subtitles.get_text_events(), key=lambda event: event.start):
        # pysubs2 leaves in a WebVTT cue the ids, notes and styles that follow its empty line.
        words = event.plaintext.partition("\n\n")[0] if name == "vtt" else event.plaintext
        start = max(0, event.start)
        yield _Cue(start / 1000, max(start, event.end) / 1000, words)


def _regular(text: str) -> str:
    """Rewrites what pysubs2 would misread in SubRip and WebVTT.

    It takes any line with two full times for a timing, and no line with shorter ones. It drops an
    empty cue's end, and a number that ends the last cue.
    """

    def in_full(timing: re.Match[str]) -> str:
        start, end, *_ = map(_seconds, re.findall(_TIME, timing[0]))
        return f"{clock(start)} --> {clock(end)}\n<c>"

    text = _LINE_BREAK.sub("\n", _WORD_TIME.sub("", text))
    return _TIMING.sub(in_full, f"{text}\n\n0\n0:00 --> 0:00")


def _seconds(time: str) -> float:
    """A fourth field is a fraction, as is one that follows a point or a comma."""
    whole, _, fraction = time.replace(",", ".").partition(".")
    fields = whole.split(":")
    fraction = fields.pop() if len(fields) > 3 else fraction
    seconds = sum(float(field) * 60**place for place, field in enumerate(reversed(fields)))
    return float(min(seconds + float(f"0.{fraction}"), _LAST_SECOND))


def _new_words(cues: Iterable[_Cue]) -> Iterator[_Cue]:
    """Yields each line once, since a cue of automatic captions repeats lines of the one before."""
    shown, shown_until = list[str](), 0.0
    for cue in cues:
        words = _CUE_MARK.sub(" ", html.unescape(cue.text).replace(WORD_JOINER, ""))
        lines = [" ".join(line.split()) for line in words.splitlines() if line.strip()]
        is_said_again = cue.start_seconds > shown_until + _REPEAT_SECONDS
        new = " ".join(line for line in lines if is_said_again or line not in shown)
        if text := _without_sound_labels(new):
            yield cue._replace(text=text)
        shown, shown_until = lines, cue.end_seconds


def _without_sound_labels(text: str) -> str:
    return " ".join(_SOUND_LABEL.sub(" ", text).split())

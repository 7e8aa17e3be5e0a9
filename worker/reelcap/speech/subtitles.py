"""The words of a transcript file: plain text, or subtitles in a format that pysubs2 reads."""

import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError

from reelcap.errors import UsageError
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
_PLAIN_SUFFIXES = ("", ".txt", ".text", ".md", ".lrc")
_MARKUP = re.compile(r'\{\s*["\\]|\[\s*\{|<[?!]|<html', re.IGNORECASE)  # JSON, RTF, XML or HTML
_FORMATS = ("vtt", "ttml", "sami", "ass", "microdvd", "mpl2")  # Each has marks that prose lacks.

_TIME = r"\d+(?::\d+){1,2}(?:[.,:]\d+)?"
_TIMING = re.compile(rf"^[^\S\n]*{_TIME}(?:\s*-+>\s*{_TIME}.*|,{_TIME}$)", re.MULTILINE)
_WORD_TIME = re.compile(rf"<{_TIME}>")
_LINE_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
_SOUND_LABEL = re.compile(r"\[[^\[\]]*\]|[♪♫]")
_CUE_MARK = re.compile(r"\([^()]*\)|>>|^\s*-\s", re.MULTILINE)  # (laughs), or a new speaker


def read_transcript(path: Path) -> str:
    """What is said, on one line. The content decides the format, since files get renamed."""
    text = read_text(path).strip()
    try:
        cues = _cues(text)
    except (ValueError, LookupError, ParseError, NotImplementedError) as error:
        raise UsageError(f"{path} holds damaged subtitles: {error}") from None
    if cues is not None:
        text = " ".join(_new_lines(cues))
    elif text and (path.suffix.lower() not in _PLAIN_SUFFIXES or _MARKUP.match(text)):
        formats = "SubRip, WebVTT, ASS, TTML, SAMI, SBV or MicroDVD"
        raise UsageError(f"{path} is neither subtitles in {formats}, nor plain words in a .txt")
    return " ".join(_SOUND_LABEL.sub(" ", text).split())


def _cues(text: str) -> list[str] | None:
    """Returns the text of each cue in the order of time, or None if these are no subtitles."""
    import pysubs2.formats  # most runs have no transcript

    guesses = (pysubs2.formats.get_format_class(name).guess_format(text) for name in _FORMATS)
    if not (name := next(filter(None, guesses), "srt" if _TIMING.search(text) else None)):
        return None
    if name in ("srt", "vtt"):
        text = _regular(text)
    subtitles = pysubs2.SSAFile.from_string(text, name, fps=25)  # Any rate gives the same order.
    cues = [event.plaintext for event in sorted(subtitles.get_text_events())]
    # pysubs2 leaves in a WebVTT cue the ids, notes and styles that follow its empty line.
    return [cue.partition("\n\n")[0] for cue in cues] if name == "vtt" else cues


def _regular(text: str) -> str:
    """Rewrites what pysubs2 would misread in SubRip and WebVTT.

    It takes any line with two full times for a timing, and no line with shorter ones. It drops an
    empty cue's end, and a number that ends the last cue.
    """
    timing = "00:00:00.000 --> 00:00:00.000\n<c>"
    text = _TIMING.sub(timing, _LINE_BREAK.sub("\n", _WORD_TIME.sub("", text)))
    return f"{text}\n\n0\n{timing}"


def _new_lines(cues: Iterable[str]) -> Iterator[str]:
    """Yields each line once, since a cue of automatic captions repeats lines of the one before."""
    shown: list[str] = []
    for cue in cues:
        words = _CUE_MARK.sub(" ", html.unescape(cue))
        lines = [" ".join(line.split()) for line in words.splitlines() if line.strip()]
        yield from (line for line in lines if line not in shown)
        shown = lines

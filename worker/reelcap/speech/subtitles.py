"""The words of a transcript file: plain text, SubRip or WebVTT."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from reelcap.errors import UsageError
from reelcap.util.text_files import read_text

_TIME = r"\d+(?::\d+){1,2}(?:[.,:]\d+)?"
_TIMING = re.compile(rf"^[^\S\n]*{_TIME}\s*-+>\s*{_TIME}.*", re.MULTILINE)
_NUMBER_OF_NEXT_CUE = re.compile(r"\n[^\S\n]*\d+\Z")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>|<\d[\d:.]*>|\{\\[^{}]*\}")  # <i>, <00:01.500>, {\an8}
_SOUND_LABEL = re.compile(r"\[[^\[\]]*\]|[♪♫]")
_CUE_MARK = re.compile(r"\([^()]*\)|>>|^\s*-\s", re.MULTILINE)  # (laughs), or a new speaker


def read_transcript(path: Path) -> str:
    """What is said, on one line. The content decides the format, since files get renamed."""
    text = read_text(path).strip()
    is_webvtt = text.startswith("WEBVTT")
    _, *cues = _TIMING.split(text)
    if is_webvtt:  # a cue ends at an empty line; then come ids, notes and styles
        text = " ".join(_new_lines([cue.partition("\n\n")[0] for cue in cues]))
    elif cues:
        cues[:-1] = [_NUMBER_OF_NEXT_CUE.sub("", cue.rstrip()) for cue in cues[:-1]]
        text = " ".join(_new_lines(cues))
    elif text and path.suffix.lower() in (".srt", ".vtt"):
        raise UsageError(f"{path} has no line like 00:00:01,000 --> 00:00:02,000; name it .txt")
    return " ".join(_SOUND_LABEL.sub(" ", text).split())


def _new_lines(cues: list[str]) -> Iterator[str]:
    """Yields each line once, since a cue of automatic captions repeats lines of the one before."""
    shown: list[str] = []
    for cue in cues:
        words = _CUE_MARK.sub(" ", html.unescape(_TAG.sub("", cue.replace("<br", "\n<br"))))
        lines = [" ".join(line.split()) for line in words.splitlines() if line.strip()]
        yield from (line for line in lines if line not in shown)
        shown = lines

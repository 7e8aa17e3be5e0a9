"""The page that shows each label beside its frames, with the captions before and after."""

import io
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from reelcap.cli.report.page import MAX_CLIPS, thumbnail_webp, write_page
from reelcap.training.teaching.fine_tuning import Comparison
from reelcap.training.teaching.footage import Footage
from reelcap.util.progress import progress_bar


def save_teaching_report(
    path: Path, comparisons: Sequence[Comparison], footage: Footage, labels: Path, summary: str
) -> None:
    shown = sorted(comparisons, key=lambda each: not each.is_held_back)[:MAX_CLIPS]
    cards = [
        (each, list(_thumbnails(each, footage)))
        for each in progress_bar("Making the report", len(shown), shown)
    ]
    write_page(path, "teaching.html", cards=cards, labels=labels.name, summary=summary)


def _thumbnails(comparison: Comparison, footage: Footage) -> Iterator[bytes]:
    """They show the frames that the teacher saw."""
    question = footage.question(comparison.label.span, threading.Event())
    for jpeg in question.pictures_jpeg if question else ():
        yield thumbnail_webp(Image.open(io.BytesIO(jpeg)))

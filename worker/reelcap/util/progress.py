"""Progress on stderr, for work that takes long."""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import TextIO, TypeVar

from tqdm import tqdm

T = TypeVar("T")

_LOG_EVERY_SECONDS = 15


def progress_bar(label: str, total: int, items: Iterable[T]) -> "tqdm[T]":
    """A terminal gets a live bar; a log gets a line now and then, not a flood."""
    if sys.stderr.isatty():
        return tqdm(items, label, total, leave=False, miniters=0)
    pause = _LOG_EVERY_SECONDS
    return tqdm(items, label, total, miniters=0, mininterval=pause, maxinterval=pause, delay=pause)


def print_beside_progress(text: str, file: TextIO | None = None) -> None:
    with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
        print(text, end="", file=file, flush=True)

"""A clip's bytes, and the digest that cache keys use in their place."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from reelcap.errors import TryAgain
from reelcap.sources.remote import BLOCK_BYTES
from reelcap.util.jobs import stop_if


@dataclass
class Media:
    digest: str  # Other bytes never have this digest.
    open_file: Callable[[], BinaryIO]
    check_unchanged: Callable[[], None] = lambda: None  # It raises if the bytes were not those.

    @property
    def file(self) -> BinaryIO:
        """The first use may download it, so a clip whose results are cached should not ask."""
        return self.open_file()


def digest_of(file: BinaryIO, cancelled: threading.Event) -> str:
    digest, offset = hashlib.sha256(), 0
    with reading():
        while block := os.pread(file.fileno(), BLOCK_BYTES, offset):
            stop_if(cancelled)
            digest.update(block)
            offset += len(block)
    return digest.hexdigest()


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TryAgain(f"cannot read the file: {error.strerror}") from None

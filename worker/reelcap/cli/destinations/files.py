"""Helps the destinations that are files to write, to refuse and to resume."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reelcap.cli.destinations.base import Destination, IfThere
from reelcap.cli.output_formats import FORMATS
from reelcap.cli.provenance import Freshness, Provenance
from reelcap.errors import UsageError
from reelcap.settings import CaptionerSettings
from reelcap.util.atomic_files import write_atomically

log = logging.getLogger(__name__)


class FileDestination(Destination):
    """Writes to `out`, and keeps a record of what each result was made from."""

    def __init__(
        self, layout: str, out: Path, if_there: IfThere, settings: CaptionerSettings
    ) -> None:
        self._layout, self._out, self._if_there, self._settings = layout, out, if_there, settings
        self._format, self._provenance = FORMATS[layout], Provenance(out, layout, settings)


def to_redo(stored: dict[str, Freshness], doubtful: set[Freshness], out: Path) -> set[str]:
    """Also tells the user what becomes of the stored results."""
    reasons = {
        Freshness.CURRENT: "are up to date",
        Freshness.STALE: "may be of another video, model or setting",
        Freshness.UNRECORDED: "have no record of what they were made from",
        Freshness.UNREACHABLE: "cannot be checked, since their videos cannot be read",
    }
    for freshness, count in Counter(stored.values()).items():
        action = "redoing" if freshness in doubtful else "keeping"
        log.info("%s %d results in %s that %s", action, count, out, reasons[freshness])
    return {name for name, freshness in stored.items() if freshness in doubtful}


def already_there(path: Path) -> UsageError:
    return UsageError(f"{path} exists; add --resume to go on with it, or --overwrite")


def replace_file(path: Path, text: str) -> None:
    with writing(path):
        write_atomically({path.resolve(): text.encode()})


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None

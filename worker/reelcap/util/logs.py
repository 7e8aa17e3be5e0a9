"""The log on stderr, as text or as JSON lines that name the clip in hand."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_subject: ContextVar[Mapping[str, object]] = ContextVar("subject")


@contextmanager
def about(**fields: object) -> Iterator[None]:
    """Adds fields to the JSON lines of this block, and of the jobs that it starts."""
    token = _subject.set({**_subject.get({}), **fields})
    try:
        yield
    finally:
        _subject.reset(token)


def log_as_command() -> None:
    logging.basicConfig(format="reelcap: %(message)s")
    logging.getLogger("reelcap").setLevel(logging.INFO)
    # These log every retry, urllib3 with signed URLs; we say once what is wrong.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
    logging.getLogger("urllib3").setLevel(logging.CRITICAL + 1)


def log_as_service(layout: str, level: str) -> None:
    """Call after `log_as_command`."""
    logging.getLogger("reelcap").setLevel(level.upper())
    logging.captureWarnings(True)
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    logging.root.handlers[0].setFormatter(_JsonFormatter() if layout == "json" else text)
    sys.excepthook = lambda _, error, __: logging.critical("a bug stopped it", exc_info=error)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_subject.get({}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)

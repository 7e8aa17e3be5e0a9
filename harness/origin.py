"""A web server for a folder, which fails as real origins do."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

from harness.object_server import Handler, ObjectServer


class Origin(ObjectServer):
    """Answers with the status that `status` gives. /endless/NAME repeats a file for ever."""

    def __init__(self, folder: Path, status: Callable[[], int] = lambda: 200) -> None:
        super().__init__()
        self.folder, self.status, self.intercept = folder, status, self._intercept

    def _intercept(self, request: Handler) -> bool:
        if (status := self.status()) != 200:
            return request.answer(status)
        name = Path(request.path).name
        if request.path.startswith("/endless/"):
            bodies = itertools.repeat((self.folder / name).read_bytes())
            return request.stream(time.sleep(0.5) or body for body in bodies)
        if request.path not in self.files:
            self.put(name, (self.folder / name).read_bytes())
        return False


def flapping(period_seconds: float) -> Callable[[], int]:
    """Gives a status that is 503 for half of each period."""
    return lambda: 200 if time.monotonic() % period_seconds < period_seconds / 2 else 503

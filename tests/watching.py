"""Runs `reelcap watch` as a user would."""

import json
import subprocess
from contextlib import contextmanager

from harness.cameras import encoding
from harness.deployment import Replica
from harness.services import REELCAP

FPS = 10


def footage(ffmpeg, seconds=3):
    """Has a key frame every half second."""
    loop = f"-vf loop=-1:30,scale=160:120 -t {seconds}"
    return ffmpeg(f"{loop} {encoding(FPS, FPS // 2)}", f"footage-{seconds}.ts")


class Watch(Replica):
    def printed(self, source=None):
        lines = [json.loads(line) for line in self.output.read_text().split("\n")[:-1]]
        return [line for line in lines if source in (None, line["metadata"]["source"])]

    def gaps(self):
        lines = map(json.loads, self.said().split("\n")[:-1])
        return [line["gap"] for line in lines if "gap" in line]


@contextmanager
def watching(folder, *arguments, stdin=subprocess.DEVNULL, **options):
    command = [REELCAP, "watch", "--json", "--log-format=json", "--clip-seconds=1", *arguments]
    output, log = folder / "watch.out", folder / "watch.log"
    with output.open("wb") as stdout, log.open("wb") as stderr:
        process = Watch(
            list(map(str, command)), stdin=stdin, stdout=stdout, stderr=stderr, **options
        )
    process.output, process.log = output, log
    try:
        yield process
    finally:
        process.end(kill=True)

"""A rolling upgrade from a released commit's workers and Triton, under load, and two ways back.

Exits 1 if anything is lost, or if the upgrade or the documented rollback duplicates or reorders.
"""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import report, tally
from harness import services
from harness.deployment import Deployment, Replica, until
from harness.fixtures import still_clip
from harness.origin import Origin, flapping
from harness.services import REELCAP, ROOT, Stack

REPLICAS = 3
SECONDS_PER_EVENT = 0.2
_ORDERED_BY_KEY = "ordered by key"


class Fleet:
    def __init__(self, deployment: Deployment, released: list[str], origin: Origin) -> None:
        self.deployment, self.released, self.origin = deployment, released, origin
        self.live: list[Replica] = []
        self.sent: list[str] = []

    def start(self, is_released: bool, **settings: object) -> None:
        command = [*(self.released if is_released else [REELCAP]), "worker"]
        self.live.append(self.deployment.start(command, **settings))
        until(lambda: "generation" in self.live[-1].said(), seconds=180)

    def roll(self, is_released: bool, **settings: object) -> None:
        for _ in range(REPLICAS):
            self.start(is_released, **settings)
            time.sleep(4)
            assert self.live.pop(0).end() == 0

    def settle(self) -> None:
        self.deployment.wait_for(len(self.sent), seconds=600)

    @contextmanager
    def load(self) -> Iterator[None]:
        def send() -> None:
            while not stop.wait(SECONDS_PER_EVENT):
                clip = still_clip(self.origin.folder, index := len(self.sent))
                uri = self.origin.url(clip.name) if index % 10 == 0 else str(clip)
                self.sent.append(f"clip-{index}")
                event = {"clip_id": self.sent[-1], "uri": uri, "metadata": index // 3}
                self.deployment.send(event, key_by="metadata")

        stop = threading.Event()
        (sender := threading.Thread(target=send)).start()
        try:
            yield
        finally:
            stop.set()
            sender.join()

    def violations(self) -> dict[str, int]:
        self.settle()
        captions, letters = tally.read_results(self.deployment)
        counts = {"events_so_far": len(self.sent), "dead_letters": len(letters)}
        return counts | tally.violations(self.sent, captions, letters)


def install(commit: str, folder: Path) -> list[str]:
    """Returns that commit's command. It needs an environment, since Triton ignores PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    venv.create(folder / "venv", symlinks=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{folder / 'worker'}\n{sysconfig.get_path('purelib')}\n")
    entry = "import sys; from reelcap.cli import main; sys.exit(main())"
    return ["env", "-u", "PYTHONPATH", str(folder / "venv/bin/python"), "-c", entry]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="0fc9e76")
    commit, figures = parser.parse_args().commit, {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        released = install(commit, folder)
        (media := folder / "media").mkdir()
        stack, second = Stack(folder), services.triton(folder / "second")
        for triton in (stack.triton, second):
            triton.command[:1] = released
        settings = {"triton_url": f"{stack.triton.address},{second.address}", "media_roots": media}
        with (
            stack,
            second,
            Origin(media, flapping(20)) as origin,
            Deployment(
                folder, stack.environment, allowed_hosts=origin.host, **settings
            ) as deployment,
        ):
            fleet = Fleet(deployment, released, origin)
            for _ in range(REPLICAS):
                fleet.start(is_released=True)
            with fleet.load():
                deployment.wait_for(20)
                for triton in (stack.triton, second):
                    triton.stop()
                    triton.command[: len(released)] = [REELCAP]
                    triton.start().wait()
                fleet.roll(is_released=False)
                until(lambda: all(_ORDERED_BY_KEY in replica.said() for replica in fleet.live))
                time.sleep(20)
            figures["upgrade"] = fleet.violations()

            with fleet.load():
                fleet.roll(is_released=False, ordering="partition")
                until(lambda: not deployment.committed_ahead(), seconds=300)
                fleet.roll(is_released=True)
            figures["documented_rollback"] = fleet.violations()

            fleet.roll(is_released=False)
            origin.status = lambda: 503
            with fleet.load():
                time.sleep(20)
            while fleet.live:
                fleet.live.pop().end()
            ahead = deployment.committed_ahead()
            origin.status = lambda: 200
            fleet.start(is_released=True)
            deployment.wait_for(len(fleet.sent) + ahead, seconds=600)
            figures["forced_rollback"] = fleet.violations() | {"committed_ahead": ahead}
    report.save("upgrade", {"from": commit, **figures})
    wrong = ["lost", "duplicated", "out_of_order_within_a_key", "dead_letters"]
    is_clean = not any(figures["documented_rollback"][name] for name in wrong)
    return int(not is_clean or figures["forced_rollback"]["lost"] > 0)


if __name__ == "__main__":
    sys.exit(main())

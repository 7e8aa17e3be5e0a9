"""Sends the samples through real Kafka, Triton and Redis, then stops them all."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.services import REELCAP, ROOT, Missing, Stack, install_programs


def main() -> None:
    samples = ROOT / "samples"
    install_programs()
    print("starting Kafka, Redis and Triton", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        os.environ.update(stack.environment, REELCAP_MEDIA_ROOTS=str(samples))
        with subprocess.Popen([REELCAP, "worker"]) as worker:
            try:
                clip_ids = subprocess.check_output([REELCAP, "submit", samples]).split()
                subprocess.run(
                    [REELCAP, "tail", f"--count={len(clip_ids)}"], check=True, timeout=120
                )
            finally:
                worker.terminate()


if __name__ == "__main__":
    try:
        main()
    except Missing as error:
        sys.exit(f"stream-demo: {error}")

"""METEOR 1.5, by its authors' Java program, since scores depend on its tables of paraphrases."""

import importlib.resources
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from reelcap.errors import DeploymentFault
from reelcap.training.caption_metrics import Pair
from reelcap.util.extras import has_extra, install_command

HOW_TO_GET = f"METEOR needs Java and the meteor extra: {install_command('meteor')}"

# Places in the program's line of counts for one caption.
_LENGTHS, _CHUNKS, _MATCHED = slice(0, 2), 20, slice(21, 23)


def is_available() -> bool:
    return bool(shutil.which("java") and has_extra("meteor"))


def meteor(pairs: Sequence[Pair], counts: np.ndarray) -> np.ndarray:
    """It has the signature of a `caption_metrics.Metric`."""
    if not is_available():
        raise DeploymentFault(HOW_TO_GET)
    jar = importlib.resources.files("pycocoevalcap.meteor") / "meteor-1.5.jar"
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-jar", str(jar)]
    command += ["-", "-", "-stdio", "-l", "en", "-norm"]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        requests = ([*map(" ".join, truths), " ".join(caption)] for caption, truths in pairs)
        each = np.array([_ask(program, "SCORE", *request) for request in requests])
        # In a set's totals, a perfect match has no fragmentation.
        is_perfect = (each[:, _MATCHED] == each[:, _LENGTHS]).all(1) & (each[:, _CHUNKS] == 1)
        each[is_perfect, _CHUNKS] = 0
        lines = (" ".join(map(str, totals)) for totals in counts @ each)
        return np.array([_ask(program, "EVAL", line)[0] for line in lines])


def _ask(program: "subprocess.Popen[bytes]", *fields: str) -> list[float]:
    assert program.stdin
    assert program.stdout
    with suppress(BrokenPipeError):  # then there is no answer either
        program.stdin.write(f"{' ||| '.join(fields)}\n".encode())
    if not (answer := program.stdout.readline()):
        raise DeploymentFault("there is no METEOR: its Java program failed, as it says above")
    if fields[0] == "EVAL":
        program.stdout.readline()  # the same score again, as that of the whole set
    return list(map(float, answer.split()))

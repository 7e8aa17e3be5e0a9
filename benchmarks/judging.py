"""Lays several systems' captions beside the frames in a random order, for a blind judge.

The judge reads WORK/sheets, and writes WORK/verdicts.csv with the columns number,a,b,c,...,odd:
one for each caption's letter. A verdict is one of:

false  It claims a person, thing, action or place that the frames contradict or give no sign of.
       A speaker who is not in the picture is false; one who is, and may be speaking, is not.
vague  It names neither the main thing nor the main activity more exactly than "someone does
       something", so that it would fit most clips.
good   It is neither.

`odd` lists the letters of captions that no person would write: bad grammar, or a pile of keywords.
"""

import json
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase

from benchmarks.sheets import draw_sheets
from reelcap.util.text_files import read_table

VERDICTS = ("good", "vague", "false")


def prepare(rows: Sequence[dict], work: Path) -> None:
    """Each row has a `path`, `captions` by system, and perhaps a `window` of seconds.

    A caption that several systems share is shown once, so that they get the same verdict.
    """
    draw = random.Random(1)
    key = []
    for row in draw.sample(rows, len(rows)):
        texts = sorted(set(row["captions"].values()))
        key.append({**row, "path": str(row["path"]), "shown": draw.sample(texts, len(texts))})
    questions = [
        (Path(row["path"]), "\n".join(map(": ".join, zip("ABCDEFGH", row["shown"], strict=False))))
        for row in key
    ]
    draw_sheets(questions, work / "sheets", [row.get("window") for row in key])
    (work / "key.json").write_text(json.dumps(key))


def judged(work: Path) -> list[dict]:
    """Returns the rows, with `verdicts` by system, and the systems whose caption is `odd`."""
    rows = json.loads((work / "key.json").read_text())
    for _, verdict in read_table(work / "verdicts.csv", ["number", "a"]):
        row = rows[int(verdict["number"])]
        letters = {s: ascii_lowercase[row["shown"].index(t)] for s, t in row["captions"].items()}
        row["verdicts"] = {system: verdict[letter] for system, letter in letters.items()}
        row["odd"] = [
            s for s, letter in letters.items() if letter in verdict.get("odd", "").lower()
        ]
    return rows


def shares(verdicts: Sequence[str]) -> dict[str, float]:
    counts = Counter(verdicts)
    found = {name: round(counts[name] / max(1, len(verdicts)), 3) for name in VERDICTS}
    return {"clips": len(verdicts), **found}

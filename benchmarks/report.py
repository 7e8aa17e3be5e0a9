"""Saves a benchmark's figures with what is needed to repeat them."""

import csv
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from reelcap.util.processes import usable_cores

RESULTS = Path(__file__).parent / "results"


def save(name: str, figures: dict[str, Any]) -> None:
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    cpu = Path("/proc/cpuinfo").read_text()
    flags = re.search(r"flags\s*: (.*)", cpu)
    model = re.search(r"model name\s*: (.*)", cpu)
    telling = {"avx2", "avx512f", "avx512_bf16", "avx512_vnni", "avx_vnni", "amx_bf16"}
    # Only the last part of a path, which is all that means anything on another machine.
    arguments = [Path(word).name if "/" in word else word for word in sys.argv[1:]]
    report = {
        "command": " ".join(["python -m", f"benchmarks.{Path(sys.argv[0]).stem}", *arguments]),
        "commit": commit.stdout.strip(),
        "hardware": {
            "cpu": model[1] if model else platform.machine(),
            "features": sorted(telling & set(flags[1].split())) if flags else [],
            "cores": usable_cores(),
        },
        **figures,
    }
    text = json.dumps(report, indent=2)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)


def save_table(name: str, columns: list[str], rows: list[list[str]]) -> None:
    with (RESULTS / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])

"""Does `general` learn new footage from a teacher, and keep what it knew?

gather  Writes the clips of data/teaching_clips.csv into WORK.
teach   Runs `reelcap train` on each kind's teaching videos. Answers are kept in WORK, so only
        the first run is slow, and only it is timed.
sheets  Has each system caption the test clips, for a judge: see benchmarks/judging.py. Of the
        clips of --others, it shows those whose caption teaching has changed.
tally   Counts WORK/verdicts.csv.
"""

import argparse
import json
import os
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks import judging, report
from harness.services import REELCAP, ROOT
from harness.teachers import SMOLVLM
from reelcap import Captioner
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.vocabulary import split_words
from reelcap.inference.teachers.opening import open_teacher
from reelcap.settings import SHIPPED_BUNDLES, TrainSettings
from reelcap.sources.folders import video_files
from reelcap.training.teaching.answers import Journal
from reelcap.training.teaching.asking import ask_all
from reelcap.training.teaching.footage import Footage
from reelcap.training.teaching.labels import Span, read_labels
from reelcap.util.text_files import read_table
from scripts.gather import read_blob, write_clip

KINDS = ("surgery", "minecraft")
SURE = 0.7


def gather(work: Path) -> None:
    for _, row in read_table(ROOT / "data" / "teaching_clips.csv", ["clip_id", "source", "blob"]):
        path = work / row["kind"] / row["use"] / f"{row['clip_id']}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            media = read_blob(work / "repositories", row["source"], row["blob"])
            window = float(row.get("start_seconds", 0)), float(row["seconds"])
            write_clip(media, path, *window, row.get("crop", "iw:ih"))


def teach(folder: Path, questions: int) -> None:
    options = ["--from", "general", "--teacher-model", SMOLVLM, "--max-questions", str(questions)]
    out = ["--out", folder / "bundle", "--overwrite", "--keep-worse"]
    path, is_timed = folder / "cost.json", not (folder / "bundle" / "bundle.json").exists()
    started, before = time.perf_counter(), os.times()
    run = subprocess.run([REELCAP, "train", folder / "teach", *options, *out])
    if is_timed:  # An interrupted run counts towards the one that resumes it.
        cost = Counter(json.loads(path.read_text()) if path.exists() else {})
        cost["seconds"] += round(time.perf_counter() - started)
        cost["cpu_seconds"] += round(sum(os.times()[2:4]) - sum(before[2:4]))
        path.write_text(json.dumps(cost))
    run.check_returncode()


def teacher_captions(folder: Path) -> dict[str, str]:
    """The teacher keeps its names and blocked words here, so that it is judged at its best."""
    settings, journal = TrainSettings(teacher_model=SMOLVLM), Journal(folder / "test.csv")
    base = Bundle.load(SHIPPED_BUNDLES["general"])
    with closing(Footage(folder / "test", base, settings)) as footage:
        videos = footage.videos(footage.paths)
        whole = {Span(video.name, 0, video.bounds_seconds[-1]) for video in videos}
        if spans := sorted(whole - journal.answers.keys()):
            ask_all(open_teacher(settings), spans, footage, journal)
    sentences = {span.video: answer.sentence for span, answer in journal.answers.items()}
    return {name: " ".join(split_words(text or "no caption")) for name, text in sentences.items()}


def add_captions(rows: list[dict], system: str, model: str | Path) -> None:
    with Captioner(model=model) as captioner:
        results = captioner.caption_many([row["path"] for row in rows])
        for row, result in zip(rows, results, strict=True):
            row["captions"][system] = result.caption or "no caption"
            row.setdefault("confidences", {})[system] = result.confidence


def make_sheets(work: Path, others: Path) -> None:
    rest = [{"kind": "others", "path": path, "captions": {}} for path in video_files(others)]
    rows = []
    for kind in KINDS:
        own = [
            {"kind": kind, "path": work / kind / "test" / name, "captions": {"teacher": caption}}
            for name, caption in sorted(teacher_captions(work / kind).items())
        ]
        add_captions(own + rest, kind, work / kind / "bundle")
        rows += own
    add_captions(rows + rest, "general", "general")
    changed = [row for row in rest if len({*row["captions"].values()}) > 1]
    judging.prepare(rows + changed, work)


def figures(rows: list[dict], kind: str, work: Path, other_clips: int) -> dict[str, object]:
    own, rest = ([row for row in rows if row["kind"] == name] for name in (kind, "others"))
    systems = {"general": "general", "teacher": "teacher", "taught": kind}
    found = {name: judging.shares([r["verdicts"][s] for r in own]) for name, s in systems.items()}
    before, teacher, after = (shares["good"] for shares in found.values())
    gains = [(r["verdicts"][kind] == "good") - (r["verdicts"]["general"] == "good") for r in rest]
    sure = [row["verdicts"][kind] for row in own if row["confidences"][kind] >= SURE]
    return {
        "questions": len(Journal(labels := work / kind / "bundle" / "labels.csv").answers),
        "labels": len(read_labels(labels)),
        **json.loads((work / kind / "cost.json").read_text()),
        **found,
        f"taught, from confidence {SURE}": judging.shares(sure),
        "distinct_captions": {n: len({r["captions"][s] for r in own}) for n, s in systems.items()},
        "gap_closed": round((after - before) / (teacher - before), 2) if teacher > before else None,
        "others": {
            "clips": other_clips,
            "changed": sum(row["captions"][kind] != row["captions"]["general"] for row in rest),
            "points_gained": round(100 * sum(gains) / other_clips, 1),
        },
    }


def tally(work: Path, others: Path) -> None:
    rows, other_clips = judging.judged(work), len(video_files(others))
    verdicts = [
        [Path(row["path"]).stem, system, caption, row["verdicts"][system]]
        for row in rows
        for system, caption in row["captions"].items()
    ]
    columns = ["clip_id", "system", "caption", "verdict"]
    report.save_table("teaching_verdicts", columns, sorted(verdicts))
    by_kind = {kind: figures(rows, kind, work, other_clips) for kind in KINDS}
    report.save("teaching", {"labels": "model-labelled", **by_kind})


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("step", choices=["gather", "teach", "sheets", "tally"])
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--others", type=Path, metavar="DIR", help="everyday clips")
    parser.add_argument("--questions", type=int, default=120, help="for each kind (default: 120)")
    parser.add_argument("--kind", choices=KINDS, help="teach only this one")
    arguments = parser.parse_args()
    if arguments.step == "gather":
        gather(arguments.work)
    elif arguments.step == "teach":
        for kind in [arguments.kind] if arguments.kind else KINDS:
            teach(arguments.work / kind, arguments.questions)
    elif arguments.others:
        (make_sheets if arguments.step == "sheets" else tally)(arguments.work, arguments.others)
    else:
        parser.error("this step needs --others")


if __name__ == "__main__":
    main()

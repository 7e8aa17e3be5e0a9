"""Are the captions true? Lays three systems' captions beside the frames, for a blind judge.

`sheets` captions DIR with both shipped bundles, and shows those captions and another system's.
`tally` counts the verdicts. benchmarks/judging.py says how to judge.
"""

from collections.abc import Sequence
from pathlib import Path

import lemminflect

from benchmarks import judging, report
from benchmarks.sheets import judging_parser
from reelcap import Captioner
from reelcap.bundles.vocabulary import split_words
from reelcap.training.dataset import Dataset, read_captions
from reelcap.util.text_files import read_table

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)
PEOPLE = set(
    """person people man woman boy girl child kid baby guy lady someone somebody crowd worker player
    pedestrian cyclist driver rider student shopper customer speaker reporter athlete""".split()
)


def forms_in(text: str) -> set[str]:
    """Returns its words, and every base form that each may have."""
    words = split_words(text)
    lemmas = (forms for word in words for forms in lemminflect.getAllLemmas(word).values())
    return {*words, *(word.removesuffix("s") for word in words), *(f for fs in lemmas for f in fs)}


def read_labels(folder: Path) -> dict[str, dict[str, str]]:
    rows = read_table(folder / "labels.csv", ["clip_id", "kind", "people", "subject"])
    return {row["clip_id"]: row for _, row in rows}


def make_sheets(folder: Path, other: Path, work: Path) -> None:
    clips, labels, theirs = Dataset.load(folder).clips, read_labels(folder), read_captions(other)
    rows = [
        {
            **labels[name],
            "path": clips[name],
            "captions": {other.stem: " ".join(split_words(theirs[name][0]))},
        }
        for name in clips
    ]
    for model in ("msrvtt", "general"):
        with Captioner(model=model) as captioner:
            for row, result in zip(rows, captioner.caption_many(clips.values()), strict=True):
                row["captions"][model] = result.caption or "(no caption)"
                row.setdefault("confidences", {})[model] = result.confidence
                row["model_version"] = result.model_version
    judging.prepare(rows, work)


def shares(rows: Sequence[dict], system: str) -> dict[str, float]:
    return judging.shares([row["verdicts"][system] for row in rows])


def figures(rows: Sequence[dict], system: str) -> dict[str, object]:
    said = [(row, forms_in(row["captions"][system])) for row in rows]
    named = sum(bool(forms & {*row["subject"].split()}) for row, forms in said)
    invented = [bool(forms & PEOPLE) for row, forms in said if row["people"] == "none"]
    kinds = sorted({row["kind"] for row in rows})
    found = {
        **shares(rows, system),
        "subject": round(named / len(rows), 3),
        "invented": f"{sum(invented)} of {len(invented)}",
        "odd": sum(system in row["odd"] for row in rows),
        "by_kind": {kind: shares([r for r in rows if r["kind"] == kind], system) for kind in kinds},
    }
    if system in rows[0]["confidences"]:
        found["from_confidence"] = {
            least: shares([r for r in rows if r["confidences"][system] >= least], system)
            for least in THRESHOLDS
        }
    return found


def tally(folder: Path, work: Path) -> None:
    rows = judging.judged(work)
    name, systems = f"truth_{folder.name}", sorted(rows[0]["captions"])
    judged = [
        [row["clip_id"], system, row["captions"][system], row["verdicts"][system]]
        for row in sorted(rows, key=lambda row: row["clip_id"])
        for system in systems
    ]
    report.save_table(f"{name}_verdicts", ["clip_id", "system", "caption", "verdict"], judged)
    about = {"labels": "model-labelled", "model_version": rows[0]["model_version"]}
    report.save(name, about | {system: figures(rows, system) for system in systems})


def main() -> None:
    parser = judging_parser(__doc__)
    parser.add_argument("--other", type=Path, metavar="CSV", help="clip_id,caption; for sheets")
    arguments = parser.parse_args()
    if arguments.step == "sheets":
        make_sheets(arguments.folder, arguments.other, arguments.work)
    else:
        tally(arguments.folder, arguments.work)


if __name__ == "__main__":
    main()

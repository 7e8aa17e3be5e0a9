"""Are tags and labels calibrated, and does a true outside tag reach the caption?

`sheets` lists each clip's tags and labels beside its frames, without their scores. The judge writes
WORK/verdicts.csv with the columns number,false: the items that the frames contradict or give no
sign of, parted by ";". `tally` counts it, and captions each clip again with the first word of its
subject as an outside tag.
"""

import json
import random
from itertools import pairwise
from pathlib import Path

from benchmarks import report
from benchmarks.sheets import draw_sheets, judging_parser
from benchmarks.truth import forms_in, read_labels
from reelcap import Captioner, ClipEvent
from reelcap.training.dataset import Dataset
from reelcap.util.text_files import read_table

# The first are tags of the `general` bundle, and the phrases after them are not.
LABELS = """animation, dog, cat, bird, truck, bicycle, kitchen, snow, crowd, beach, forklift, food,
helmet, microphone, night, warehouse, dance, chart, ball, forest, a person falling, heavy traffic,
someone cooking, a wild animal, source code, an empty room, a sports match, drone footage, cctv
footage, a talking head, industrial machinery, a computer game, bad weather, a person exercising,
dashcam footage, a city street, a mobile app, a child playing, farmland, a robot at work"""
BOUNDS = (0.25, 0.5, 0.7, 0.9, 1.01)


def make_sheets(folder: Path, work: Path) -> None:
    clips, labels = (
        Dataset.load(folder).clips,
        [" ".join(each.split()) for each in LABELS.split(",")],
    )
    with Captioner() as captioner:
        plain = list(captioner.caption_many(clips.values()))
        events = (ClipEvent(clip_id=name, uri=str(clips[name]), labels=labels) for name in clips)
        labelled = list(captioner.caption_many(events))
    rows, questions, draw = [], [], random.Random(1)
    for path, without, with_labels in zip(clips.values(), plain, labelled, strict=True):
        tags = {each.tag: each.score for each in without.tags}
        scored = {each.tag: each.score for each in with_labels.tags if each.tag in labels}
        rows.append({"tags": tags, "labels": scored})
        items = sorted({*tags, *scored})
        questions.append((path, "; ".join(draw.sample(items, len(items)))))
    draw_sheets(questions, work / "sheets")
    (work / "key.json").write_text(json.dumps(rows))


def calibration(rows: list[dict], kind: str) -> dict[str, object]:
    pairs = [(score, item not in row["false"]) for row in rows for item, score in row[kind].items()]

    def right(low: float, high: float) -> dict[str, float]:
        verdicts = [is_right for score, is_right in pairs if low <= score < high]
        return {"given": len(verdicts), "right": round(sum(verdicts) / max(1, len(verdicts)), 3)}

    bands = {f"{low} to {min(high, 1)}": right(low, high) for low, high in pairwise(BOUNDS)}
    return {"from 0.5": right(0.5, 2), **bands}


def outside_tag_figures(folder: Path) -> dict[str, object]:
    clips = Dataset.load(folder).clips
    tags = {name: row["subject"].split()[0] for name, row in read_labels(folder).items()}
    events = [ClipEvent(clip_id=name, uri=str(clips[name]), tags=[tags[name]]) for name in clips]
    with Captioner() as captioner:
        found = {"with": list(captioner.caption_many(events))}
        found["without"] = list(captioner.caption_many(clips.values()))
    return {
        f"said {when} it": sum(tags[r.clip_id] in forms_in(r.caption or "") for r in results)
        for when, results in found.items()
    } | {"clips": len(clips)}


def tally(folder: Path, work: Path) -> None:
    rows = json.loads((work / "key.json").read_text())
    for _, verdict in read_table(work / "verdicts.csv", ["number", "false"]):
        rows[int(verdict["number"])]["false"] = set(
            map(str.strip, verdict.get("false", "").split(";"))
        )
    figures = {kind: calibration(rows, kind) for kind in ("tags", "labels")}
    figures["outside_tag"] = outside_tag_figures(folder)
    report.save(f"tags_{folder.name}", {"verdicts": "model-labelled", **figures})


def main() -> None:
    arguments = judging_parser(__doc__).parse_args()
    (make_sheets if arguments.step == "sheets" else tally)(arguments.folder, arguments.work)


if __name__ == "__main__":
    main()

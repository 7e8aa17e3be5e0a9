"""What do second opinions gain, and what do they cost? The teacher is SmolVLM2-500M, in process.

`sheets` captions DIR with `teacher_below` from 0 to 1, and shows each clip's different captions to
a blind judge (see benchmarks/judging.py). Answers are kept in WORK, so a second run asks nothing.
`tally` counts the verdicts, times the library on every fifth clip, and draws docs/teacher.png.
"""

import hashlib
import time
from contextlib import closing
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import judging, report
from benchmarks.plot import OURS, THEIRS, save_figure
from benchmarks.sheets import judging_parser
from harness.teachers import SMOLVLM
from reelcap import Captioner, ClipEvent
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cache.stores import MemoryStore
from reelcap.inference.local import LocalInference
from reelcap.inference.teachers import Question
from reelcap.inference.teachers.local import LocalTeacher
from reelcap.metrics import REGISTRY
from reelcap.pipeline.pipeline import Pipeline
from reelcap.pipeline.scheduler import run_in_order
from reelcap.settings import CaptionerSettings
from reelcap.training.dataset import Dataset
from reelcap.util.lazy import Lazy

THRESHOLDS = (0, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 1)
DEFAULT = CaptionerSettings().teacher_below


class RememberingTeacher:
    name, concurrency = SMOLVLM, 1

    def __init__(self, folder: Path) -> None:
        self._folder, self._teacher = folder, Lazy(lambda: LocalTeacher(SMOLVLM, "cpu"))
        self.questions: set[Path] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def answer(self, question: Question) -> str:
        self.questions.add(
            file := self._folder / hashlib.sha256(repr(question).encode()).hexdigest()
        )
        if not file.exists():
            file.write_text(self._teacher.get().answer(question))
        return file.read_text()


def make_sheets(folder: Path, work: Path) -> None:
    clips, teacher = Dataset.load(folder).clips, RememberingTeacher(work / "answers")
    events = [ClipEvent(clip_id=name, uri=str(path)) for name, path in clips.items()]
    rows = [{"clip_id": name, "path": path, "captions": {}} for name, path in clips.items()]
    bundle, store, sent = Bundle.load(CaptionerSettings().model), MemoryStore(), {}
    inference = LocalInference(bundle, CaptionerSettings())
    for below in THRESHOLDS:  # They ascend, so each adds to the questions of the last.
        settings = CaptionerSettings(teacher_below=below)
        with closing(Pipeline(settings, bundle, inference, store, teacher=teacher)) as pipeline:
            results = run_in_order(map(pipeline.submit, events), pipeline.max_running)
            for row, result in zip(rows, results, strict=True):
                row["captions"][str(below)] = result.caption or "(no caption)"
        sent[str(below)] = len(teacher.questions)
    judging.prepare([row | {"scenes_sent": sent} for row in rows], work)


def timed_run(clips: list[Path], below: float) -> dict[str, float]:
    """Loading is left out, for the teacher too."""

    def answered() -> float:
        labels = {"outcome": "answered"}
        return REGISTRY.get_sample_value("reelcap_teacher_questions_total", labels)

    with Captioner(teacher_model=SMOLVLM, teacher_below=below) as captioner:
        captioner.caption(clips[0])
        before, started = answered(), time.perf_counter()
        count = len(list(captioner.caption_many(clips[1:])))
        seconds = time.perf_counter() - started
    return {"questions": answered() - before, "seconds_per_clip": round(seconds / count, 3)}


def tally(folder: Path, work: Path) -> None:
    rows = sorted(judging.judged(work), key=lambda row: row["clip_id"])
    sent = rows[0]["scenes_sent"]
    curve = {
        below: {"sent": round(sent[below] / sent["1"], 3)}
        | judging.shares([row["verdicts"][below] for row in rows])
        for below in sent
    }
    sample = list(Dataset.load(folder).clips.values())[::5]
    times = {str(below): timed_run(sample, below) for below in (0, DEFAULT, 0.7, 1)}
    judged = {
        (row["clip_id"], caption, row["verdicts"][below]): None
        for row in rows
        for below, caption in row["captions"].items()
    }
    name = f"teacher_{folder.name}"
    report.save_table(f"{name}_verdicts", ["clip_id", "caption", "verdict"], list(judged))
    figures = {"labels": "model-labelled", "scenes": sent["1"], "curve": curve, "times": times}
    report.save(name, figures)
    draw(list(curve.values()), list(times.values()))


def draw(curve: list[dict], times: list[dict]) -> None:
    """Sending scenes at random gives, on average, the straight line between the two models."""
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    good, false, cost = figure.subplots(1, 3)
    sent = [100 * point["sent"] for point in curve]
    for axes, verdict in ((good, "good"), (false, "false")):
        percents = [100 * point[verdict] for point in curve]
        axes.plot(sent, percents, "o-", color=OURS, label="least confident first")
        axes.plot([0, 100], [percents[0], percents[-1]], "--", color=THEIRS, label="at random")
        axes.set(title=f"{verdict.capitalize()} captions, %")
    good.legend(frameon=False)
    timed = [100 * run["questions"] / times[-1]["questions"] for run in times]
    cost.plot(timed, [run["seconds_per_clip"] for run in times], "o-", color=OURS)
    cost.set(title="Seconds a clip, on two cores", ylim=(0, None))
    figure.supxlabel("Scenes sent to the teacher, %", fontsize="medium")
    save_figure(figure, "teacher.png")


def main() -> None:
    arguments = judging_parser(__doc__).parse_args()
    (make_sheets if arguments.step == "sheets" else tally)(arguments.folder, arguments.work)


if __name__ == "__main__":
    main()

"""`reelcap train` on a plain folder of videos: its flags, and its steps in order."""

import argparse
import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from reelcap.bundles.storage import check_room_for_bundle
from reelcap.cli import flags
from reelcap.errors import UsageError
from reelcap.settings import TrainSettings
from reelcap.util.atomic_files import check_writable

if TYPE_CHECKING:
    from reelcap.training.train import Plan

log = logging.getLogger(__name__)

_LABELS, _REPORT = "labels.csv", "report.html"
_MAX_QUESTIONS, _SHOWN_SCENES = 300, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "videos with no captions", "name a --teacher-model, or the --labels of an earlier run"
    )
    group.add_argument(
        "--labels",
        type=Path,
        metavar="CSV",
        help=f"the table to correct (default: BUNDLE/{_LABELS})",
    )
    group.add_argument(
        "--max-questions",
        type=flags.positive_int,
        metavar="N",
        help=f"to the teacher, earlier runs included (default: {_MAX_QUESTIONS})",
    )


def is_wanted(arguments: argparse.Namespace, settings: TrainSettings) -> bool:
    """A teacher that only a variable names is meant for captioning, and replaces no captions."""
    if arguments.teacher_model or arguments.labels or arguments.max_questions:
        return True
    has_labels = (arguments.out / _LABELS).exists()
    has_captions = (arguments.folder / "captions.csv").exists()
    return bool(settings.teacher_model or has_labels) and not has_captions


def run(arguments: argparse.Namespace, plan: "Plan", settings: TrainSettings) -> int:
    from reelcap.cli.report.teaching import save_teaching_report
    from reelcap.training.teaching.fine_tuning import FineTuning
    from reelcap.training.teaching.footage import Footage
    from reelcap.training.teaching.labelling import Labeller
    from reelcap.training.train import score_line

    base, out = plan.base, arguments.out
    labels = arguments.labels or out / _LABELS
    if not (base and base.manifest.method.concepts):
        raise UsageError("videos with no captions need --from general, or a bundle made from it")
    _check(arguments, settings, labels)
    with closing(Footage(arguments.folder, base, settings)) as footage:
        Labeller(footage, base, labels, settings).label(arguments.max_questions or _MAX_QUESTIONS)
        if not labels.exists():
            advice = "nothing gave a label" if settings.teacher_model else "add --teacher-model"
            raise UsageError(f"{labels} does not exist: {advice}")
        tuning = FineTuning(footage, labels, holds_back=arguments.held_back is None)
        trainer, taught = tuning.learn(plan, settings, out)
        comparisons, summary = tuning.compare(base, taught, settings.device), score_line(taught)
        save_teaching_report(out / _REPORT, comparisons, footage, labels, summary)
    for each in [each for each in comparisons if each.is_held_back][:_SHOWN_SCENES]:
        print(f"{each.label.span.video}, from {each.label.span.start_seconds:g} s")
        print(f"  label   {each.label.caption}")
        print(f"  before  {each.before.sentence}\n  after   {each.after.sentence}")
    print(summary)
    log.info("look at %s; to do better, correct %s and train again", out / _REPORT, labels)
    trainer.save(taught)
    return int(bool(footage.unread or tuning.unused_labels))


def _check(arguments: argparse.Namespace, settings: TrainSettings, labels: Path) -> None:
    if arguments.held_back not in (None, "none"):
        raise UsageError("with videos that have no captions, --held-back takes only none")
    if arguments.max_questions and not settings.teacher_model:
        raise UsageError("--max-questions needs --teacher-model")
    if labels.is_dir():
        raise UsageError(f"--labels needs a file, and {labels} is a folder")
    check_room_for_bundle(arguments.out, arguments.overwrite)
    if settings.teacher_model:
        check_writable(labels.parent)
        if (captions := arguments.folder / "captions.csv").exists():
            log.warning("%s is not read, since the teacher labels the videos", captions)

import argparse
import json
import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from reelcap.cli import flags
from reelcap.cli.batch import add_report, caption_all, given_report
from reelcap.cli.report.page import Report
from reelcap.errors import DeploymentFault, UsageError
from reelcap.messages import CaptionEvent
from reelcap.pipeline.result_files import CSV_COLUMNS, StoredSegment, holds_results, stored_segments
from reelcap.settings import CaptionerSettings
from reelcap.sources.clip_ids import events_for
from reelcap.training import caption_metrics, meteor
from reelcap.training.caption_metrics import Score
from reelcap.training.dataset import Dataset, read_captions
from reelcap.util.text_files import find_header, read_lines

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="holds clips/ and captions.csv")
    parser.add_argument(
        "--captions",
        type=Path,
        metavar="FILE",
        help="score these (clip_id,caption, or `caption`'s output), not the model",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_report(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace --report")
    flags.add_settings(parser, CaptionerSettings)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    if arguments.captions and arguments.report:
        raise UsageError("--report shows the model's own results; leave out --captions")
    settings = flags.given_settings(arguments, CaptionerSettings)
    if arguments.captions and not (folder / "clips").exists():
        references = read_captions(folder / "captions.csv")
    else:
        dataset = Dataset.load(folder)
        references = {clip_id: dataset.captions[clip_id] for clip_id in dataset.clips}
        if absent := len(dataset.captions) - len(dataset.clips):
            log.warning("left out %d clip_ids that have no file in clips/", absent)
    clips = len(references)
    with given_report(arguments.report, clips, arguments.overwrite, settings) as report:
        if arguments.captions:
            captions = _given_captions(arguments.captions, references)
        else:
            captions = _own_captions(dataset, settings, report)
        # A clip that failed scores nothing; leaving it out would flatter the model.
        scores = _scores(dict.fromkeys(references, "") | captions, references)
        failed = clips - len(captions)
        counts = {"clips": clips, "failed": failed, "distinct": len({*captions.values()})}
        print((_as_json if arguments.json else _as_text)(counts, scores))
        if report:
            report.save({name: score.value for name, score in scores.items()})
    return int(failed > 0)


def _own_captions(
    dataset: Dataset, settings: CaptionerSettings, report: Report | None
) -> dict[str, str]:
    events = events_for([{"uri": str(path)} for path in dataset.clips.values()])
    captions = {}
    for clip_id, (event, result) in zip(dataset.clips, caption_all(events, settings), strict=True):
        if isinstance(result, CaptionEvent):
            captions[clip_id] = result.caption or ""
        if report:
            report.add(event, result, dataset.captions[clip_id])
    return captions


def _given_captions(path: Path, clip_ids: Collection[str]) -> dict[str, str]:
    """Leaves out the clips that failed."""
    is_ours = holds_results(path) or (
        path.is_file() and find_header(list(read_lines(path)), CSV_COLUMNS)
    )
    given = _stored_captions(path) if is_ours else read_captions(path, may_be_empty=True)
    for clip_id in clip_ids:
        if (count := len(given.get(clip_id, []))) != 1:
            raise UsageError(f"{path} has {count} captions for {clip_id!r}; give exactly one")
    return {clip_id: caption for clip_id in clip_ids if (caption := given[clip_id][0]) is not None}


def _stored_captions(path: Path) -> dict[str, list[str | None]]:
    """CSV does not say which scene is a clip's main one, so the longest stands for it."""
    clips: dict[tuple[str, str], list[StoredSegment]] = defaultdict(list)
    for _, segment in stored_segments(path):
        clips[segment.clip_id, segment.uri].append(segment)
    captions: dict[str, list[str | None]] = defaultdict(list)
    for (clip_id, _), segments in clips.items():
        main = max(
            segments, key=lambda s: (s.is_main, bool(s.caption), s.end_seconds - s.start_seconds)
        )
        captions[clip_id].append(None if main.error else main.caption or "")
    return captions


def _scores(captions: dict[str, str], references: dict[str, list[str]]) -> dict[str, Score]:
    try:
        return caption_metrics.score(captions, references, meteor.meteor)
    except DeploymentFault as error:
        log.warning("%s", error)
        return caption_metrics.score(captions, references)


def _as_json(counts: dict[str, int], scores: dict[str, Score]) -> str:
    values = {name: round(score.value, 2) for name, score in scores.items()}
    intervals = {name: [round(s.low, 2), round(s.high, 2)] for name, s in scores.items()}
    return json.dumps({**counts, **values, "intervals": intervals})


def _as_text(counts: dict[str, int], scores: dict[str, Score]) -> str:
    lines = [f"{name:<9}{count}" for name, count in counts.items()]
    for name, (value, low, high) in scores.items():
        lines.append(f"{name:<9}{value:.2f}  (95% interval {low:.1f} to {high:.1f})")
    return "\n".join(lines)

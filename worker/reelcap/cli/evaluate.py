import argparse
import json
import logging
from pathlib import Path

from reelcap.cli import flags
from reelcap.cli.caption import caption_all
from reelcap.errors import UsageError
from reelcap.inputs import events_for
from reelcap.messages import CaptionEvent
from reelcap.settings import CaptionerSettings
from reelcap.training import metrics
from reelcap.training.dataset import Dataset, read_captions

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="holds clips/ and captions.csv")
    parser.add_argument(
        "--captions", type=Path, metavar="CSV", help="score these (clip_id,caption), not the model"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    flags.add_settings(parser, CaptionerSettings)


def run(arguments: argparse.Namespace) -> int:
    dataset = Dataset.load(arguments.folder)
    if absent := len(dataset.captions) - len(dataset.clips):
        log.warning("left out %d clip_ids that have no file in clips/", absent)
    if arguments.captions:
        captions = _given_captions(arguments.captions, dataset)
    else:
        settings = CaptionerSettings.load(**flags.given_settings(arguments, CaptionerSettings))
        results = caption_all(
            events_for([{"uri": str(p)} for p in dataset.clips.values()]), settings
        )
        captions = {
            clip_id: result.caption or ""
            for clip_id, result in zip(dataset.clips, results, strict=True)
            if isinstance(result, CaptionEvent)
        }
    # A clip that failed scores nothing; leaving it out would flatter the model.
    scores = metrics.score(dict.fromkeys(dataset.clips, "") | captions, dataset.captions)
    failed = len(dataset.clips) - len(captions)
    report = {"clips": len(dataset.clips), "failed": failed, "distinct": len({*captions.values()})}
    figures = report | {name: round(value, 2) for name, value in scores.items()}
    lines = [f"{name:<9}{value}" for name, value in figures.items()]
    print(json.dumps(figures) if arguments.json else "\n".join(lines))
    return int(failed > 0)


def _given_captions(path: Path, dataset: Dataset) -> dict[str, str]:
    given = read_captions(path)
    for clip_id in dataset.clips:
        if (count := len(given.get(clip_id, []))) != 1:
            raise UsageError(f"{path} has {count} captions for {clip_id!r}; give exactly one")
    return {clip_id: given[clip_id][0] for clip_id in dataset.clips}

"""A run through many clips, and its report, for `caption` and `evaluate`."""

import argparse
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reelcap.cli.output_formats import as_text
from reelcap.cli.transcript_files import cues_of
from reelcap.errors import ErrorCode
from reelcap.messages import ClipEvent, ClipFailure, Result
from reelcap.settings import CaptionerSettings, DecoderSettings
from reelcap.util.display import printable
from reelcap.util.progress import print_beside_progress, progress_bar

if TYPE_CHECKING:
    from reelcap.cli.report.page import Report


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", type=Path, metavar="HTML", help="also write a page with pictures of each clip"
    )


@contextmanager
def given_report(
    path: Path | None, clips: int, overwrite: bool, settings: DecoderSettings
) -> Iterator["Report | None"]:
    if path is None:
        yield None
        return
    from reelcap.cli.report.page import Report

    with closing(Report(path, clips, overwrite, settings)) as report:
        yield report


def caption_all(
    events: Sequence[ClipEvent],
    settings: CaptionerSettings,
    skip_unless_video: Collection[str] = (),
) -> Iterator[tuple[ClipEvent, Result]]:
    """Captions the events in order, and shows progress and failures on stderr."""
    from reelcap.captioner import Captioner

    with (
        Captioner(**dict(settings)) as captioner,
        progress_bar("Captioning", len(events), events) as bar,
    ):

        def show_position(seconds: float) -> None:
            bar.set_postfix_str(f"{seconds:.0f} s into this clip" if seconds else "", refresh=False)
            bar.update(0)

        results = captioner.caption_many(events, show_position)
        for event, result in zip(events, results, strict=True):
            bar.update()
            if isinstance(result, ClipFailure):
                if result.error.code == ErrorCode.NOT_A_VIDEO and result.uri in skip_unless_video:
                    name, cause = printable(str(result.uri)), result.error.message
                    print_beside_progress(f"reelcap: skipped {name}: {cause}\n", sys.stderr)
                    continue
                print_beside_progress(f"reelcap: {as_text(result)}", sys.stderr)
            elif cues := cues_of(event):
                result = result.model_copy(update={"speech_segments": cues})
            yield event, result

import argparse
import sys
from collections.abc import Iterator, Sequence

from reelcap.cli import flags
from reelcap.cli.output import describe
from reelcap.messages import ClipEvent, ClipFailure, Result
from reelcap.progress import print_beside_progress, progress_bar
from reelcap.settings import CaptionerSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_clips(parser)
    parser.add_argument("--json", action="store_true", help="one line of JSON per input, in order")
    flags.add_settings(parser, CaptionerSettings)


def run(arguments: argparse.Namespace) -> int:
    has_failed = False
    for result in caption_all(flags.given_clips(arguments.inputs, arguments), arguments):
        is_failure = isinstance(result, ClipFailure)
        has_failed |= is_failure
        if arguments.json:
            print_beside_progress(result.model_dump_json())
        elif not is_failure:
            print_beside_progress(describe(result))
    return int(has_failed)


def caption_all(events: Sequence[ClipEvent], arguments: argparse.Namespace) -> Iterator[Result]:
    """With progress and failures on stderr."""
    from reelcap.captioner import Captioner

    with (
        Captioner(**flags.given_settings(arguments, CaptionerSettings)) as captioner,
        progress_bar("Captioning", len(events), events) as bar,
    ):

        def show_position(seconds: float) -> None:
            bar.set_postfix_str(f"{seconds:.0f} s into this clip" if seconds else "", refresh=False)
            bar.update(0)

        for result in captioner.caption_many(events, show_position):
            if isinstance(result, ClipFailure):
                print_beside_progress(f"reelcap: {describe(result)}", sys.stderr)
            yield result
            bar.update()

"""Draws clips' frames on numbered sheets, each with a text file of questions, for a judge."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from benchmarks.frames import Window, spaced_frames

FRAMES, CLIPS_PER_SHEET = 3, 8
WIDTH, HEIGHT, MARGIN = 320, 250, 26


def judging_parser(description: str) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=layout)
    parser.add_argument("step", choices=["sheets", "tally"])
    parser.add_argument("folder", type=Path, metavar="DIR", help="made by scripts.gather")
    parser.add_argument("work", type=Path, metavar="WORK", help="for the sheets and the verdicts")
    return parser


def draw_sheets(
    clips: Sequence[tuple[Path, str]], folder: Path, windows: Sequence[Window | None] = ()
) -> None:
    """Takes each clip's file and its questions. Clips are numbered from 0."""
    folder.mkdir(parents=True, exist_ok=True)
    cell = (FRAMES * WIDTH + MARGIN, HEIGHT + MARGIN)
    for first in range(0, len(clips), CLIPS_PER_SHEET):
        sheet = Image.new("RGB", (2 * cell[0], CLIPS_PER_SHEET // 2 * cell[1]), "white")
        part = clips[first : first + CLIPS_PER_SHEET]
        for place, (path, _) in enumerate(part):
            left, top = place % 2 * cell[0], place // 2 * cell[1]
            ImageDraw.Draw(sheet).text((left, top), str(first + place), "red", font_size=22)
            for column, frame in enumerate(
                spaced_frames(path, FRAMES, windows[first + place] if windows else None)
            ):
                frame.thumbnail((WIDTH - 2, HEIGHT))
                sheet.paste(frame, (left + column * WIDTH, top + MARGIN))
        sheet.save(folder / f"{first:03}.png")
        questions = (f"{number}\n{text}\n" for number, (_, text) in enumerate(part, first))
        (folder / f"{first:03}.txt").write_text("".join(questions))

"""Are the captions true? Lays reelcap's and another system's beside the frames, for a blind judge.

`sheets` draws each clip with two lower-cased captions, A and B, in a random order. The judge writes
a table of number,false_a,vague_a,false_b,vague_b with 0 or 1, and `tally` counts it.

false  It claims a person, thing, action or place that the frames contradict or give no sign of.
       A speaker who is not in the picture is false; one who is, and may be speaking, is not.
vague  It names neither the main thing nor the main activity more exactly than "someone does
       something", so that it would fit most clips.
"""

import argparse
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from benchmarks import report
from benchmarks.frames import spaced_frames
from reelcap import CaptionEvent
from reelcap.bundles.vocabulary import split_words
from reelcap.training.dataset import read_captions
from reelcap.util.text_files import read_lines, read_table

FRAMES, CLIPS_PER_SHEET = 6, 5
FRAME_SIZE, TEXT_HEIGHT = (260, 195), 56
THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.75, 0.8)


@dataclass(frozen=True)
class Pair:
    ours: CaptionEvent
    theirs: str
    our_letter: str


def pairs_of(results: Path, other: Path, least_confidence: float) -> list[Pair]:
    ours = {r.clip_id: r for r in map(CaptionEvent.model_validate_json, read_lines(results))}
    draw = random.Random(1)
    return [
        Pair(ours[name], " ".join(split_words(caption)), draw.choice("ab"))
        for name, (caption,) in read_captions(other).items()
        if ours[name].confidence >= least_confidence
    ]


def draw_sheets(pairs: list[Pair], folder: Path) -> None:
    width, row_height = FRAME_SIZE[0], FRAME_SIZE[1] + TEXT_HEIGHT
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(pairs), CLIPS_PER_SHEET):
        sheet = Image.new("RGB", (FRAMES * width, CLIPS_PER_SHEET * row_height), "white")
        for row, pair in enumerate(pairs[first : first + CLIPS_PER_SHEET]):
            a, b = [pair.ours.caption, pair.theirs][:: 1 if pair.our_letter == "a" else -1]
            text = f"{first + row} A: {a}\n{first + row} B: {b}"
            ImageDraw.Draw(sheet).text((4, row * row_height + 8), text, "black", font_size=18)
            for column, frame in enumerate(spaced_frames(Path(pair.ours.uri), FRAMES)):
                corner = (column * width, row * row_height + TEXT_HEIGHT)
                sheet.paste(frame.resize(FRAME_SIZE), corner)
        sheet.save(folder / f"{first:03}.png")


def tally(pairs: list[Pair], table: Path) -> dict[str, object]:
    columns = ["number", "false_a", "vague_a", "false_b", "vague_b"]
    labels = {int(row["number"]): row for _, row in read_table(table, columns)}

    def counts(letters: dict[int, str]) -> dict[str, int]:
        flaws = {
            flaw: sum(int(labels[number][f"{flaw}_{letter}"]) for number, letter in letters.items())
            for flaw in ("false", "vague")
        }
        return {"captions": len(letters), **flaws}

    def ours_from(least: float) -> dict[int, str]:
        return {n: pair.our_letter for n, pair in enumerate(pairs) if pair.ours.confidence >= least}

    return {
        "labels": "model-labelled",
        "other": counts({n: "b" if p.our_letter == "a" else "a" for n, p in enumerate(pairs)}),
        "reelcap_from_confidence": {least: counts(ours_from(least)) for least in THRESHOLDS},
    }


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("step", choices=["sheets", "tally"])
    parser.add_argument("results", type=Path, help="reelcap's JSON lines")
    parser.add_argument("other", type=Path, help="clip_id,caption of the clips to judge")
    parser.add_argument("path", type=Path, help="a folder for the sheets, or the judge's table")
    parser.add_argument("--least-confidence", type=float, default=0, help="judge only these")
    arguments = parser.parse_args()
    pairs = pairs_of(arguments.results, arguments.other, arguments.least_confidence)
    if arguments.step == "sheets":
        draw_sheets(pairs, arguments.path)
    else:
        report.save(f"truth_{arguments.other.stem}", tally(pairs, arguments.path))


if __name__ == "__main__":
    main()

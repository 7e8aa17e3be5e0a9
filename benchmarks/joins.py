"""How many hard cuts between unrelated clips start a segment, and how many segments a clip gets."""

import argparse
import os
import random
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

import av

from benchmarks import report
from benchmarks.media import ffmpeg
from reelcap import Captioner
from reelcap.sources.folders import video_files

CLIP_SECONDS = 6
TOLERANCE_SECONDS = 1
CLIPS_PER_VIDEO = {"long": 12, "under_30_s": 4}


def excerpts(folder: Path, scratch: Path) -> list[Path]:
    """Cuts the start from each clip that is long enough, in one format for joining."""
    made = []
    for path in sorted(video_files(folder)):
        with av.open(path, metadata_errors="replace") as container:
            if (container.duration or 0) < (CLIP_SECONDS + 0.1) * av.time_base:
                continue
        made.append(target := scratch / f"{path.stem}.mp4")
        options = f"-t {CLIP_SECONDS} -an -vf scale=480:270,setsar=1,fps=25 -pix_fmt yuv420p"
        if not target.exists():
            ffmpeg("-i", path, *options.split(), "-preset", "veryfast", target)
    return made


def join(paths: list[Path], target: Path) -> Path:
    listing = target.with_suffix(".txt")
    listing.write_text("".join(f"file '{path.absolute()}'\n" for path in paths))
    ffmpeg("-f", "concat", "-safe", 0, "-i", listing, "-c", "copy", target)
    return target


def measure(captioner: Captioner, groups: list[list[Path]], scratch: Path) -> dict[str, object]:
    videos = [join(group, scratch / f"joined-{n}.mp4") for n, group in enumerate(groups)]
    missed, segments = [], 0
    for group, result in zip(groups, captioner.caption_many(videos), strict=True):
        segments += len(result.segments)
        starts = [segment.start_seconds for segment in result.segments]
        for place in range(1, len(group)):
            if all(abs(start - place * CLIP_SECONDS) > TOLERANCE_SECONDS for start in starts):
                missed.append(f"{group[place - 1].stem} | {group[place].stem}")
    clips = sum(map(len, groups))
    joins = clips - len(groups)
    return {
        "joins": joins,
        "share_found": round(1 - len(missed) / joins, 3),
        "segments_per_clip": round(segments / clips, 2),
        "missed": missed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="each holds clips/")
    parser.add_argument("--orders", type=int, default=2, help="random orders of each set's clips")
    parser.add_argument("--keep", type=Path, help="keeps the excerpts for the next run")
    arguments = parser.parse_args()
    figures = {}
    with tempfile.TemporaryDirectory() as temporary, Captioner() as captioner:
        for folder in arguments.folders:
            scratch = (arguments.keep or Path(temporary)) / folder.name
            scratch.mkdir(parents=True, exist_ok=True)
            clips, shuffler = excerpts(folder / "clips", scratch), random.Random(1)
            for name, size in CLIPS_PER_VIDEO.items():
                orders = [shuffler.sample(clips, len(clips)) for _ in range(arguments.orders)]
                firsts = range(0, len(clips) - 1, size)
                groups = [order[first : first + size] for order in orders for first in firsts]
                figures[f"{folder.name}, {name}"] = measure(captioner, groups, scratch)
    report.save("joins", figures)


if __name__ == "__main__":
    main()

"""`keyframes_only` beside the default, on video with a key frame every 2 s.

Cost is the core-seconds of the library and its decoders, on 10 s of 1080p. The subject is counted
on all of DIR's clips at their own size, since the networks see 192 pixels of any.
"""

import argparse
import os
import random
import statistics
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

import av

from benchmarks import report
from benchmarks.interfaces import WARM_UP, Library, core_seconds
from benchmarks.media import Video, with_key_frames
from benchmarks.truth import forms_in, read_labels
from reelcap.sources.folders import video_files

CLIP_SECONDS = 10
MODES = {"default": False, "keyframes_only": True}


def cost(libraries: dict[str, Library], paths: list[Path], repeats: int) -> dict[str, float]:
    """The modes take turns, so that a change in the machine's speed touches them alike."""
    rounds: dict[str, list[float]] = {mode: [] for mode in libraries}
    for _ in range(repeats):
        for mode, library in libraries.items():
            library.forget()
            before = core_seconds()
            library(paths)
            rounds[mode].append((core_seconds() - before) / len(paths))
    seconds = {mode: statistics.median(each) for mode, each in rounds.items()}
    return {
        **{f"{mode}_core_seconds": round(each, 3) for mode, each in seconds.items()},
        "times_as_cheap": round(seconds["default"] / seconds["keyframes_only"], 2),
        "core_hours_per_million": round(seconds["keyframes_only"] * 1e6 / 3600),
    }


def subjects(libraries: dict[str, Library], folder: Path) -> dict[str, float]:
    labels, clips = read_labels(folder), sorted(video_files(folder / "clips"))
    paths, figures = [with_key_frames(clip) for clip in clips], {"clips": len(clips)}
    for mode, library in libraries.items():
        said = zip(clips, library(paths), strict=True)
        named = [forms_in(text or "") & {*labels[c.stem]["subject"].split()} for c, text in said]
        figures[mode] = round(statistics.fmean(map(bool, named)), 3)
    return figures


def lasts(path: Path, seconds: float) -> bool:
    with av.open(path, metadata_errors="replace") as container:
        return (container.duration or 0) >= seconds * av.time_base


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="holds clips/ and labels.csv")
    parser.add_argument("--only", choices=["cost", "subject"])
    parser.add_argument("--clips", type=int, default=6, help="enlarged to 1080p, and timed")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    libraries = {mode: Library(keyframes_only=is_on) for mode, is_on in MODES.items()}
    for library in libraries.values():
        library(WARM_UP)
    folder, figures = arguments.folder / "clips", {}
    if arguments.only != "subject":
        long_enough = [path for path in sorted(video_files(folder)) if lasts(path, CLIP_SECONDS)]
        chosen = random.Random(1).sample(long_enough, arguments.clips)
        for name, paths in {
            "clips": [with_key_frames(path, 1080, CLIP_SECONDS) for path in chosen],
            "two_scenes": [Video(1080, "h264-key-2s", CLIP_SECONDS).cut_from(folder)],
        }.items():
            figures[name] = cost(libraries, paths, arguments.repeats)
    if arguments.only != "cost":
        figures["subject_named"] = subjects(libraries, arguments.folder)
    report.save(f"keyframes_{arguments.folder.name}", figures)


if __name__ == "__main__":
    main()

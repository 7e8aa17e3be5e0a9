"""How many events on fixed cameras get a segment, and how many false ones quiet footage gets.

Only `segments` is read, as a user would. A segment is false if it starts in a quiet stretch, more
than 3 s from any event. WORK keeps the videos, which are made on the first run.
"""

import argparse
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

from benchmarks import report
from benchmarks.splicing import read_frames, splice
from reelcap import Captioner, CaptionEvent, ClipEvent
from reelcap.util.text_files import read_table
from scripts.gather import read_blob

TABLE = Path(__file__).parent.parent / "data" / "fixed_camera_events.csv"
TOLERANCE_SECONDS = 3
WAIT_SECONDS = 30
WORDS = {
    "person": "person people man men woman women boy girl child someone pedestrian pedestrians",
    "car": "car cars vehicle vehicles truck van suv traffic",
    "animal": "animal cat leopard monkey chimpanzee gorilla ape",
    "rider": "person man woman someone rider cyclist bicycle bike atv quad motorcycle vehicle",
}


@dataclass(frozen=True)
class Recording:
    row: dict[str, str]
    path: Path
    seconds: float
    events: list[tuple[float, float]]

    def __str__(self) -> str:
        return self.row["clip_id"]


def spans(text: str) -> list[tuple[float, float]]:
    return [(float(start), float(end)) for start, end in (s.split("-") for s in text.split())]


def recorded(row: dict[str, str], work: Path) -> Recording:
    path = work / "recorded" / row["clip_id"]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(read_blob(work / "repositories", row["source"], row["blob"]))
    return Recording(row, path, float(row["seconds"]), spans(row["events"]))


def spliced(original: Recording, work: Path) -> Recording:
    path = work / f"{original}.mp4"
    if not path.exists():
        frames, seed = read_frames(original.path, original.seconds), int(str(original)[2:])
        splice(frames, spans(original.row["quiet"])[0], WAIT_SECONDS, seed, path)
    events = [(start + WAIT_SECONDS, end + WAIT_SECONDS) for start, end in original.events]
    return replace(original, path=path, seconds=original.seconds + 2 * WAIT_SECONDS, events=events)


def judge(video: Recording, result: CaptionEvent) -> dict[str, Any]:
    def names_mover(caption: str | None) -> bool:
        return bool(set((caption or "").split()) & set(WORDS[video.row["mover"]].split()))

    events = []
    for start, end in video.events:
        errors = [
            max(abs(s.start_seconds - start), abs(s.end_seconds - end)) for s in result.segments
        ]
        caption = result.segments[errors.index(min(errors))].caption
        is_found = min(errors) <= TOLERANCE_SECONDS
        events.append({"found": is_found, "named": is_found and names_mover(caption)})
    # A false event has two bounds, and a change of scene has one, which counts the same.
    strays = sum(
        not any(a - TOLERANCE_SECONDS <= s <= b + TOLERANCE_SECONDS for a, b in video.events)
        for s in (segment.start_seconds for segment in result.segments[1:])
    )
    return {
        "events": len(events),
        "found": sum(event["found"] for event in events),
        "named": sum(event["named"] for event in events),
        "false_events": (strays + 1) // 2,
        "quiet_seconds": round(video.seconds - sum(end - start for start, end in video.events)),
        "clips_named": int(names_mover(result.caption)),
        "segments": [
            f"{s.start_seconds:.1f}-{s.end_seconds:.1f} {s.caption}" for s in result.segments
        ],
    }


def measure(captioner: Captioner, videos: list[Recording]) -> dict[str, Any]:
    clips = [ClipEvent(clip_id=str(v), uri=str(v.path), end_seconds=v.seconds) for v in videos]
    results = zip(videos, captioner.caption_many(clips), strict=True)
    each = {str(video): judge(video, result) for video, result in results}
    counts = ("events", "found", "named", "false_events", "quiet_seconds", "clips_named")
    totals = {name: sum(figures[name] for figures in each.values()) for name in counts}
    return {**totals, "clips": len(videos), "videos": each}


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("work", type=Path, metavar="WORK")
    work = parser.parse_args().work.absolute()
    originals = [recorded(row, work) for _, row in read_table(TABLE, ["clip_id"])]
    sets = {"recorded": originals, "spliced": [spliced(video, work) for video in originals]}
    with Captioner() as captioner:
        figures = {name: measure(captioner, videos) for name, videos in sets.items()}
    report.save("events", figures)


if __name__ == "__main__":
    main()

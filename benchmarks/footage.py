"""Captions on footage that is not one short landscape clip, and what confidence is worth."""

import argparse
import os
import random
import tempfile
from itertools import accumulate, starmap
from pathlib import Path
from statistics import fmean

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

from benchmarks import report
from benchmarks.media import ffmpeg
from reelcap import Captioner, CaptionEvent
from reelcap.bundles.vocabulary import split_words
from reelcap.training import caption_metrics
from reelcap.training.dataset import Dataset

JOINED_CLIPS = 20
RESHAPED = {
    "letterboxed": "-vf pad=iw:ih*2:0:ih/2",
    "pillarboxed": "-vf pad=iw*2:ih:iw/2:0",
    "squeezed_upright": "-vf scale=224:398",  # the whole picture in a portrait frame
    "cropped_upright": "-vf crop=126:224",  # which loses most of the picture
}


def join(paths: list[Path], target: Path) -> Path:
    inputs = [word for path in paths for word in ("-i", path)]
    squared = "".join(f"[{n}]setsar=1[v{n}];" for n in range(len(paths)))
    streams = "".join(f"[v{n}]" for n in range(len(paths)))
    graph = f"{squared}{streams}concat={len(paths)}"
    ffmpeg(*inputs, "-filter_complex", graph, "-r", 3, "-preset", "veryfast", "-crf", 18, target)
    return target


class Bench:
    def __init__(self, dataset: Dataset, captioner: Captioner, scratch: Path) -> None:
        self.dataset, self.captioner, self.scratch = dataset, captioner, scratch
        self.references = {n: list(map(split_words, dataset.captions[n])) for n in dataset.clips}
        self.reranker = caption_metrics.CiderD(list(self.references.values()))
        self.alone = self.caption(dataset.clips)

    def caption(self, clips: dict[str, Path]) -> dict[str, CaptionEvent]:
        return dict(zip(clips, self.captioner.caption_many(clips.values()), strict=True))

    def cider(self, captions: dict[str, str | None]) -> float:
        """Of some clips, with word weights from the whole set so that subsets compare."""
        pairs = [
            (split_words(text or ""), self.references[name]) for name, text in captions.items()
        ]
        return round(100 * fmean(starmap(self.reranker, pairs)), 1)

    def cider_alone(self, names: list[str]) -> float:
        return self.cider({name: self.alone[name].caption for name in names})

    def confidence(self) -> dict[str, object]:
        ranked = sorted(self.alone, key=lambda name: self.alone[name].confidence)
        size = len(ranked) // 3
        thirds = {"bottom": ranked[:size], "middle": ranked[size:-size], "top": ranked[-size:]}
        figures = {
            label: {
                "from_confidence": self.alone[names[0]].confidence,
                "cider_d": self.cider_alone(names),
            }
            for label, names in thirds.items()
        }
        ratio = figures["top"]["cider_d"] / figures["bottom"]["cider_d"]
        return {**figures, "top_to_bottom": round(ratio, 2)}

    def joined(self, groups: list[list[str]]) -> dict[str, object]:
        """Each clip is given the caption of the segment that covers most of it."""
        videos = {
            str(n): join([self.dataset.clips[name] for name in names], self.scratch / f"{n}.mp4")
            for n, names in enumerate(groups)
        }
        runs, captions = [], {}
        for names, result in zip(groups, self.caption(videos).values(), strict=True):
            ends = list(accumulate(self.alone[name].video.duration_seconds for name in names))
            cuts = [segment.start_seconds for segment in result.segments[1:]]
            for name, start, end in zip(names, [0, *ends], ends, strict=False):
                shared = [
                    min(s.end_seconds, end) - max(s.start_seconds, start) for s in result.segments
                ]
                captions[name] = result.segments[shared.index(max(shared))].caption
            runs.append(
                {
                    "joins_found": sum(any(abs(c - end) <= 1 for c in cuts) for end in ends[:-1]),
                    "segments": len(result.segments),
                    "cider_d": self.cider({name: captions[name] for name in names}),
                    "cider_d_alone": self.cider_alone(names),
                }
            )
        return {
            "share_of_joins_found": round(
                fmean(r["joins_found"] for r in runs) / (JOINED_CLIPS - 1), 3
            ),
            "cider_d": self.cider(captions),
            "cider_d_alone": self.cider_alone(list(captions)),
            "videos": runs,
        }

    def reshaped(self, names: list[str]) -> dict[str, float]:
        figures = {"clips": len(names), "original": self.cider_alone(names)}
        for label, options in RESHAPED.items():
            clips = {name: self.scratch / f"{label}-{name}.mp4" for name in names}
            for name, path in clips.items():
                ffmpeg(
                    "-i", self.dataset.clips[name], *options.split(), "-preset", "ultrafast", path
                )
            figures[label] = self.cider({n: r.caption for n, r in self.caption(clips).items()})
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MSR-VTT clips at 3 fps, and captions.csv")
    parser.add_argument("--videos", type=int, default=5, help="of 20 joined clips each")
    parser.add_argument("--reshaped", type=int, default=60, help="clips to pad and crop")
    arguments = parser.parse_args()
    dataset = Dataset.load(arguments.folder)
    names = random.Random(1).sample(list(dataset.clips), len(dataset.clips))
    groups = [names[n * JOINED_CLIPS : (n + 1) * JOINED_CLIPS] for n in range(arguments.videos)]
    with tempfile.TemporaryDirectory() as scratch, Captioner() as captioner:
        bench = Bench(dataset, captioner, Path(scratch))
        figures = {
            "confidence": bench.confidence(),
            "joined": bench.joined(groups),
            "reshaped_cider_d": bench.reshaped(names[: arguments.reshaped]),
        }
    report.save("footage", figures)


if __name__ == "__main__":
    main()

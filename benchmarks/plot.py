"""Draws docs/speed.png from the saved results of `speed` and `sizes`."""

import json
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import RESULTS

OURS, THEIRS = "#2563eb", "#9ca3af"
PIPELINES = {
    "library": ("reelcap, library", OURS),
    "worker": ("reelcap, through Kafka", OURS),
    "assembly-int8": ("PyAV + OpenVINO, our int8", THEIRS),
    "assembly": ("PyAV + OpenVINO", THEIRS),
    "plain": ("Plain torch", THEIRS),
    "smolvlm": ("SmolVLM2-256M", THEIRS),
}


def saved(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def draw_throughput(axes: Axes) -> None:
    figures = saved("speed_msvd")
    labels, colours = zip(*PIPELINES.values(), strict=True)
    bars = axes.barh(labels, [figures[key]["clips_per_second"] for key in PIPELINES], color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(title="MSVD clips on two cores", xlabel="Clips a second (more is better)")


def draw_sizes(axes: Axes) -> None:
    videos = {name: row for name, row in saved("sizes")["videos"].items() if row["ffmpeg"] < 2}
    for key, label, colour, height in [
        ("library", "reelcap, the whole job", OURS, -0.4),
        ("ffmpeg", "ffmpeg, decoding alone", THEIRS, 0.4),
    ]:
        seconds = [row[key] for row in videos.values()]
        axes.barh(list(videos), seconds, height, align="edge", label=label, color=colour)
    axes.legend(frameon=False)
    axes.set(title="One video on two cores", xlabel="Seconds (less is better)")


def save_figure(figure: Figure, name: str) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(RESULTS.parents[1] / "docs" / name, dpi=110, metadata={"Software": None})


def main() -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for axes, draw in zip(figure.subplots(1, 2), (draw_throughput, draw_sizes), strict=True):
        draw(axes)
        axes.invert_yaxis()
    save_figure(figure, "speed.png")


if __name__ == "__main__":
    main()

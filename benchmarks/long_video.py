"""Time and peak memory of `reelcap caption` on 6 and 60 minutes of 720p.

The video is one minute of the given clips, scaled to 720p at 25 fps, repeated.
"""

import argparse
import json
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import report
from benchmarks.footage import ffmpeg
from reelcap.video.folders import video_files
from scripts.services import REELCAP

CLIPS, SECONDS_EACH = 12, 5


def one_minute(clips: list[Path], target: Path) -> Path:
    inputs = [word for clip in clips for word in ("-stream_loop", 5, "-i", clip)]
    shape = f"trim=0:{SECONDS_EACH},setpts=PTS-STARTPTS,fps=25,scale=1280:720,setsar=1"
    graph = "".join(f"[{n}:v]{shape}[v{n}];" for n in range(CLIPS))
    graph += "".join(f"[v{n}]" for n in range(CLIPS)) + f"concat={CLIPS}"
    ffmpeg(*inputs, "-filter_complex", graph, "-an", "-preset", "veryfast", target)
    return target


def measure(video: Path) -> dict[str, float]:
    out, peaks, started = video.with_suffix(".jsonl"), {}, time.perf_counter()
    command = psutil.Popen([REELCAP, "caption", video, "--out", out])
    while command.poll() is None:
        with suppress(psutil.Error, OSError):
            for process in [command, *command.children()]:
                # The kernel's own peak, which sampling would catch or miss by chance.
                status = Path(f"/proc/{process.pid}/status").read_text()
                if peak := re.search(r"VmHWM:\s*(\d+) kB", status):
                    peaks[process.pid] = int(peak[1])
        time.sleep(0.02)
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "peak_mb": sum(peaks.values()) >> 10,  # the command and its decoder
        "segments": len(json.loads(out.read_text())["segments"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds at least {CLIPS} clips")
    clips, figures = video_files(parser.parse_args().folder)[:CLIPS], {}
    with tempfile.TemporaryDirectory() as scratch:
        minute = one_minute(clips, Path(scratch, "minute.mp4"))
        for minutes in (6, 60):
            video = Path(scratch, f"{minutes}.mp4")
            ffmpeg("-stream_loop", minutes - 1, "-i", minute, "-c", "copy", video)
            figures[f"{minutes}_minutes"] = measure(video)
    report.save("long_video", figures)


if __name__ == "__main__":
    main()

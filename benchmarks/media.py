"""Videos of many sizes, codecs and lengths, cut from real clips. Made once, and kept."""

import math
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from reelcap.settings import RuntimeSettings
from reelcap.sources.folders import video_files

_USUAL_SHOT_SECONDS = 5
_FPS = 25
_ENCODERS = {
    "h264": "-c:v libx264 -preset veryfast",
    "h264-no-b": "-c:v libx264 -preset veryfast -bf 0",
    "h264-key-2s": f"-c:v libx264 -preset veryfast -g {2 * _FPS} -sc_threshold 0",
    "hevc": "-c:v libx265 -preset ultrafast -x265-params log-level=none",
}
_BITS_PER_PIXEL = 0.1  # 5 Mb/s at 1080p, as streaming services send it


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def _kept(name: str) -> Path:
    path = RuntimeSettings().cache_dir / "benchmarks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _width(height: int) -> int:
    return height * 16 // 18 * 2


def _bit_rate(height: int) -> list[object]:
    return ["-b:v", round(_BITS_PER_PIXEL * _width(height) * height * _FPS)]


def with_key_frames(clip: Path, height: int | None = None, seconds: int | None = None) -> Path:
    """Encodes a clip again with a key frame every 2 s, at its own size unless a height is given."""
    target = _kept(f"key-2s/{clip.parent.parent.name}-{clip.stem}-{height}-{seconds}.mp4")
    if not target.exists():
        filters = f"fps={_FPS}" + (f",scale={_width(height)}:{height},setsar=1" if height else "")
        options = [*_ENCODERS["h264-key-2s"].split(), *(_bit_rate(height) if height else [])]
        options += ["-t", seconds] if seconds else []
        unfinished = target.with_suffix(".unfinished.mp4")
        ffmpeg("-i", clip, "-vf", filters, "-an", *options, unfinished)
        unfinished.rename(target)
    return target


@dataclass(frozen=True)
class Video:
    height: int
    codec: str
    seconds: int
    is_still: bool = False
    distinct_seconds: int = 10  # a longer video repeats
    shot_seconds: int = _USUAL_SHOT_SECONDS

    def __str__(self) -> str:
        name = f"{self.height}p {self.codec} {self.seconds} s{' still' * self.is_still}"
        return name + " long shots" * (self.shot_seconds > _USUAL_SHOT_SECONDS)

    def cut_from(self, clips: Path) -> Path:
        target = _kept(f"{self} {self.distinct_seconds}.mp4".replace(" ", "-"))
        if not target.exists():
            unfinished = target.with_suffix(".unfinished.mp4")
            if self.seconds > self.distinct_seconds:
                part = replace(self, seconds=self.distinct_seconds).cut_from(clips)
                ffmpeg("-stream_loop", -1, "-i", part, "-t", self.seconds, "-c", "copy", unfinished)
            else:
                self._encode(clips, unfinished)
            unfinished.rename(target)
        return target

    def _encode(self, clips: Path, target: Path) -> None:
        width, shots = _width(self.height), math.ceil(self.seconds / self.shot_seconds)
        sharpest = sorted(video_files(clips), key=lambda path: -path.stat().st_size)[:shots]
        inputs = [word for clip in sharpest for word in ("-stream_loop", 5, "-i", clip)]
        motion = "trim=end_frame=1,loop=-1:1," if self.is_still else ""
        shape = f"{motion}setpts=N/{_FPS}/TB,fps={_FPS},trim=0:{self.shot_seconds}"
        shape += f",scale={width}:{self.height},setsar=1"
        graph = "".join(f"[{n}:v]{shape}[v{n}];" for n in range(shots))
        graph += "".join(f"[v{n}]" for n in range(shots)) + f"concat={shots}"
        rate = ["-crf", 20] if self.is_still else _bit_rate(self.height)
        options = [*_ENCODERS[self.codec].split(), *rate, "-an", "-t", self.seconds]
        ffmpeg(*inputs, "-filter_complex", graph, *options, target)

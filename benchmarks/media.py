"""Videos of many sizes, codecs and lengths, cut from real clips. Made once, and kept."""

import math
import subprocess
from dataclasses import dataclass
from pathlib import Path

from reelcap.settings import RuntimeSettings
from reelcap.sources.folders import video_files

_SHOT_SECONDS = 5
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


@dataclass(frozen=True)
class Video:
    height: int
    codec: str
    seconds: int
    is_still: bool = False
    distinct_seconds: int = 10  # a longer video repeats

    def __str__(self) -> str:
        return f"{self.height}p {self.codec} {self.seconds} s{' still' * self.is_still}"

    def cut_from(self, clips: Path) -> Path:
        folder = RuntimeSettings().cache_dir / "benchmarks"
        target = folder / f"{self} {self.distinct_seconds}.mp4".replace(" ", "-")
        if not target.exists():
            folder.mkdir(parents=True, exist_ok=True)
            unfinished = target.with_suffix(".unfinished.mp4")
            if self.seconds > self.distinct_seconds:
                length = self.distinct_seconds
                part = Video(self.height, self.codec, length, self.is_still, length).cut_from(clips)
                ffmpeg("-stream_loop", -1, "-i", part, "-t", self.seconds, "-c", "copy", unfinished)
            else:
                self._encode(clips, unfinished)
            unfinished.rename(target)
        return target

    def _encode(self, clips: Path, target: Path) -> None:
        width, shots = self.height * 16 // 18 * 2, math.ceil(self.seconds / _SHOT_SECONDS)
        sharpest = sorted(video_files(clips), key=lambda path: -path.stat().st_size)[:shots]
        inputs = [word for clip in sharpest for word in ("-stream_loop", 5, "-i", clip)]
        motion = "trim=end_frame=1,loop=-1:1," if self.is_still else ""
        shape = f"{motion}setpts=N/{_FPS}/TB,fps={_FPS},trim=0:{_SHOT_SECONDS}"
        shape += f",scale={width}:{self.height},setsar=1"
        graph = "".join(f"[{n}:v]{shape}[v{n}];" for n in range(shots))
        graph += "".join(f"[v{n}]" for n in range(shots)) + f"concat={shots}"
        bit_rate = round(_BITS_PER_PIXEL * width * self.height * _FPS)
        rate = ["-crf", 20] if self.is_still else ["-b:v", bit_rate]
        options = [*_ENCODERS[self.codec].split(), *rate, "-an", "-t", self.seconds]
        ffmpeg(*inputs, "-filter_complex", graph, *options, target)

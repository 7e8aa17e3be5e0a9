"""What 60 windows of one 42 MB URL cost a real worker, in downloads and in copies on disk.

Exits 1 if a replica takes more than two downloads, holds two copies, or fails a window.
"""

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.media import ffmpeg
from harness.deployment import Deployment, Replica, until
from harness.object_server import ObjectServer
from harness.services import REELCAP, ROOT, Stack

WINDOWS, SECONDS = 60, 120
SMALL_TMPDIR = 'mount -t tmpfs -o size=50m tmpfs "$TMPDIR" && exec "$0" worker'
# Each case has a new replica. The first two share a URL, so the second finds it all in Redis.
CASES = {
    "first replica": {"name": "a.mp4"},
    "another replica, all cached": {"name": "a.mp4"},
    "TMPDIR of 50 MiB": {"name": "b.mp4", "is_small": True},
    "one window of a file ten times as long": {"name": "d.mp4", "count": 1},
    "no ranges and no ETag": {"name": "c.mp4", "is_plain": True},
}


def make_videos(folder: Path) -> tuple[bytes, bytes]:
    path, longer = folder / "video.mp4", folder / "longer.mp4"
    rate = ["-b:v", "2800k", "-minrate", "2800k", "-maxrate", "2800k", "-bufsize", "500k"]
    codec = ["-an", "-c:v", "libx264", "-preset", "ultrafast", "-g", 25, "-nal-hrd", "cbr"]
    ffmpeg("-stream_loop", -1, "-i", ROOT / "samples/cat.mp4", "-t", SECONDS, *codec, *rate, path)
    ffmpeg("-stream_loop", 9, "-i", path, "-c", "copy", longer)
    return path.read_bytes(), longer.read_bytes()


def copies_on_disk(replica: Replica, folder: Path) -> int:
    inodes = set()
    for link in Path(f"/proc/{replica.pid}/fd").iterdir():
        with suppress(OSError):
            if link.readlink().parent == folder:
                inodes.add(link.stat().st_ino)
    return len(inodes)


def measure(
    deployment: Deployment,
    origin: ObjectServer,
    video: bytes,
    name: str,
    count: int = WINDOWS,
    is_small: bool = False,
    is_plain: bool = False,
) -> dict[str, Any]:
    url, folder = origin.put(name, video), Path(tempfile.mkdtemp(dir=deployment.folder))
    origin.requests.clear()
    if is_plain:
        origin.takes_ranges, origin.validators = False, ["Last-Modified"]
    worker = ["unshare", "-rm", "sh", "-c", SMALL_TMPDIR, REELCAP]
    command = ["env", f"TMPDIR={folder}", *(worker if is_small else [REELCAP, "worker"])]
    replica = deployment.start(command)
    deployment.wait_for_group(1)
    started, step, counts = time.monotonic(), SECONDS / WINDOWS, [0]
    starts = [n * step for n in range(WINDOWS - count, WINDOWS)]
    windows = [{"start_seconds": start, "end_seconds": start + step} for start in starts]
    events = [{"clip_id": f"{n}", "uri": f"{url}?sig={n}", **w} for n, w in enumerate(windows)]
    deployment.send(*events)

    def is_done() -> bool:
        counts.append(copies_on_disk(replica, folder))
        return deployment.read(10) >= count

    until(is_done, seconds=600)
    return {
        "file_bytes": len(video),
        "windows": count,
        "captions": len(deployment.captions()),
        "requests": len(origin.requests),
        "downloads": round(origin.sent_bytes / len(video), 3),
        "most_copies_on_disk": max(counts),
        "seconds": round(time.monotonic() - started, 1),
    }


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cases = {}
    with tempfile.TemporaryDirectory() as temporary, ObjectServer() as origin:
        video, longer = make_videos(folder := Path(temporary))
        with Stack(folder) as stack:
            for case, options in CASES.items():
                with Deployment(folder, stack.environment, allowed_hosts=origin.host) as deployment:
                    body = longer if "count" in options else video
                    cases[case] = measure(deployment, origin, body, **options)
    report.save("windows", {"cases": cases})
    return not all(
        each["captions"] == each["windows"]
        and each["downloads"] <= 2
        and each["most_copies_on_disk"] <= 1
        for each in cases.values()
    )


if __name__ == "__main__":
    sys.exit(main())

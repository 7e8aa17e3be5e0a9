"""Gathers the pictures or clips that a table in data/ names, from their public repositories.

python -m scripts.gather data/everyday_clips.csv OUT
python -m scripts.gather data/training_pictures.csv OUT

OUT gets clips/, captions.csv and labels.csv. Git and FFmpeg must be installed. The media keep
their owners' terms, so they are never committed.
"""

import argparse
import csv
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import av
from PIL import Image

from reelcap.util.text_files import read_table

PICTURE_SIDE, CLIP_SIDE, CLIP_SECONDS = 448, 640, 10
CAPTIONS = ("caption", "other_caption")


def read_blob(repositories: Path, source: str, blob: str) -> bytes:
    """A clone without blobs downloads only those that are asked for."""
    clone = repositories / source.replace("/", "+")
    if not clone.exists():
        command = ["git", "clone", "--quiet", "--bare", "--filter=blob:none"]
        subprocess.run([*command, f"https://github.com/{source}", clone], check=True)
    return subprocess.check_output(["git", "--git-dir", clone, "cat-file", "blob", blob])


def write_picture(media: bytes, seconds: str | None, path: Path) -> None:
    if seconds is None:
        picture = Image.open(io.BytesIO(media))
        picture.draft("RGB", (PICTURE_SIDE, PICTURE_SIDE))
        picture = picture.convert("RGB")
        picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    else:
        picture = frame_at(media, float(seconds))
    picture.save(path, quality=92)


def frame_at(media: bytes, seconds: float) -> Image.Image:
    with av.open(io.BytesIO(media), metadata_errors="replace") as container:
        start = None
        for frame in container.decode(video=0):
            start = (frame.time or 0) if start is None else start
            if (frame.time or 0) - start > seconds - 1e-3:
                break
    scale = min(1, PICTURE_SIDE / max(frame.width, frame.height))
    size = {"width": int(frame.width * scale), "height": int(frame.height * scale)}
    return frame.to_image(**size, interpolation="BICUBIC").rotate(frame.rotation, expand=True)


def write_clip(
    media: bytes,
    path: Path,
    start_seconds: float = 0,
    seconds: float = CLIP_SECONDS,
    crop: str = "iw:ih",
) -> None:
    """`crop` is as FFmpeg's filter takes it."""
    fit = f"'min({CLIP_SIDE},iw)':'min({CLIP_SIDE},ih)':force_original_aspect_ratio=decrease"
    filters = f"crop={crop}:exact=1,scale={fit}:force_divisible_by=2,fps=25"
    options = f"-ss {start_seconds} -t {seconds} -an -vf {filters} -pix_fmt yuv420p"
    with tempfile.NamedTemporaryFile(buffering=0) as original:
        original.write(media)
        command = ["ffmpeg", "-v", "error", "-nostdin", "-i", original.name, *options.split()]
        subprocess.run([*command, "-preset", "veryfast", path], check=True)


def write_table(path: Path, rows: list[dict[str, str]], columns: list[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, columns, extrasaction="ignore")
        table.writeheader()
        table.writerows(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--repositories", type=Path, help="keeps the clones (default: in OUT)")
    arguments = parser.parse_args()
    repositories = arguments.repositories or arguments.out / "repositories"
    (clips := arguments.out / "clips").mkdir(parents=True, exist_ok=True)
    rows = [row for _, row in read_table(arguments.table, ["clip_id", "source", "blob"])]
    gathered = []
    for row in rows:
        is_clip = "subject" in row
        path = clips / f"{row['clip_id']}.{'mp4' if is_clip else 'jpg'}"
        try:
            if not path.exists():
                media = read_blob(repositories, row["source"], row["blob"])
                write_clip(media, path) if is_clip else write_picture(
                    media, row.get("seconds"), path
                )
            gathered.append(row)
        except subprocess.CalledProcessError:
            print(f"left out {row['clip_id']}: {row['source']} no longer has it", file=sys.stderr)
    captions = [row | {"caption": row[name]} for row in gathered for name in CAPTIONS]
    write_table(arguments.out / "captions.csv", captions, ["clip_id", "caption"])
    columns = [name for name in ("kind", "people", "subject", "tags", "source") if name in rows[0]]
    write_table(arguments.out / "labels.csv", gathered, ["clip_id", *columns])
    return int(len(gathered) < len(rows))


if __name__ == "__main__":
    sys.exit(main())

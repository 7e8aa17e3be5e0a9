"""Pictures that FFmpeg reads only in part: tiled HEIC and AVIF, and WebP. Runs in a decoder."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

import av
import numpy as np
from PIL import Image, ImageOps, ImageSequence

from reelcap.errors import BadClip, ErrorCode
from reelcap.video import signatures
from reelcap.video.containers import open_container, open_motion_photo, until_damage
from reelcap.video.protocol import OnProgress
from reelcap.video.skipping import IsWanted
from reelcap.video.streams import check_frame_size
from reelcap.video.timeline import ASSUMED_FPS, TimedFrame

_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)  # Each plugin has its own.


def needs_pillow(file: BinaryIO) -> bool:
    if not signatures.is_heif(file):
        return signatures.is_webp(file)
    if video := open_motion_photo(file):
        video.close()
        return False
    try:
        with open_container(file) as container:
            # FFmpeg gives each tile, thumbnail and alpha plane as a stream of its own.
            return len(container.streams.video) != 1
    except BadClip:
        return True


def _missing_tiles(file: BinaryIO) -> int:
    """libheif leaves black the tiles that a cut-off file lacks, and does not say so."""
    whole = set()
    with suppress(BadClip), open_container(file) as container:
        with until_damage():
            for packet in container.demux(container.streams.video):
                if packet.size and not packet.is_corrupt:
                    whole.add(packet.stream.index)
        return len(container.streams.video) - len(whole)
    return 0


class PictureTimeline:
    """Does for a picture or an animation what `Timeline` does for a video. It cannot seek."""

    fps = float(ASSUMED_FPS)
    pixels = 0  # It holds one frame at a time, so its size hardly counts towards the budget.
    pixel_aspect = 1.0
    claimed_seconds = 0.0
    longest_seconds = math.inf
    has_sound = False

    def __init__(self, file: BinaryIO, on_packet: OnProgress) -> None:
        import pillow_heif  # Most decoders never need it.

        pillow_heif.register_heif_opener()
        Image.MAX_IMAGE_PIXELS = None  # Our own limit applies.
        file.seek(0)
        try:
            self._image = Image.open(file, formats=["WEBP", "AVIF", "HEIF"])
        except _DAMAGE:
            raise BadClip(ErrorCode.NOT_A_VIDEO, "the picture is damaged or cut off") from None
        check_frame_size(*self._image.size)
        # The other pictures in a HEIC are no animation, and it opens at the main one.
        self._is_animated = self._image.format != "HEIF" and getattr(self._image, "n_frames", 1) > 1
        self._on_packet = on_packet
        self.decoded_seconds = 0.0
        self.damaged_packets = _missing_tiles(file) if self._image.format == "HEIF" else 0

    def close(self) -> None:
        """Leaves the file open for the next pass, which closing the image would not."""

    def warnings(self, has_read_all: bool) -> tuple[str, ...]:
        return ("the file is damaged or cut off",) if self.damaged_packets else ()

    def seek(self, seconds: float) -> None:
        pass

    def reaches(self, seconds: float) -> bool:
        return self._is_animated and any(
            self.decoded_seconds > seconds for _ in self._timed_images()
        )

    def frames(self, is_wanted: IsWanted) -> Iterator[TimedFrame]:
        for seconds, image in self._timed_images():
            pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
            yield seconds, av.VideoFrame.from_ndarray(pixels, "rgba")

    def frames_at(self, times_seconds: Sequence[float]) -> Iterator[tuple[float, av.VideoFrame]]:
        frames, frame = self.frames(lambda _: True), None
        for seconds in times_seconds:
            while self.decoded_seconds <= seconds and (following := next(frames, None)):
                frame = following[1]
            if frame:
                yield seconds, frame

    def _timed_images(self) -> Iterator[tuple[float, Image.Image]]:
        with self._until_damage():
            for image in (
                ImageSequence.Iterator(self._image) if self._is_animated else [self._image]
            ):
                image.load()  # Only this sets the frame's duration.
                seconds = self.decoded_seconds
                milliseconds = image.info.get("duration", 0) if self._is_animated else 0
                self.decoded_seconds += milliseconds / 1000 or 1 / self.fps
                self._on_packet(seconds)
                yield seconds, image

    @contextmanager
    def _until_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE:
            self.damaged_packets += 1

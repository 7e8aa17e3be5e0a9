"""Pictures that FFmpeg reads only in part: tiled HEIC and AVIF, and WebP. Runs in a decoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import av
import numpy as np
from PIL import Image, ImageOps, ImageSequence

from reelcap.errors import BadClip, ErrorCode
from reelcap.video import signatures
from reelcap.video.containers import open_container
from reelcap.video.protocol import OnProgress
from reelcap.video.skipping import IsWanted
from reelcap.video.timeline import ASSUMED_FPS, TimedFrame, check_frame_size

_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)  # Each plugin has its own.


def needs_pillow(file: BinaryIO) -> bool:
    if not signatures.is_heif(file):
        return signatures.is_webp(file)
    try:
        with open_container(file) as container:
            # FFmpeg gives each tile, thumbnail and alpha plane as a stream of its own.
            return len(container.streams.video) != 1 and not signatures.motion_photo_video(file)
    except BadClip:
        return True


class PictureTimeline:
    """Does for a picture or an animation what `Timeline` does for a video. It cannot seek."""

    fps = float(ASSUMED_FPS)
    pixel_aspect = 1.0
    claimed_seconds = 0.0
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
        self._on_packet = on_packet
        self.decoded_seconds = 0.0
        self.damaged_packets = 0

    def close(self) -> None:
        """Leaves the file open for the next pass, which closing the image would not."""

    def warnings(self, has_read_all: bool) -> tuple[str, ...]:
        return ("the file is damaged or cut off",) if self.damaged_packets else ()

    def seek(self, seconds: float) -> None:
        pass

    def reaches(self, seconds: float) -> bool:
        is_animated = getattr(self._image, "is_animated", False)
        return is_animated and any(self.decoded_seconds > seconds for _ in self._timed_images())

    def frames(self, is_wanted: IsWanted) -> Iterator[TimedFrame]:
        for seconds, image in self._timed_images():
            pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
            yield seconds, av.VideoFrame.from_ndarray(pixels, "rgba")

    def _timed_images(self) -> Iterator[tuple[float, Image.Image]]:
        # The other pictures in a HEIC are no animation, and it opens at the main one.
        is_single = self._image.format == "HEIF"
        with self._until_damage():
            for image in [self._image] if is_single else ImageSequence.Iterator(self._image):
                image.load()  # Only this sets the frame's duration.
                seconds = self.decoded_seconds
                self.decoded_seconds += image.info.get("duration", 0) / 1000 or 1 / self.fps
                self._on_packet(seconds)
                yield seconds, image

    @contextmanager
    def _until_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE:
            self.damaged_packets += 1

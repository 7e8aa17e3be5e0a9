"""What a teacher is asked about a scene: a few frames in their true shape, and one prompt."""

import io
import threading

import numpy as np
from PIL import Image

from reelcap.inference.teachers import Question
from reelcap.sources.opener import Media
from reelcap.video.decoder_pool import DecoderPool
from reelcap.video.protocol import StillsRequest, VideoFacts

# Asked about a video, a small model invents people and deeds. Asked for more words, it errs more.
PROMPT = "What is in this image? Answer in a few words."
_FRAMES = 3
_SIDE = 512  # Small models see this many pixels, and hosted ones charge more beyond it.
_JPEG_QUALITY = 90


def stills_of(start_seconds: float, end_seconds: float) -> StillsRequest:
    """Takes the middle of each of a scene's equal parts."""
    step = (end_seconds - start_seconds) / _FRAMES
    times = (round(start_seconds + step * (part + 0.5), 3) for part in range(_FRAMES))
    return StillsRequest(tuple(times), _SIDE)


def scene_question(
    decoders: DecoderPool,
    media: Media,
    facts: VideoFacts,
    stills: StillsRequest,
    cancelled: threading.Event,
) -> Question:
    """A frame that repeats, as in a still picture, is sent once."""
    pictures = (_jpeg(square, facts) for square in decoders.stills(media.file, stills, cancelled))
    return Question(PROMPT, tuple(dict.fromkeys(pictures)))


def _jpeg(square_rgb: np.ndarray, facts: VideoFacts) -> bytes:
    """Decoders give square pictures. This gives one its shape back, and never enlarges it."""
    scale = min(1, len(square_rgb) / max(facts.width, facts.height))
    size = max(1, round(facts.width * scale)), max(1, round(facts.height * scale))
    jpeg = io.BytesIO()
    Image.fromarray(square_rgb).resize(size).save(jpeg, "JPEG", quality=_JPEG_QUALITY)
    return jpeg.getvalue()

"""One record for each pretrained network. A bundle names its encoders by their versions.

To add an encoder, add its record to `ENCODERS` and its torch definition to models/, and run
scripts/make_known_answers.py. Then train a bundle with it in `Plan.encoders`. The first of those
needs a text tower. To run it without torch, add its reader to models/weights.py and `make graphs`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from reelcap.errors import UsageError
from reelcap.util.scripts import LATIN, letters_by_script

MAX_CHUNK_FRAMES = 16  # Frames are sent to an encoder in chunks of at most this many.
SOUND_RATE = 16_000
MAX_SOUND_SAMPLES = 30 * SOUND_RATE  # Whisper reads at most this much in one call.

_CALIBRATIONS = Path(__file__).parent / "shipped" / "calibrations"


@dataclass(frozen=True)
class FilePart:
    """The bytes of a safetensors file that hold one network, where the file holds several."""

    header_bytes: int
    start: int
    stop: int
    sha256: str  # It covers the file's header, followed by these bytes.


@dataclass(frozen=True)
class HubFile:
    """A file on Hugging Face, pinned so that a change upstream cannot alter any feature."""

    repository: str
    revision: str
    name: str
    sha256: str
    part: FilePart | None = None  # Only this much of it needs to be fetched.


@dataclass(frozen=True)
class Encoder:
    version: str  # It must change whenever the weights or the preparation of the input do.
    definition: str  # A torch module, as "module:Class". It is built from this record.
    weights: HubFile
    width: int
    int8_weights: bool = False  # A transformer that needs no calibration to run in 8 bits.

    # These describe an encoder of frames.
    side: int = 0
    text_tower: "Encoder | None" = None  # Its vectors share this encoder's space.
    # A costly encoder sees one frame of each shot: the middle one, or the one most like the rest.
    frames: Literal["all", "middle", "typical"] = "all"
    int8_calibration: Path | None = None  # scripts/calibrate_int8.py writes it.
    blank_examples: Path | None = None  # scripts/make_blank_features.py writes it.

    # These describe an encoder of text.
    tokenizer: HubFile | None = None
    max_tokens: int = 0
    is_multilingual: bool = False

    def why_unreadable(self, text: str) -> str | None:
        """A tower gives a vector for any text, and that of one it cannot read matches at random."""
        if not any(map(str.isalnum, text)):
            return "it has no letters; give some words"
        if not self.is_multilingual and (others := letters_by_script(text).keys() - {LATIN}):
            return f"the model cannot read {min(others)} script; write it in English"
        return None

    def check_readable(self, what: str, texts: Iterable[str]) -> None:
        for text in texts:
            if problem := self.why_unreadable(text):
                raise UsageError(f"cannot use the {what} {text[:80]!r}: {problem}")

    def require_text_tower(self) -> "Encoder":
        assert self.text_tower, f"the record of {self.version} names no text tower"
        return self.text_tower


_RESNET = ("timm/resnet50_clip.openai", "ec3d92cf63a5f9d591f0d611b736895966c73076")
_VIT = ("timm/vit_base_patch32_clip_224.openai", "a6f597a30f7b82c51704746581f9a4e41421e878")
_SIGLIP = ("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")
_MINILM = ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")

CLIP_TEXT = Encoder(
    "clip-rn50-text-1",
    "reelcap.models.openai_clip:TextTower",
    HubFile(
        *_RESNET,
        "open_clip_model.safetensors",
        "da0baa37fb2211eee5729ab69ed587eb10d48f5b7076ceeed01552fc3d4cb4ee",
        FilePart(
            49_952,
            49_952,
            254_811_356,
            "1a9172a0f12dabcc54d10343217ef9025df7a71e5d319e19e5c381e7ab26268d",
        ),
    ),
    width=1024,
    tokenizer=HubFile(
        *_RESNET,
        "tokenizer.json",
        "72ed5c96db5729294468543e4bc75fce14ca63f58e37300290189ba1c1e52b85",
    ),
    max_tokens=77,
)
CLIP_RESNET = Encoder(
    "clip-rn50-192-1",
    "reelcap.models.openai_clip:ResNet",
    replace(
        CLIP_TEXT.weights,
        part=FilePart(
            49_952,
            254_811_356,
            408_291_932,
            "b91455453e458b3b17ac45242571f312e04ffe1f0dc20ee58ca7f841e83af87f",
        ),
    ),
    width=1024,
    side=192,  # This matches captions as well as CLIP's own 224, for three quarters of the work.
    text_tower=CLIP_TEXT,
    int8_calibration=_CALIBRATIONS / "clip-rn50-192-1.int8.safetensors",
    blank_examples=_CALIBRATIONS / "clip-rn50-192-1.blank.safetensors",
)
CLIP_VIT = Encoder(
    "clip-vit-b32-192-1",
    "reelcap.models.openai_clip:VisionTransformer",
    HubFile(
        *_VIT,
        "open_clip_model.safetensors",
        "e6d1bd7789aa45192b3bf90570a789b478bae1b74ebcce7eddd908e83a2b7c31",
        FilePart(
            34_032,
            253_746_420,
            605_143_284,
            "4d6f779221f92f868c635345d9a243a7d790a3623d2077806529bd9c39bc3a37",
        ),
    ),
    width=512,
    side=192,
    frames="middle",
)
SIGLIP_TEXT = Encoder(
    "siglip2-b16-text-1",
    "reelcap.models.siglip:TextTower",
    HubFile(
        *_SIGLIP,
        "model.safetensors",
        "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        FilePart(
            49_024,
            49_024,
            1_129_264_008,
            "fecef132c2bc721ec362f3cac838f27c5eaa4dd168a8655a71cb7185dec56ddd",
        ),
    ),
    width=768,
    int8_weights=True,
    tokenizer=HubFile(
        *_SIGLIP,
        "tokenizer.json",
        "cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322",
    ),
    max_tokens=64,
    is_multilingual=True,
)
SIGLIP = Encoder(
    "siglip2-b16-192-1",
    "reelcap.models.siglip:VisionTransformer",
    replace(
        SIGLIP_TEXT.weights,
        part=FilePart(
            49_024,
            1_129_264_008,
            1_500_800_904,
            "6fe38e4e77df5f63da0f0ab0b38bacd10f13122921b8c28c7d2926ad9701c3d9",
        ),
    ),
    width=768,
    int8_weights=True,
    side=192,  # This names subjects as well as its own 224, for seven tenths of the work.
    text_tower=SIGLIP_TEXT,
    frames="typical",
)
MINILM = Encoder(
    "minilm-l6-1",
    "reelcap.models.minilm:MiniLM",
    HubFile(
        *_MINILM,
        "model.safetensors",
        "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    ),
    width=384,
    tokenizer=HubFile(
        *_MINILM,
        "tokenizer.json",
        "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
    ),
    max_tokens=48,  # Longer passages cost time, and tell little more of the genre.
)
ENCODERS = {
    encoder.version: encoder
    for encoder in (CLIP_RESNET, CLIP_TEXT, CLIP_VIT, SIGLIP, SIGLIP_TEXT, MINILM)
}

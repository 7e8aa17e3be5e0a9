"""The pretrained networks: where each comes from, and what it gives."""

from dataclasses import dataclass

FRAME_SIDE = 192  # matches captions as well as CLIP's own 224, for three quarters of the work
MAX_CHUNK_FRAMES = 16  # sent to the ConvNet in one call
SOUND_RATE = 16_000
MAX_SOUND_SAMPLES = 30 * SOUND_RATE  # sent to Whisper in one call


@dataclass(frozen=True)
class Encoder:
    name: str
    source: str  # on Hugging Face
    version: str  # names the weights and how input is prepared for them
    width: int
    max_tokens: int = 0  # that it reads of a text, its markers included; 0 if it reads frames


CONVNET = Encoder("frame_encoder", "timm/resnet50_clip.openai", "clip-rn50-192-1", 1024)
# Its vectors share the ConvNet's space.
TEXT_TOWER = Encoder("text_encoder", CONVNET.source, "clip-rn50-text-1", CONVNET.width, 77)
# Runs only for a bundle or reranker that uses the second feature.
SECOND_NETWORK = Encoder(
    "second_encoder", "timm/vit_base_patch32_clip_224.openai", "clip-vit-b32-192-1", 512
)
# Reads transcripts, for the genre model.
SENTENCE_NETWORK = Encoder(
    "sentence_encoder",
    "sentence-transformers/all-MiniLM-L6-v2",
    "minilm-l6-1",
    384,
    max_tokens=48,  # time grows with them
)
ENCODERS = {e.name: e for e in (CONVNET, TEXT_TOWER, SECOND_NETWORK, SENTENCE_NETWORK)}

"""Writes Whisper and a voice detector for CTranslate2.

Runs as a child process, so that its parent needs no torch.
"""

import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from ctranslate2.converters import SileroVADConverter, TransformersConverter
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, WhisperFeatureExtractor

from reelcap.util.processes import exit_with_parent


def _download(name: str) -> str:
    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except (OSError, ValueError):
        sys.exit(
            f"{name} is not a folder, and cannot be fetched from huggingface.co; "
            "check the name, and that the first run has the network"
        )


def main(folder: Path, source: str) -> None:
    exit_with_parent()
    source = source if Path(source).is_dir() else _download(source)
    try:
        mel_filters = WhisperFeatureExtractor.from_pretrained(source).mel_filters
        AutoTokenizer.from_pretrained(source).backend_tokenizer.save(str(folder / "tokenizer.json"))
        TransformersConverter(source).convert(str(folder / "whisper"), quantization="int8")
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        sys.exit(f"{source} holds no Whisper as transformers saves it: {reason}")
    np.save(folder / "mel_filters.npy", mel_filters.astype(np.float32))
    voice_weights = files("silero_vad.data") / "silero_vad_16k.safetensors"
    SileroVADConverter(str(voice_weights)).convert(str(folder / "voice"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

"""Writes Whisper and a voice detector for CTranslate2.

Runs as a child process, so that its parent needs no torch.
"""

import json
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from ctranslate2.converters import SileroVADConverter, TransformersConverter
from transformers import AutoTokenizer, WhisperConfig, WhisperFeatureExtractor

from reelcap.models.hub import fetch_snapshot
from reelcap.util.processes import exit_with_parent


def _download(name: str) -> str:
    try:
        return str(fetch_snapshot(name, ["*.json", "*.txt", "model.safetensors"]))
    except (OSError, ValueError):
        sys.exit(
            f"{name} is not a folder, and cannot be fetched from huggingface.co; "
            "check the name, and that the first run has the network"
        )


def _can_translate(source: str) -> bool:
    """A Whisper that was trained further on transcripts alone ignores the task that it is given.

    Turbo and the distilled ones have a pruned decoder, and a fine-tuned one names its task.
    """
    config = WhisperConfig.from_pretrained(source)
    generation = Path(source, "generation_config.json")
    task = json.loads(generation.read_bytes()).get("task") if generation.exists() else None
    return bool(config.decoder_layers >= config.encoder_layers and task != "transcribe")


def main(folder: Path, source: str) -> None:
    exit_with_parent()
    source = source if Path(source).is_dir() else _download(source)
    try:
        mel_filters = WhisperFeatureExtractor.from_pretrained(source).mel_filters
        AutoTokenizer.from_pretrained(source).backend_tokenizer.save(str(folder / "tokenizer.json"))
        TransformersConverter(source).convert(str(folder / "whisper"), quantization="int8")
        (folder / "abilities.json").write_text(json.dumps({"translate": _can_translate(source)}))
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        sys.exit(f"{source} holds no Whisper as transformers saves it: {reason}")
    np.save(folder / "mel_filters.npy", mel_filters.astype(np.float32))
    voice_weights = files("silero_vad.data") / "silero_vad_16k.safetensors"
    SileroVADConverter(str(voice_weights)).convert(str(folder / "voice"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

"""Writes the known inputs of inference/known_answers.py, and each encoder's answer in torch.

python -m scripts.make_known_answers
"""

import av
import numpy as np
import safetensors.numpy

from harness.speech import CAT, speak
from reelcap.bundles.encoders import CLIP_RESNET, ENCODERS, Encoder
from reelcap.inference import known_answers
from reelcap.inference.text_encoder import TextEncoder
from reelcap.inference.torch_runtime import EncoderRunner
from reelcap.settings import RuntimeSettings
from reelcap.util.arrays import unit


def answer(encoder: Encoder) -> np.ndarray:
    settings = RuntimeSettings(precision="f32")
    runner = EncoderRunner(encoder, "cpu", settings)
    if encoder.tokenizer:
        return TextEncoder(runner, encoder, settings.cache_dir)([known_answers.TEXT])[0]
    return unit(runner(known_answers.known_frames(encoder)))[0]


if __name__ == "__main__":
    with av.open(CAT) as container:
        picture = next(container.decode()).to_image()
    picture.resize((CLIP_RESNET.side, CLIP_RESNET.side)).save(known_answers.PICTURE_FILE)
    np.save(known_answers.SPEECH_FILE, speak(known_answers.SPOKEN_TEXT, "rms"))
    answers = {version: answer(encoder) for version, encoder in ENCODERS.items()}
    known_answers.VECTORS_FILE.write_bytes(safetensors.numpy.save(answers))

"""Captions by SmolVLM2-256M, the small vision-language model that reelcap is compared with.

python -m benchmarks.smolvlm DIR --clips 100 > smolvlm.csv
"""

import argparse
import csv
import random
import sys
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.frames import spaced_frames
from reelcap.training.dataset import Dataset

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
PROMPT = "These are frames of one video. Describe the video in one short sentence."
FRAMES = 4


class SmolVlm:
    def __init__(self) -> None:
        self._processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
        self._model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)

    def caption(self, path: Path) -> str:
        content = [*[{"type": "image"}] * FRAMES, {"type": "text", "text": PROMPT}]
        prompt = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = self._processor(
            text=prompt, images=[spaced_frames(path, FRAMES)], return_tensors="pt"
        )
        tokens = self._model.generate(**inputs, do_sample=False, max_new_tokens=40)
        answer = self._processor.decode(
            tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
        return answer.strip().partition(". ")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips", type=int, default=100)
    arguments = parser.parse_args()
    clips = Dataset.load(arguments.folder).clips
    model, table = SmolVlm(), csv.writer(sys.stdout)
    table.writerow(["clip_id", "caption"])
    for clip_id in random.Random(1).sample(sorted(clips), arguments.clips):
        table.writerow([clip_id, model.caption(clips[clip_id])])
        sys.stdout.flush()


if __name__ == "__main__":
    main()

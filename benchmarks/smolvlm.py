"""Captions by SmolVLM2, the small vision-language model that reelcap is compared with.

python -m benchmarks.smolvlm DIR > smolvlm.csv

The command runs the 500M model on each clip's middle frame. It keeps the text up to the first
comma or full stop, since what follows is more often false.
"""

import argparse
import csv
import re
import sys
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.frames import spaced_frames
from reelcap.training.dataset import Dataset

PROMPT = "These are frames of one video. Describe the video in one short sentence."
ONE_FRAME_PROMPT = "Describe this picture in one short sentence."


class SmolVlm:
    def __init__(self, size: str = "256M", frames: int = 4, dtype: torch.dtype = torch.float32):
        name, self._frames = f"HuggingFaceTB/SmolVLM2-{size}-Video-Instruct", frames
        self._processor = AutoProcessor.from_pretrained(name, do_image_splitting=False)
        self._model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype)

    def caption(self, path: Path) -> str:
        text = PROMPT if self._frames > 1 else ONE_FRAME_PROMPT
        content = [*[{"type": "image"}] * self._frames, {"type": "text", "text": text}]
        prompt = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = self._processor(
            text=prompt, images=[spaced_frames(path, self._frames)], return_tensors="pt"
        ).to(self._model.dtype)
        tokens = self._model.generate(**inputs, do_sample=False, max_new_tokens=40)
        answer = self._processor.decode(
            tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
        return answer.strip().partition(". ")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    clips = Dataset.load(parser.parse_args().folder).clips
    model, table = SmolVlm("500M", 1, torch.bfloat16), csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["clip_id", "caption"])
    for clip_id, path in clips.items():
        table.writerow([clip_id, re.split(r",\s", model.caption(path))[0]])
        sys.stdout.flush()


if __name__ == "__main__":
    main()

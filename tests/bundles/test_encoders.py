"""A new encoder is one record and one definition. Both of a made-up one are in this file."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from reelcap import Captioner, ClipEvent, cli
from reelcap.bundles.encoders import CLIP_TEXT, CLIP_VIT, ENCODERS, Encoder
from reelcap.settings import TrainSettings
from reelcap.training.dataset import Dataset
from reelcap.training.train import Plan, Trainer
from tests.conftest import SAMPLES
from tests.training.test_training import TAUGHT, write_dataset

WORDS = replace(CLIP_TEXT, version="words-1", definition=f"{__name__}:Words", width=48)
COLOURS = Encoder(
    "colours-1", f"{__name__}:Colours", CLIP_TEXT.weights, width=48, side=100, text_tower=WORDS
)


class Colours(nn.Module):
    """Gives the mean colours on a grid of 4 by 4, and fails on frames of any other size."""

    def __init__(self, encoder):
        super().__init__()
        self.cell = encoder.side // 4

    def forward(self, frames_rgb):
        return frames_rgb.float().view(-1, 4, self.cell, 4, self.cell, 3).mean((2, 4)).flatten(1)


class Words(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(50_000, encoder.width)

    def forward(self, tokens):
        return self.table(tokens).mean(1)


def test_a_bundle_runs_on_an_encoder_of_another_size_and_width(tmp_path, monkeypatch, captioner):
    monkeypatch.setenv("REELCAP_CACHE_DIR", str(tmp_path / "cache"))
    for encoder in (COLOURS, WORDS):
        monkeypatch.setitem(ENCODERS, encoder.version, encoder)
    dataset, model = Dataset.load(write_dataset(tmp_path, range(15))), tmp_path / "bundle"
    plan = Plan(encoders=(COLOURS, CLIP_VIT), epochs=20)
    trainer = Trainer(plan, TrainSettings())
    trainer.save(trainer.learn(*trainer.read(dataset, None), model))

    clip = ClipEvent(clip_id="cat", uri=str(dataset.clips["still-0"]), include_embedding=True)
    with Captioner(model=model, labels="cat") as other:
        result = other.caption(clip)
        assert other.embed_text("a cat").shape == np.shape(result.embedding) == (48,)
    assert (result.caption, result.embedding_version) == (TAUGHT["cat"], "colours-1")
    (results := tmp_path / "results.jsonl").write_text(result.model_dump_json())
    assert cli.main(["search", str(results), "a cat"]) == 0
    assert "cat" in captioner.caption(SAMPLES / "cat.mp4").caption

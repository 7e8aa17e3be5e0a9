import json
import os
import re
import shutil
from contextlib import closing

import numpy as np
import pytest
import torch

from harness.deployment import until
from harness.fixtures import damage, still_clip
from reelcap import Captioner, ClipEvent, cli
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.method import PAPER_CHANNELS
from reelcap.bundles.vocabulary import split_words
from reelcap.cache.stores import MemoryStore
from reelcap.captioning.neighbours import Neighbours
from reelcap.errors import ServiceDown, UsageError
from reelcap.inference.triton.client import TritonInference
from reelcap.pipeline.pipeline import Pipeline
from reelcap.settings.services import WorkerSettings
from reelcap.training import optimise
from reelcap.training.neighbour_keys import added_keys
from reelcap.training.wordlist import WordList
from reelcap.util.arrays import unit
from tests.conftest import SAMPLES
from tests.test_captioner import reelcap

TAUGHT = {
    "cat": "a striped moggy is staring ahead",
    "coffee": "a small espresso rests on a saucer",
    "rocket": "a tall launcher waits at dusk",
}


def write_dataset(folder, seeds, *more_rows):
    (folder / "clips").mkdir(parents=True)
    sentences = list(TAUGHT.values())
    rows = [(still_clip(folder / "clips", seed).stem, sentences[seed % 3]) for seed in seeds]
    table = [("clip_id", "caption"), *[*rows, *more_rows] * 3]
    (folder / "captions.csv").write_text("\n".join(map(",".join, table)))
    return folder


def train(*arguments):
    return cli.main(["train", *map(str, arguments)])


def embedded(**settings):
    with Captioner(**settings) as captioner:
        return {name: captioner.caption(SAMPLES / f"{name}.mp4") for name in TAUGHT}


def captions(results):
    return {name: result.caption for name, result in results.items()}


@pytest.fixture
def in_triton(triton, model_store):
    def caption_samples(model, **settings):
        bundle = Bundle.load(model)
        shutil.copytree(model, model_store / bundle.version)
        settings = WorkerSettings(triton_url=triton.address, **settings)
        inference = TritonInference(bundle, settings)

        def is_ready():
            try:
                return inference.precision(bundle.convnet)
            except ServiceDown:
                return False

        until(is_ready, seconds=300)
        with closing(Pipeline(settings, bundle, inference, MemoryStore())) as pipeline:
            events = [ClipEvent(clip_id=name, uri=str(SAMPLES / f"{name}.mp4")) for name in TAUGHT]
            return {event.clip_id: pipeline.submit(event).outcome.result() for event in events}

    return caption_samples


def test_a_bundle_trained_on_users_clips_says_their_words_of_new_ones(tmp_path):
    write_dataset(tmp_path, range(15), ("broken", "a blank screen"), ("text-only", "a dog runs"))
    (tmp_path / "clips" / "broken.mp4").write_text("broken")
    training = ["train", tmp_path, "--out", model := tmp_path / "bundle", "--epochs", 20]

    done = reelcap(*training)
    assert done.returncode == 1
    assert "left out" in done.stderr
    assert captions(embedded(model=model)) == TAUGHT

    without_meteor = os.environ | {"PATH": ""}  # which is slow to start, and has its own test
    done = reelcap("evaluate", tmp_path, "--json", "--model", model, env=without_meteor)
    scores = json.loads(done.stdout)
    assert (scores["clips"], scores["failed"], scores["ROUGE-L"]) == (16, 1, 100 * 15 / 16)
    assert "--overwrite" in reelcap(*training).stderr
    with pytest.raises(UsageError, match="--second-feature"):
        Captioner(model=model, rerankers="second-similarity")


def test_fine_tuning_adds_words_keeps_the_old_and_serves_in_triton(
    tmp_path, msrvtt, capsys, in_triton
):
    own, unseen = write_dataset(tmp_path, range(21)), write_dataset(tmp_path / "b", range(15, 21))
    assert "moggy" not in msrvtt.manifest.words
    model = tmp_path / "tuned"
    assert train(own, "--from", "msrvtt", "--held-back", unseen, "--out", model) == 0
    after, clips, before = map(float, re.findall(r" (\d[\d.]*)", capsys.readouterr().out))
    assert (clips, after > 10 * before + 100) == (6, True)

    results = embedded(model=model)
    assert captions(results) == captions(in_triton(model)) == TAUGHT
    assert "moggy" in [tag.tag for tag in results["cat"].tags]
    tuned = Bundle.load(model).manifest
    assert tuned.training["videos"] == 15  # without those that both folders hold
    assert tuned.words[: len(msrvtt.manifest.words)] == msrvtt.manifest.words
    assert tuned.feature_version == msrvtt.manifest.feature_version


def test_the_papers_method_trains_and_runs_alike_in_process_and_in_triton(tmp_path, in_triton):
    write_dataset(tmp_path, range(33))
    rows = [f"still-{seed},{['moggy', 'espresso', 'dusk'][seed % 3]}" for seed in range(33)]
    (categories := tmp_path / "categories.csv").write_text("\n".join(["clip_id,category", *rows]))
    model = tmp_path / "paper"
    assert (
        train(
            tmp_path, "--as-published", "--categories", categories, "--out", model, "--epochs", 10
        )
        == 0
    )
    assert Bundle.load(model).manifest.method.channels == PAPER_CHANNELS

    settings = {"model": model, "rerankers": "second-similarity,likelihood", "labels": "kitten"}
    local, remote = embedded(**settings), in_triton(**settings)
    assert captions(local) == TAUGHT
    assert local == remote
    tags = {tag.tag for tag in local["cat"].tags} - {"kitten"}
    assert len(tags) == 3
    assert tags <= {"striped", "moggy", "stare", "ahead"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--channels colours", "wrong --channels"),
        ("--from msrvtt --embedding none", "--from works with the default"),
        ("--from absent", "not a whole model bundle"),
        ("--categories absent.csv", "needs the channel categories"),
    ],
)
def test_flags_that_do_not_fit_are_refused_before_any_work(tmp_path, caplog, flags, cause):
    assert train(tmp_path, "--out", tmp_path / "out", *flags.split()) == 2
    assert cause in caplog.text


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(optimise, "_CHECKPOINT_SECONDS", 0)
    steps_run = []

    def run(checkpoint, stop_at=None):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))

        def loss_at(step, random):
            if step == stop_at:
                raise KeyboardInterrupt
            steps_run.append(step)
            return (model(torch.tensor(random.random((8, 4), "f4"))) - 1).square().mean()

        optimise.optimise(model, loss_at, optimise.Schedule("test", 20, 0.1, 1, checkpoint))
        return model[1].weight

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "checkpoint", stop_at=12)
    resumed = run(tmp_path / "checkpoint")
    assert steps_run == list(range(20))
    assert torch.equal(resumed, run(None))
    damage(tmp_path / "checkpoint")
    assert torch.equal(resumed, run(tmp_path / "checkpoint"))
    assert steps_run == 3 * list(range(20))


def test_a_video_that_comes_again_in_fine_tuning_is_not_its_own_neighbour(msrvtt):
    base = msrvtt.part("neighbours")
    clip = unit(np.random.default_rng(0).normal(size=(1, 1024)).astype(np.float32))
    once = added_keys(base, np.zeros(len(base["keys"]), bool), clip, clip)
    old_row, new_row = len(base["keys"]), len(base["keys"]) + 1
    twice = added_keys(once, np.arange(new_row) == old_row, clip, clip)
    assert old_row in Neighbours(once).find(clip).videos
    assert {old_row, new_row} & {*Neighbours(twice).find(clip).videos[0]} == {new_row}


def test_words_keep_their_combining_marks():
    assert split_words("एक आदमी, cafe\u0301's") == ["एक", "आदमी", "café's"]


def test_tags_are_base_forms_without_filler():
    said = "two men are playing with the dog's toys in a building|a video is shown of dogs talking"
    words = WordList([caption.split() for caption in said.split("|")], None)
    assert set(words.tags) == {"two", "man", "play", "dog", "toy", "building"}
    assert words.actions() == {"play": "playing"}
    assert set(words.objects()) == {"building"}

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from reelcap.bundles.encoders import CLIP_RESNET, ENCODERS
from reelcap.errors import DeploymentFault
from reelcap.inference import known_answers, local, openvino_runtime, torch_runtime, whisper
from reelcap.inference.known_answers import NOTHING_BARRED, KnownSentence, WrongAnswer
from reelcap.models.lstm import ConceptSentenceModel, SentenceModel
from reelcap.settings import RuntimeSettings
from reelcap.training.optimise import to_arrays
from reelcap.util.arrays import nest


def test_every_encoder_has_a_known_answer():
    widths = {version: len(row) for version, row in known_answers._known_vectors().items()}
    assert widths == {version: encoder.width for version, encoder in ENCODERS.items()}


@pytest.mark.parametrize("precision", ["auto", "bf16", "f16", "f32"])
def test_each_precision_passes_and_swapped_colours_do_not(precision):
    settings = RuntimeSettings()
    if precision == "f16":
        runner = torch_runtime.EncoderRunner(CLIP_RESNET, "cpu", settings)
    else:
        runner = openvino_runtime.EncoderRunner(CLIP_RESNET, settings.cache_dir, precision)
    frames = known_answers.known_frames(CLIP_RESNET)
    known_answers.check_vectors(runner(frames), CLIP_RESNET, runner.precision)
    with pytest.raises(WrongAnswer, match=CLIP_RESNET.version):
        known_answers.check_vectors(runner(frames[..., ::-1].copy()), CLIP_RESNET, runner.precision)


@pytest.mark.parametrize("kind", [SentenceModel, ConceptSentenceModel])
@pytest.mark.parametrize("seed", range(3))
def test_any_bundles_lstm_passes_but_not_with_other_weights_or_a_lost_input(bundle, kind, seed):
    torch.manual_seed(seed)
    model = kind(30, 20)
    if kind is ConceptSentenceModel:
        model.tag_of_word[:] = torch.randint(31, (20,))
    own = replace(bundle, arrays=nest({"lstm": to_arrays(model)}))
    model.word_bias.data += torch.randn(20)
    other = replace(bundle, arrays=nest({"lstm": to_arrays(model)}))

    known, search = KnownSentence(own), torch_runtime.load_lstm(own, "cpu")
    known.check(search(known.contexts, NOTHING_BARRED))
    for wrong in [
        torch_runtime.load_lstm(other, "cpu")(known.contexts, NOTHING_BARRED),
        search(np.nan * known.contexts, NOTHING_BARRED),
    ]:
        with pytest.raises(WrongAnswer, match="the LSTM"):
            known.check(wrong)


def test_a_network_that_computes_wrongly_does_not_load(monkeypatch):
    monkeypatch.setattr(local, "_runner", lambda *_: Mock(return_value=np.ones((1, 1024))))
    with pytest.raises(WrongAnswer):
        local.load_frame_encoder(CLIP_RESNET, "cpu", RuntimeSettings())
    with pytest.raises(WrongAnswer):
        local.load_text_encoder(CLIP_RESNET.text_tower, "cpu", RuntimeSettings())


def test_the_check_of_speech_reaches_whisper_and_names_what_stops_it(monkeypatch):
    pytest.importorskip("ctranslate2")
    error = RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")
    monkeypatch.setattr(whisper.Recogniser, "_prompts", Mock(side_effect=error))
    with pytest.raises(DeploymentFault, match="libcublas"):
        local.load_recogniser("openai/whisper-base", "cpu", RuntimeSettings())

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import torch

from harness.fixtures import mosaic, some_contexts
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import CLIP_RESNET, CLIP_TEXT, CLIP_VIT
from reelcap.bundles.method import Search
from reelcap.bundles.vocabulary import END, PAD, Vocabulary, phrase_key
from reelcap.inference import torch_runtime
from reelcap.inference.beam_search import beam_search
from reelcap.inference.known_answers import NOTHING_BARRED
from reelcap.inference.local import LocalEncoders, LocalInference
from reelcap.models import openai_clip
from reelcap.models.lstm import SentenceModel
from reelcap.settings import SHIPPED_BUNDLES, InferenceSettings
from reelcap.util.arrays import unit
from tests.conftest import SAMPLES
from tests.frames import SIDE, pictures

FRAMES = np.stack([mosaic(seed, SIDE, SIDE) for seed in range(2)])


@pytest.fixture(scope="module", params=SHIPPED_BUNDLES)
def bundle(request):
    return Bundle.load(SHIPPED_BUNDLES[request.param])


@pytest.fixture(scope="module")
def inference(bundle):
    return LocalInference(bundle, InferenceSettings(precision="f32"))


@pytest.fixture(scope="module")
def contexts(bundle):
    return some_contexts(bundle, 5)


@pytest.fixture(scope="module")
def encoders():
    return LocalEncoders("cpu", InferenceSettings(precision="f32"))


@pytest.fixture(scope="module")
def clip():
    return openai_clip.load_clip(CLIP_RESNET)


def test_the_encoder_at_clips_own_size_is_clip(clip):
    encoder = openai_clip.ResNet(replace(CLIP_RESNET, side=224)).eval()
    frames = torch.tensor(mosaic(0, 224, 224)[None])
    expected = clip.encode_image(encoder.pixels(frames))
    assert torch.allclose(encoder(frames), expected, atol=1e-4)


def test_text_without_padding_is_embedded_as_clip_does(encoders, clip):
    texts = ["a cat", "A man's cooking 2 big fish!", "a dog", "un caf\u00e9", "very " * 100]
    expected = clip.encode_text(open_clip.tokenize(texts), normalize=True)
    assert np.allclose(encoders.encode_texts(texts, CLIP_TEXT), expected, atol=1e-4)


@pytest.mark.parametrize("encoder", [CLIP_RESNET, CLIP_VIT], ids=lambda encoder: encoder.version)
def test_torch_and_openvino_see_the_same(encoders, encoder):
    in_torch = torch_runtime.EncoderRunner(encoder, "cpu", InferenceSettings(precision="f32"))(
        FRAMES
    )
    assert np.allclose(unit(in_torch), unit(encoders.encode_frames(FRAMES, encoder)), atol=1e-4)


def test_lower_precisions_keep_what_tells_frames_apart(bundle, pool, inference):
    frames = np.concatenate([pictures(pool, clip)[0][::4] for clip in SAMPLES.glob("*.mp4")])
    on_cpu = LocalInference(bundle, InferenceSettings()).encode_frames
    as_on_gpu = torch_runtime.EncoderRunner(CLIP_RESNET, "cpu", InferenceSettings())

    def centred(features):
        return unit(unit(features) - bundle.arrays["means.first"])

    exact = centred(inference.encode_frames(frames, CLIP_RESNET))
    assert (centred(on_cpu(frames, CLIP_RESNET)) * exact).sum(1).min() > 0.95
    assert centred(as_on_gpu(frames[:1]))[0] @ exact[0] > 0.995


def test_torch_and_openvino_write_the_same(bundle, inference, contexts):
    beams = torch_runtime.load_lstm(bundle, "cpu")(contexts, NOTHING_BARRED)
    assert np.array_equal(beams.words, inference.beam_search(contexts, NOTHING_BARRED).words)


def test_a_beams_score_is_what_the_trained_lstm_gives_its_sentence(bundle, inference, contexts):
    beams = inference.beam_search(contexts[:1], NOTHING_BARRED)
    model = SentenceModel.from_arrays(bundle.part("lstm"))
    assert len({tuple(words) for words in beams.words[0]}) == bundle.manifest.search.beams
    for padded, score in zip(beams.words[0], beams.log_probabilities[0], strict=True):
        words = [END, *padded[padded != PAD].tolist(), END]
        states = model(torch.tensor(contexts[:1]), torch.tensor([words[:-1]]))
        probabilities = model.logits(states, torch.tensor(contexts[:1]))[0].log_softmax(1)[
            range(len(words) - 1), words[1:]
        ]
        assert probabilities.sum().item() == pytest.approx(score, abs=1e-3)


def test_sentences_do_not_depend_on_the_batch(inference, contexts):
    alone = [inference.beam_search(row[None], NOTHING_BARRED).words[0] for row in contexts]
    assert np.array_equal(inference.beam_search(contexts, NOTHING_BARRED).words, alone)


def test_a_barred_phrase_is_never_written_but_its_words_are(bundle, inference, contexts):
    vocabulary = Vocabulary(bundle.manifest.words)

    def text(barred):
        beams = inference.beam_search(contexts, np.array(barred, np.uint64))
        return " | ".join(map(vocabulary.sentence, np.concatenate(beams.words)))

    assert " a man " in text([])
    without = text([phrase_key(vocabulary.ids(["a", "man"]))])
    assert " a man " not in without
    assert " a " in without


def test_the_search_finds_the_best_sentences_of_a_small_language():
    words = np.array([END, 3, 4, 5])
    table = np.log(np.random.default_rng(1).dirichlet([4, 2, 2, 2], 6)).astype(np.float32)

    def step(contexts, previous, hidden, cell):
        shape = (*previous.shape, len(words))
        return table[previous], np.broadcast_to(words, shape), hidden, cell

    def score(sentence):
        pairs = itertools.pairwise([END, *sentence, END])
        return sum(table[before, list(words).index(word)] for before, word in pairs)

    def repeats(sentence):
        return len(set(itertools.pairwise(sentence))) < len(sentence) - 1

    sentences = [s for n in range(1, 7) for s in itertools.product([3, 4, 5], repeat=n)]
    allowed = itertools.filterfalse(repeats, sentences)
    best = sorted(allowed, key=lambda sentence: -score(sentence) - 0.5 * len(sentence))
    found = beam_search(step, Search(beams=20, word_bonus=0.5), np.zeros((1, 1)), NOTHING_BARRED)
    assert found[1][0] == pytest.approx(list(map(score, best[:20])), abs=1e-4)


def test_processes_that_start_together_export_once_and_load_no_torch(bundle, tmp_path):
    script = (
        "import sys, logging; logging.basicConfig(level='INFO')\n"
        "from reelcap import settings\n"
        "from reelcap.bundles.captioner_bundle import Bundle\n"
        "from reelcap.inference.openvino_runtime import load_lstm\n"
        f"load_lstm(Bundle.load(settings.ModelSettings().model), "
        f"settings.RuntimeSettings(cache_dir={str(tmp_path)!r}))\n"
        "assert 'torch' not in sys.modules and sys.modules['openvino_telemetry'] is None"
    )
    runs = [subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) for _ in "ab"]
    said = b"".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0], said
    assert said.count(b"preparing") == 1

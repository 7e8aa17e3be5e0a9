import numpy as np
import pytest
import torch

from reelcap.bundles.captioner_bundle import LSTM_UNITS
from reelcap.bundles.encoders import ENCODERS
from reelcap.inference import known_answers, local
from reelcap.models import weights
from reelcap.models.graph import GRAPHS, Graph, beam_step_graph_file
from reelcap.models.lstm import BeamStep, ConceptSentenceModel, SentenceModel
from reelcap.models.quiet_openvino import openvino
from reelcap.settings import RuntimeSettings
from reelcap.util.arrays import unit
from scripts import make_graphs


def test_the_shipped_graphs_were_traced_from_todays_definitions():
    assert not [path.name for path in make_graphs.stale()], "run `make graphs`"
    assert {*GRAPHS.iterdir()} == make_graphs.recipes().keys()


def test_the_shipped_graphs_hold_almost_no_weights():
    assert sum(path.stat().st_size for path in GRAPHS.iterdir()) < 2_000_000


# SigLIP's text tower takes 1.1 GB in f32. Its known answer is checked in int8 as it loads.
@pytest.mark.parametrize("version", sorted(ENCODERS.keys() - {"siglip2-b16-text-1"}))
def test_a_filled_graph_gives_the_answer_of_its_torch_definition(version):
    encoder = ENCODERS[version]
    network = local.LocalEncoders("cpu", RuntimeSettings(precision="f32")).network(encoder).get()
    given = [known_answers.TEXT] if encoder.tokenizer else known_answers.known_frames(encoder)
    assert unit(network(given))[0] @ known_answers._known_vectors()[version] > 0.99999


@pytest.mark.parametrize("kind", [SentenceModel, ConceptSentenceModel])
@pytest.mark.parametrize(("context_width", "vocabulary_size"), [(1, 5), (24, 24), (256, 700)])
def test_one_graph_runs_an_lstm_of_any_size(kind, context_width, vocabulary_size):
    torch.manual_seed(0)
    model = kind(context_width, vocabulary_size).requires_grad_(False)
    if kind is ConceptSentenceModel:
        model.tag_of_word.random_(context_width + 1)
    lstm = {name: array.numpy() for name, array in model.state_dict().items()}
    network = Graph.load(beam_step_graph_file(lstm)).filled(weights.beam_step(lstm), "f32")
    run = openvino.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for clips, beams in [(1, 1), (3, 4)]:
        words = torch.randint(vocabulary_size, (clips, beams))
        inputs = [
            torch.rand(clips, context_width),
            words,
            *torch.randn(2, clips, beams, LSTM_UNITS),
        ]
        found = run([each.numpy() for each in inputs]).to_tuple()
        for ours, exact in zip(found, BeamStep(model)(*inputs), strict=True):
            np.testing.assert_allclose(ours, exact, atol=1e-4)


def test_rounding_keeps_each_output_within_half_of_its_own_step():
    scales = np.geomspace(1e-6, 10, 5000, dtype=np.float32)[:, None]
    weight = np.random.default_rng(0).standard_normal((5000, 8), np.float32) * scales
    weight[7] = 0
    counts, steps = weights.to_8_bits(weight)
    assert (np.abs(counts * steps - weight) <= 0.5001 * steps).all()
    assert set(np.abs(counts).max(1)) == {0, 127}

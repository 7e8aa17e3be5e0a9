"""The GPU's code, as far as it runs without one: on the CPU, and on tensors with no values."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness.deployment import until
from harness.fixtures import some_contexts
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import CLIP_RESNET, CLIP_VIT, SIGLIP
from reelcap.bundles.vocabulary import phrase_key
from reelcap.inference import known_answers, torch_runtime
from reelcap.inference.beam_search import search_with_table
from reelcap.inference.gpu.batching import Batching
from reelcap.inference.gpu.fixed_batches import FixedBatches
from reelcap.inference.gpu.random_weights import random_encoder
from reelcap.models.loading import load_encoder
from reelcap.models.lstm import BeamStep, SentenceModel
from reelcap.settings import SHIPPED_BUNDLES


@pytest.fixture(scope="module", params=SHIPPED_BUNDLES)
def bundle(request):
    return Bundle.load(SHIPPED_BUNDLES[request.param])


class OnDeviceOnly(TorchDispatchMode):
    """A meta tensor has no values, so reading one back raises. This also refuses host tensors."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        assert all(tensor.is_meta for tensor in tensors), operation
        return operation(*args, **kwargs or {})


def test_the_search_never_waits_for_the_device_or_copies_to_it(bundle):
    step = BeamStep(SentenceModel.from_arrays(bundle.part("lstm"))).to("meta")
    contexts = torch.empty(3, bundle.context_width, device="meta")
    inputs = (step, bundle.manifest.search, contexts, torch.arange(9, device="meta"))
    with torch.inference_mode(), OnDeviceOnly():
        words, _ = search_with_table(*inputs, fixed_shapes=True)
        assert words.shape[:2] == (3, bundle.manifest.search.beams)
        with pytest.raises(RuntimeError, match="meta"):
            search_with_table(*inputs, fixed_shapes=False)


@pytest.mark.parametrize("encoder", [CLIP_RESNET, CLIP_VIT, SIGLIP], ids=lambda e: e.version)
def test_no_encoder_of_frames_waits_for_the_device_or_copies_to_it(encoder):
    with torch.device("meta"):
        module = random_encoder(encoder).to("meta", torch.float16)
    frames = torch.empty(3, encoder.side, encoder.side, 3, dtype=torch.uint8, device="meta")
    with torch.inference_mode(), OnDeviceOnly():
        assert module(frames).shape == (3, encoder.width)


def test_fixed_shapes_find_the_same_sentences_and_a_batch_changes_no_bit(bundle):
    contexts = some_contexts(bundle, 3)
    barred = np.array([phrase_key(bundle.lexicon.ids(["a", "man"]))], np.uint64)
    expected = torch_runtime.load_lstm(bundle, "cpu")(contexts, barred)
    search = torch_runtime.load_lstm(bundle, "cpu", batch_size=2)
    found = search(contexts, barred)
    assert np.array_equal(found.words, expected.words)
    assert np.allclose(found.log_probabilities, expected.log_probabilities, atol=1e-4)
    alone = search(contexts[1:2], barred)
    assert np.array_equal(alone.log_probabilities[0], found.log_probabilities[1])


def test_the_fused_convnet_gives_the_same_and_is_left_out_where_it_cannot_run(caplog):
    module, calls = load_encoder(CLIP_RESNET), []
    frames = torch.tensor(known_answers.known_frames(CLIP_RESNET))
    assert torch_runtime.fused_if_it_runs(module, frames) is module
    assert "unfused" in caplog.text

    def add_relu(inputs, weight, shortcut, alpha, *options):
        calls.append(weight)
        return (functional.conv2d(inputs, weight, *options) + alpha * shortcut).relu()

    def relu(inputs, weight, *options):
        return add_relu(inputs, weight, 0, 0, *options)

    # torch itself parses the calls, and only cuDNN's kernels have stand-ins.
    with torch.library._scoped_library("aten", "IMPL") as kernels:
        kernels.impl("cudnn_convolution_relu", relu, "CPU")
        kernels.impl("cudnn_convolution_add_relu", add_relu, "CPU")
        fused = torch_runtime.fused_if_it_runs(module, frames)
        assert len(calls) == 2 + 3 * 16
        assert torch.allclose(fused(frames), module(frames), atol=1e-4)


def test_a_graph_is_recorded_once_and_each_batch_waits_once(monkeypatch):
    cuda = create_autospec(torch.cuda)
    cuda.stream.return_value = cuda.graph.return_value = cuda.device.return_value = (
        threading.RLock()
    )
    empty, recorded = torch.empty, []
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch, "empty", lambda shape, dtype, pin_memory: empty(shape, dtype=dtype))

    def double(rows):
        recorded[:] = rows, 2 * rows
        return recorded[1:]

    replay = cuda.CUDAGraph.return_value.replay
    replay.side_effect = lambda: recorded[1].copy_(2 * recorded[0])
    run = FixedBatches(double, torch.device("cpu"), 4, is_graph=True)
    run._is_cuda = True
    answers = [run([np.array([1, 2]), np.array([3])], []), run([np.array([5])], [])]
    assert [doubled.tolist() for (doubled,) in answers] == [[2, 4, 6], [10]]
    assert cuda.graph.call_count == 1
    assert replay.call_count == cuda.Event.return_value.synchronize.call_count == 2


def test_calls_that_come_during_a_batch_join_their_like_and_each_gets_its_own_rows():
    batches, may_end = [], threading.Event()

    def multiply(parts, shared):
        batches.append(len(rows := np.concatenate(parts)))
        assert may_end.wait(60)
        if shared[0] < 0:
            raise ValueError("this batch failed")
        return (rows * shared[0],)

    batching = Batching(multiply, max_rows=8)
    with ThreadPoolExecutor(9) as threads:

        def call(rows, factor):
            return threads.submit(batching, np.array(rows), np.array(factor))

        failing = [call([0] * 8, -1), call([0] * 8, -1)]
        until(lambda: len(batches) == 2)
        asked = [([1, 2], 2), ([3], 3), ([4, 5], 2), ([6], 3), (range(16), 5)]
        calls = [call(*each) for each in asked]
        until(lambda: len(batching._waiting) == 6)
        may_end.set()
    assert all(isinstance(each.exception(), ValueError) for each in failing)
    for (rows, factor), each in zip(asked, calls, strict=True):
        assert each.result()[0].tolist() == [factor * row for row in rows]
    assert sorted(batches[2:]) == [2, 4, 8, 8]

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import trustme
from tritonclient.utils import InferenceServerException

from harness import services
from harness.deployment import until
from harness.fixtures import mosaic
from reelcap.bundles.encoders import CLIP_RESNET
from reelcap.errors import BadClip, ServiceCrashed, ServiceDown
from reelcap.inference.local import LocalInference
from reelcap.inference.triton.client import TritonInference
from reelcap.settings import InferenceSettings, WorkerSettings
from tests.conftest import needing_services
from tests.frames import SIDE

FRAMES = np.stack([mosaic(seed, SIDE, SIDE) for seed in range(3)])
NOTHING_BARRED = np.zeros(0, np.uint64)


def connect(bundle, *addresses, **settings):
    return TritonInference(bundle, WorkerSettings(triton_url=addresses, **settings))


def answers(inference):
    try:
        return inference.encode_frames(FRAMES[:1], CLIP_RESNET).any()
    except ServiceDown:
        return False


def test_requests_are_batched_and_a_bad_one_spares_the_others(triton, bundle):
    remote, local = connect(bundle, triton.address), LocalInference(bundle, InferenceSettings())
    assert np.array_equal(
        remote.encode_frames(FRAMES, CLIP_RESNET), local.encode_frames(FRAMES, CLIP_RESNET)
    )
    contexts = np.random.default_rng(0).normal(0, 0.2, (12, 1, bundle.context_width))
    contexts = contexts.astype(np.float32)
    contexts[5, 0, 0] = np.nan
    (server,) = remote._servers
    before = server._client.get_inference_statistics("captioner").model_stats[0]
    with ThreadPoolExecutor(len(contexts)) as threads:
        replies = [threads.submit(server.beam_search, row, NOTHING_BARRED) for row in contexts]
    after = server._client.get_inference_statistics("captioner").model_stats[0]
    assert after.execution_count - before.execution_count < len(contexts) - 1
    with pytest.raises(InferenceServerException, match="finite"):
        replies.pop(5).result()
    for reply, row in zip(replies, np.delete(contexts, 5, 0), strict=True):
        assert np.array_equal(reply.result().words, local.beam_search(row, NOTHING_BARRED).words)
    with pytest.raises(BadClip, match="though it answers other input"):
        remote.beam_search(contexts[5], NOTHING_BARRED)


def test_a_late_answer_is_never_blamed_on_the_clip(triton, bundle):
    inference = connect(bundle, triton.address)
    assert answers(inference)
    inference._servers[0]._settings = WorkerSettings(triton_timeout_seconds=1e-4)
    with pytest.raises(ServiceDown, match="Deadline") as raised:
        inference.encode_frames(FRAMES, CLIP_RESNET)
    assert not isinstance(raised.value, ServiceCrashed)


def test_one_server_down_among_several_is_passed_over(triton, bundle):
    (closed_port,) = services.free_ports(1)
    inference = connect(bundle, f"127.0.0.1:{closed_port}", triton.address)
    assert all(answers(inference) for _ in range(3))
    with pytest.raises(ServiceDown, match=str(closed_port)):
        connect(bundle, f"127.0.0.1:{closed_port}").precision()


def test_serve_speaks_tls_restarts_a_dead_model_and_leaves_nothing(bundle, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    with (
        needing_services(),
        services.triton(tmp_path, "--tls-cert", pem, "--tls-key", pem) as serve,
    ):
        inference = connect(bundle, serve.address, triton_ca_file=ca_file)
        assert answers(inference)
        assert not answers(connect(bundle, serve.address))
        assert not answers(connect(bundle, serve.address, triton_tls=True))

        until(lambda: "Triton is ready" in serve.log.read_text())
        first = serve.process.children(recursive=True)
        first[-1].kill()
        until(lambda: not any(map(services.is_running, first)))
        until(lambda: answers(inference))

        second = serve.process.children(recursive=True)
        assert list(Path("/dev/shm").glob(f"*_{serve.port}_*"))
        serve.process.kill()
        until(lambda: not any(map(services.is_running, second)), seconds=30)
        assert not list(Path("/dev/shm").glob(f"*_{serve.port}_*"))


def test_frames_of_another_size_than_their_encoders_are_refused(triton, bundle):
    with pytest.raises(BadClip, match="192 pixels a side"):
        connect(bundle, triton.address).encode_frames(FRAMES[:, :96, :96], CLIP_RESNET)

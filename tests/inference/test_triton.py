import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import trustme

from harness import services
from harness.deployment import until
from harness.fixtures import mosaic, some_contexts
from reelcap import ClipEvent
from reelcap.bundles.encoders import CLIP_RESNET
from reelcap.cache.stores import MemoryStore
from reelcap.errors import BadClip, DeploymentFault, ServiceCrashed, ServiceDown
from reelcap.inference import Hypotheses
from reelcap.inference.known_answers import NOTHING_BARRED, SPEECH_FILE, WrongAnswer
from reelcap.inference.local import LocalInference
from reelcap.inference.triton.channel import CallFailed, Failure
from reelcap.inference.triton.client import TritonInference
from reelcap.inference.triton.remote import RemoteServer
from reelcap.inference.triton.speech_reply import read_speech
from reelcap.pipeline.pipeline import Pipeline
from reelcap.settings import InferenceSettings
from reelcap.settings.services import WorkerSettings
from reelcap.stream import doctor
from tests.conftest import CAT, needing_services
from tests.frames import SIDE

FRAMES = np.stack([mosaic(seed, SIDE, SIDE) for seed in range(3)])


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
    contexts = some_contexts(bundle, 12)[:, None]
    contexts[5, 0, 0] = np.nan
    (server,) = remote.pool.servers
    before = server._channel.client.get_inference_statistics("captioner").model_stats[0]
    with ThreadPoolExecutor(len(contexts)) as threads:
        replies = [threads.submit(server.beam_search, row, NOTHING_BARRED) for row in contexts]
    after = server._channel.client.get_inference_statistics("captioner").model_stats[0]
    assert after.execution_count - before.execution_count < len(contexts) - 1
    with pytest.raises(CallFailed, match="finite"):
        replies.pop(5).result()
    for reply, row in zip(replies, np.delete(contexts, 5, 0), strict=True):
        assert np.array_equal(reply.result().words, local.beam_search(row, NOTHING_BARRED).words)
    with pytest.raises(BadClip, match="though it answers other input"):
        remote.beam_search(contexts[5], NOTHING_BARRED)


def test_a_late_answer_is_never_blamed_on_the_clip(triton, bundle):
    inference = connect(bundle, triton.address)
    assert answers(inference)
    inference.pool.servers[0]._settings = WorkerSettings(triton_timeout_seconds=1e-4)
    with pytest.raises(ServiceDown, match="Deadline") as raised:
        inference.encode_frames(FRAMES, CLIP_RESNET)
    assert not isinstance(raised.value, ServiceCrashed)


def test_one_server_down_among_several_is_passed_over(triton, bundle):
    (closed_port,) = services.free_ports(1)
    inference = connect(bundle, f"127.0.0.1:{closed_port}", triton.address)
    assert all(answers(inference) for _ in range(3))
    with pytest.raises(ServiceDown, match=str(closed_port)):
        connect(bundle, f"127.0.0.1:{closed_port}").precision(bundle.convnet)


def test_speech_has_its_times_through_triton_and_either_side_may_be_older(triton, bundle):
    sound, server = np.load(SPEECH_FILE), connect(bundle, triton.address).pool.pick()

    def ask():
        with suppress(CallFailed):  # Whisper loads on the first request.
            return server._infer("speech_recogniser", sound=sound[None])

    until(ask, 300)
    reply, heard = ask(), LocalInference(bundle, InferenceSettings()).recognise(sound)
    assert read_speech(reply) == heard
    assert len(heard.word_seconds) == len(heard.best.split()) > 0
    assert json.loads(reply.as_numpy("hypotheses")[0, 0]) == list(map(list, heard.n_best))
    older = Mock(as_numpy={"hypotheses": reply.as_numpy("hypotheses")}.get)
    assert read_speech(older) == Hypotheses(heard.n_best)


def spoil(monkeypatch, model, tensor, change):
    """Makes one output of one model wrong on its way from Triton."""
    infer = RemoteServer._infer

    def spoilt(server, name, *arguments, **arrays):
        read = infer(server, name, *arguments, **arrays).as_numpy
        return Mock(as_numpy=lambda n: change(read(n)) if (name, n) == (model, tensor) else read(n))

    monkeypatch.setattr(RemoteServer, "_infer", spoilt)


@pytest.mark.parametrize(
    ("model", "tensor", "change"),
    [
        ("frame_encoder", "features", lambda rows: np.roll(rows, 1, 1)),
        ("frame_encoder", "features", lambda rows: np.vstack([rows[:-1], np.nan * rows[-1:]])),
        ("captioner", "log_probabilities", lambda scores: scores - 0.1),
        ("text_encoder", "vectors", np.zeros_like),
        ("speech_recogniser", "hypotheses", lambda _: np.array([[b"[]"]])),
    ],
    ids=["frames", "end of a batch", "LSTM", "text", "speech"],
)
def test_a_triton_that_computes_wrongly_gets_nothing_stored_or_published_and_fails_the_doctor(
    triton, bundle, monkeypatch, model, tensor, change
):
    spoil(monkeypatch, model, tensor, change)
    settings = WorkerSettings(triton_url=triton.address, speech=model == "speech_recogniser")
    inference, store = TritonInference(bundle, settings), Mock(wraps=MemoryStore())
    event = ClipEvent(clip_id="cat", uri=str(CAT), labels=["a furry pet"])
    with closing(Pipeline(settings, bundle, inference, store)) as pipeline:
        until(lambda: isinstance(pipeline.submit(event).outcome.exception(), WrongAnswer), 300)
    assert model == "text_encoder" or not store.write.called  # No entry holds a text's vector.
    *_, finding = doctor._models(settings)
    assert (finding.verdict, finding.subject) == ("FAIL", "known answers")


def test_serve_speaks_tls_restarts_a_dead_model_and_leaves_nothing(bundle, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    with (
        needing_services(),
        services.triton(tmp_path, "--tls-cert", pem, "--tls-key", pem) as serve,
    ):
        name = f"localhost:{serve.port}"
        inference = connect(bundle, name, triton_ca_file=ca_file)
        assert answers(inference)
        assert not answers(connect(bundle, serve.address, triton_ca_file=ca_file))
        assert not answers(connect(bundle, name))
        assert not answers(connect(bundle, name, triton_tls=True))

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


def test_workers_of_the_last_release_still_find_their_default_bundle(triton, msrvtt):
    assert answers(connect(msrvtt, triton.address))


def test_a_triton_of_the_last_release_is_waited_for_with_the_remedy(triton, bundle, monkeypatch):
    refusal = "it does not serve the bundle ca8721bc2f71; give it that as REELCAP_MODEL"
    lacking = Mock(side_effect=CallFailed(Failure.NO_MODEL, refusal))
    monkeypatch.setattr(RemoteServer, "_infer", lacking)
    with pytest.raises(DeploymentFault, match=r"upgrade it to the workers' release$"):
        connect(bundle, triton.address).precision(bundle.convnet)

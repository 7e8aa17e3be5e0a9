import os
import subprocess

import numpy as np

from harness.fixtures import mosaic
from harness.services import REELCAP
from reelcap import cli
from reelcap.bundles.method import Beams
from reelcap.cli.gpu_check import GpuCheck
from reelcap.inference import torch_runtime
from reelcap.settings import GpuCheckSettings
from tests.conftest import SAMPLES

QUICKLY = ["--device=cpu", "--precision=f32", "--inputs=2", "--seconds=1"]


def verdicts(lines):
    return [(words[0], words[1]) for words in map(str.split, lines.splitlines())]


def test_torch_on_the_cpu_agrees_with_openvino_and_is_timed(captioner, capsys, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # The command sets it, and this undoes that.
    assert cli.main(["check-gpu", *QUICKLY, *map(str, sorted(SAMPLES.glob("*.mp4")))]) == 0
    said = capsys.readouterr().out
    assert [verdict for verdict, _ in verdicts(said)] == [
        *2 * ["ok", "ok", "speed"],
        *["ok", "speed", "ok"],
    ]
    assert "2 of 2 equal the CPU's (distinct: 2)" in said


def test_with_no_weights_and_no_network_it_runs_on_random_ones(tmp_path, media_server):
    hub = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://{media_server.host}"}
    outside = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    command = [REELCAP, "check-gpu", *QUICKLY, "--model=msrvtt"]
    said = subprocess.check_output(command, env=outside | hub, text=True)
    assert "random ones" in said
    assert verdicts(said)[-1] == ("ok", "captions")
    assert "(distinct: 2)" in said
    assert not media_server.requests


def test_wrong_features_wrong_sentences_and_a_batch_that_matters_all_fail(monkeypatch):
    def by_batch(rows):
        return rows.reshape(len(rows), -1)[:, :1024].astype(np.float32) + len(rows)

    def wordless(contexts, barred_phrases):
        scores = np.full((len(contexts), 1), -np.inf)
        return Beams(np.zeros((len(contexts), 1, 16), np.int32), scores)

    by_batch.precision = "f16"
    monkeypatch.setattr(torch_runtime, "EncoderRunner", lambda *_: by_batch)
    monkeypatch.setattr(torch_runtime, "load_lstm", lambda *_, **__: wordless)
    settings = GpuCheckSettings(device="cpu", model="msrvtt", rerankers="likelihood")
    findings = GpuCheck(settings, 0).findings(
        lambda side: np.stack([mosaic(seed, side, side) for seed in range(2)])
    )
    failed = [finding.subject for finding in findings if finding.verdict == "FAIL"]
    assert failed == ["clip-rn50-192-1", "clip-rn50-192-1", "captions"]


def test_a_failed_finding_or_a_missing_gpu_is_the_exit_status(monkeypatch, caplog):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(GpuCheck, "findings", lambda *_: [("FAIL", "LSTM", ""), ("ok", "a", "")])
    assert cli.main(["check-gpu", *QUICKLY]) == 1
    assert cli.main(["check-gpu", "--device=cuda:99"]) == 1
    assert "cannot use the device cuda:99" in caplog.text

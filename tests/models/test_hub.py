import hashlib
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest
from huggingface_hub.utils.sha import git_hash

from reelcap.bundles.encoders import MINILM
from reelcap.errors import DeploymentFault
from reelcap.models import hub


def test_a_file_that_is_already_here_is_not_asked_for(monkeypatch):
    pinned = hub.fetch(MINILM.tokenizer)
    monkeypatch.delattr(hub, "hf_hub_download")
    assert hub.fetch(MINILM.tokenizer) == pinned


def test_a_file_that_is_not_the_pinned_one_is_refused(monkeypatch):
    pinned = hub.fetch(MINILM.tokenizer)
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: pinned)
    with pytest.raises(DeploymentFault, match="not the file that this release pins"):
        hub.fetch(replace(MINILM.tokenizer, sha256="0" * 64))


def test_after_a_change_upstream_the_pinned_revision_is_used(monkeypatch, tmp_path):
    pinned, changed = hub.fetch(MINILM.tokenizer), tmp_path / "changed"
    changed.write_text("{}")
    monkeypatch.setattr(hub, "local_copies", lambda _: [changed])
    files = {"main": changed, MINILM.tokenizer.revision: pinned}
    monkeypatch.setattr(
        hub, "hf_hub_download", lambda *_, revision, force_download: files[revision]
    )
    assert hub.fetch(MINILM.tokenizer) == pinned


def test_a_damaged_download_is_fetched_again(monkeypatch, tmp_path):
    pinned, copy = hub.fetch(MINILM.tokenizer), tmp_path / "copy"
    copy.write_bytes(pinned.read_bytes()[:1000])
    monkeypatch.setattr(hub, "local_copies", lambda _: [copy])

    def download(*_, revision, force_download):
        return shutil.copyfile(pinned, copy) if force_download else copy

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert hub.fetch(MINILM.tokenizer).read_bytes() == pinned.read_bytes()


def test_only_the_damaged_files_of_a_model_that_is_not_pinned_are_fetched_again(
    monkeypatch, tmp_path
):
    (snapshot := tmp_path / "snapshot").mkdir()
    blobs = {
        "large": hashlib.sha256(b"a").hexdigest(),
        "small": git_hash(b"a"),
        "bad": git_hash(b"b"),
    }
    for name, blob in blobs.items():
        (tmp_path / blob).write_bytes(b"a")
        (snapshot / name).symlink_to(tmp_path / blob)
    monkeypatch.setattr(hub, "snapshot_download", lambda *_, **__: snapshot)
    monkeypatch.setattr(hub, "hf_hub_download", download := Mock())
    hub.fetch_snapshot("a/whisper", ["*"])
    download.assert_called_once_with("a/whisper", "bad", force_download=True)


def test_a_file_that_cannot_be_fetched_is_a_deployment_fault(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(hub, "local_copies", lambda _: [])
    monkeypatch.setattr(hub, "hf_hub_download", offline)
    with pytest.raises(DeploymentFault, match="needs the network"):
        hub.fetch(MINILM.weights)

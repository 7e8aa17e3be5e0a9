from dataclasses import replace

import pytest

from reelcap.bundles.encoders import MINILM
from reelcap.errors import DeploymentFault
from reelcap.models import hub


def test_a_file_that_is_not_the_pinned_one_is_refused():
    assert hub.fetch(MINILM.tokenizer).exists()
    with pytest.raises(DeploymentFault, match="not the file that this release pins"):
        hub.fetch(replace(MINILM.tokenizer, sha256="0" * 64))


def test_after_a_change_upstream_the_pinned_revision_is_used(monkeypatch, tmp_path):
    pinned, changed = hub.fetch(MINILM.tokenizer), tmp_path / "changed"
    changed.write_text("{}")
    files = {"main": changed, MINILM.tokenizer.revision: pinned}
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, revision: files[revision])
    assert hub.fetch(MINILM.tokenizer) == pinned


def test_a_file_that_cannot_be_fetched_is_a_deployment_fault(monkeypatch):
    def offline(*_, revision):
        raise ConnectionError

    monkeypatch.setattr(hub, "hf_hub_download", offline)
    with pytest.raises(DeploymentFault, match="needs the network"):
        hub.fetch(MINILM.weights)

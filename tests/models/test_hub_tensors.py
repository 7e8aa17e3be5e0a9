import hashlib
import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.numpy

from harness.fixtures import damage
from reelcap.bundles.encoders import MINILM, FilePart, HubFile
from reelcap.models import hub, hub_tensors
from reelcap.models.hub_tensors import fetch_tensors

WANTED = np.arange(6000, dtype=np.float32).reshape(2, -1)
WHOLE = safetensors.numpy.save({"text": np.ones(10**6, np.float32), "vision": WANTED})


def last_bytes(whole, count):
    header_bytes = 8 + int.from_bytes(whole[:8], "little")
    sha256 = hashlib.sha256(whole[:header_bytes] + whole[-count:]).hexdigest()
    return FilePart(header_bytes, len(whole) - count, len(whole), sha256)


FILE = HubFile("a/model", "pinned", "weights", "", last_bytes(WHOLE, WANTED.nbytes))


class Mirror(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        body, server = self.server.revisions[self.path[1:]], self.server
        if server.has_ranges:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            body = body[first : last + 1]
        server.sent.append(len(body))
        self.send_response(206 if server.has_ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def assets(monkeypatch, tmp_path):
    monkeypatch.setattr(hub_tensors.constants, "HF_ASSETS_CACHE", tmp_path / "assets")
    return tmp_path / "assets/reelcap"


@pytest.fixture
def whole_file(monkeypatch, tmp_path):
    (tmp_path / "whole").write_bytes(WHOLE)
    monkeypatch.setattr(hub, "fetch", fetch := Mock(return_value=tmp_path / "whole"))
    return fetch


@pytest.fixture
def mirror(monkeypatch, assets, whole_file):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.revisions, server.has_ranges, server.sent = (
            {"main": WHOLE, "pinned": WHOLE},
            True,
            [],
        )
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(hub_tensors, "hf_hub_url", lambda *_, revision: url + revision)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def is_wanted(tensors):
    return list(tensors) == ["vision"] and np.array_equal(tensors["vision"], WANTED)


def test_only_the_part_is_fetched_once_and_again_if_it_is_damaged(mirror, assets, whole_file):
    assert is_wanted(fetch_tensors(FILE))
    assert is_wanted(fetch_tensors(FILE))
    assert mirror.sent == [FILE.part.header_bytes, WANTED.nbytes]
    damage(assets / FILE.part.sha256)
    assert is_wanted(fetch_tensors(FILE))
    whole_file.assert_not_called()


def test_after_a_change_upstream_the_part_comes_from_the_pinned_revision(mirror, whole_file):
    mirror.revisions["main"] = WHOLE[:-4] + bytes(4)
    assert is_wanted(fetch_tensors(FILE))
    whole_file.assert_not_called()


def test_a_mirror_that_ignores_ranges_gives_the_whole_file(mirror, assets, whole_file):
    mirror.has_ranges = False
    assert is_wanted(fetch_tensors(FILE))
    whole_file.assert_called_once_with(FILE)
    assert [path.name for path in assets.iterdir() if path.stat().st_size] == []


def test_a_whole_file_that_is_already_here_needs_no_download(mirror, whole_file, monkeypatch):
    monkeypatch.setattr(hub, "local_copies", lambda _: [whole_file.return_value])
    assert is_wanted(fetch_tensors(FILE))
    assert mirror.sent == []


def test_the_real_hub_gives_a_part(assets, monkeypatch):
    whole = hub.fetch(MINILM.weights).read_bytes()
    expected = safetensors.numpy.load(whole)["pooler.dense.weight"]
    monkeypatch.setattr(hub, "local_copies", lambda _: [])
    monkeypatch.delattr(hub, "fetch")
    tensors = fetch_tensors(replace(MINILM.weights, part=last_bytes(whole, expected.nbytes)))
    assert np.array_equal(tensors["pooler.dense.weight"], expected)

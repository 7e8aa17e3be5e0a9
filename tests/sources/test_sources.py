import os
import shutil
import ssl
import threading

import pytest
import trustme

from reelcap.errors import BadClip, DeploymentFault, TryAgain
from reelcap.sources import connections
from reelcap.sources.opener import SourceOpener
from reelcap.sources.trust import Trust, is_public
from tests.conftest import CAT


def digest(uri, **options):
    with SourceOpener(**options).open(str(uri), threading.Event()) as media:
        return media.digest


def refusal(uri, **options):
    with pytest.raises(BadClip) as caught:
        digest(uri, **options)
    return caught.value.code


@pytest.fixture
def root(tmp_path):
    (tmp_path / "media").mkdir()
    shutil.copy(CAT, tmp_path / "media" / "a b%#?:ж.mp4")
    return tmp_path / "media"


def test_every_way_to_name_a_clip_gives_the_same_bytes(root, media_server):
    (clip,) = root.iterdir()
    trust = Trust([root], [media_server.host])
    uris = [clip, clip.name, clip.as_uri(), media_server.url]
    assert {digest(uri, trust=trust) for uri in uris} == {digest(CAT)}


def test_nothing_outside_the_roots_is_read(root, tmp_path):
    outside = shutil.copy(CAT, tmp_path / "media-private.mp4")
    (root / "link.mp4").symlink_to(outside)
    for uri in [outside, root / "link.mp4", "../media-private.mp4", tmp_path / "absent.mp4"]:
        assert refusal(uri, trust=Trust([root], [])) == "source_forbidden"
    assert refusal(outside, trust=Trust([], [])) == "source_forbidden"


def test_what_is_no_file_is_refused_with_its_own_code(root):
    os.mkfifo(root / "pipe")
    assert refusal(root / "pipe") == refusal(root) == "not_a_video"
    assert refusal(root / "absent") == refusal(root / ("n" * 5000)) == "source_not_found"
    assert refusal("a\0b") == refusal("ftp://localhost/a") == "unsupported_source"
    assert refusal(CAT, max_bytes=1000) == "limit_exceeded"


def test_an_unmounted_root_is_no_fault_of_the_clip_but_a_deleted_upload_is(root):
    (clip,), trust = root.iterdir(), Trust([root], [])
    digest(clip, trust=trust)
    clip.unlink()
    assert refusal(clip, trust=trust) == "source_not_found"
    root.rename(root.with_name("unmounted"))
    with pytest.raises(DeploymentFault, match="cannot read the media root"):
        digest(clip, trust=trust)
    root.mkdir()
    with pytest.raises(DeploymentFault, match="is empty"):
        digest(clip, trust=trust)


def test_a_file_that_changes_while_it_is_read_is_tried_again(root):
    (clip,) = root.iterdir()
    with (
        pytest.raises(TryAgain, match="changed"),
        SourceOpener().open(str(clip), threading.Event()),
    ):
        clip.write_bytes(b"more")


def test_only_public_addresses_are_public():
    private = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1"
    private += " ::1 :: fe80::1 fc00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::a00:1 ff0e::1"
    assert not any(map(is_public, private.split()))
    assert all(map(is_public, ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8"]))


def test_a_private_host_must_be_allowed_even_after_a_redirect(make_media_server):
    allowed, other = make_media_server(), make_media_server()
    trust = Trust([], [allowed.host])
    allowed.answers = [other.url, f"file://{CAT}"]
    assert refusal(other.url, trust=trust) == "source_forbidden"
    assert refusal(allowed.url, trust=trust) == "source_forbidden"
    assert refusal(allowed.url, trust=trust) == "unsupported_source"
    assert not other.requests


def test_credentials_go_to_their_own_host_only(make_media_server):
    first, second = make_media_server(), make_media_server()
    first.answers = [second.url]
    assert digest(f"http://me:p%40%E2%82%AC@{first.host}/x") == digest(CAT)
    assert first.requests[0][1]["Authorization"] == "Basic bWU6cEDigqw="
    assert "Authorization" not in second.requests[0][1]


@pytest.mark.parametrize(
    ("status", "query", "code"),
    [
        (404, "Expires=1", "source_not_found"),
        (403, "Expires=99999999999", "source_denied"),
        (403, "Expires=1", "link_expired"),
        (403, "X-Amz-Date=20200101T000000Z&X-Amz-Expires=60", "link_expired"),
    ],
)
def test_a_final_answer_is_a_bad_clip(media_server, status, query, code):
    media_server.answers = [status]
    assert refusal(f"{media_server.url}?{query}") == code


@pytest.mark.parametrize("answer", [429, 503, "reset", "short", "stall"])
def test_a_passing_fault_is_tried_again_and_shows_no_secret(media_server, answer, monkeypatch):
    monkeypatch.setattr(connections, "READ_SECONDS", 1)
    media_server.answers = [answer]
    with pytest.raises(TryAgain) as caught:
        digest(f"{media_server.url}?signature=secret")
    assert "secret" not in str(caught.value)


def test_https_checks_the_certificate_and_its_name(make_media_server, monkeypatch):
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(serving)
    port = make_media_server(serving).server_port
    with pytest.raises(TryAgain, match="certificate"):
        digest(f"https://localhost:{port}/cat.mp4")
    authority.configure_trust(trusting := ssl.create_default_context())
    monkeypatch.setattr(connections, "_tls", lambda: trusting)
    assert digest(f"https://localhost:{port}/cat.mp4") == digest(CAT)
    with pytest.raises(TryAgain, match="certificate"):
        digest(f"https://127.0.0.1:{port}/cat.mp4")

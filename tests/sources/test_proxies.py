"""Downloads through a proxy, with the trust rules intact."""

import select
import socket
import ssl
from urllib.parse import urlsplit

import pytest
import trustme

from harness.object_server import Handler, ObjectServer
from reelcap.errors import BadClip, DeploymentFault, TryAgain
from reelcap.sources import connections, trust
from reelcap.sources.opener import SourceOpener
from reelcap.sources.trust import Trust
from tests.conftest import CAT
from tests.sources.conftest import read

CLIP = CAT.read_bytes()


class ProxyHandler(Handler):
    do_CONNECT = Handler.do_GET


def relay(request):
    """Leads every name to loopback, so that a test reaches only its own servers."""
    is_tunnel = request.command == "CONNECT"
    url = urlsplit(f"//{request.path}" if is_tunnel else request.path)
    with socket.create_connection(("127.0.0.1", url.port)) as server:
        if is_tunnel:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            server.sendall(f"GET {url.path} HTTP/1.0\r\n\r\n".encode())
        peers = {server: request.connection, request.connection: server}
        while data := (ready := select.select(peers, [], [])[0][0]).recv(2**16):
            peers[ready].sendall(data)
    return True


@pytest.fixture
def proxy(monkeypatch):
    with ObjectServer() as proxy:
        proxy.RequestHandlerClass, proxy.intercept = ProxyHandler, relay
        monkeypatch.setenv("no_proxy", "")
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:secret@{proxy.host}")
        yield proxy


@pytest.fixture(params=["http", "https"])
def site(request, make_media_server, monkeypatch):
    """Serves as videos.test, a name that only the proxy can look up."""
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("videos.test").configure_cert(serving)
    authority.configure_trust(trusting := ssl.create_default_context())
    monkeypatch.setattr(connections, "_tls", lambda: trusting)
    server = make_media_server(serving if request.param == "https" else None)
    server.url = f"{request.param}://videos.test:{server.server_port}/cat.mp4"
    monkeypatch.setattr(connections, "_resolve", lambda *_: ["127.0.0.1"])
    return server


@pytest.mark.parametrize("rules", [None, Trust([], ["videos.test"])])
def test_a_trusted_name_is_left_to_the_proxy(proxy, site, rules, monkeypatch):
    monkeypatch.delattr(connections, "_resolve")
    assert read(SourceOpener(rules), site.url) == CLIP
    (request,) = proxy.requests
    assert "videos.test" in request.path
    assert request.headers["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"
    assert "Proxy-Authorization" not in site.requests[0][1]


def test_the_proxy_gets_the_address_that_was_checked(proxy, site, monkeypatch):
    monkeypatch.setattr(trust, "is_public", lambda address: address == "127.0.0.1")
    assert read(SourceOpener(Trust([], [])), site.url) == CLIP
    (request,) = proxy.requests
    assert (request.method, request.path) == ("CONNECT", site.host)
    assert site.requests[0][1]["Host"].startswith("videos.test:")


def test_a_private_target_stays_forbidden_even_after_a_redirect(proxy, site, origin):
    with pytest.raises(BadClip, match="REELCAP_ALLOWED_HOSTS"):
        read(SourceOpener(Trust([], [proxy.host])), site.url)
    assert not proxy.requests
    site.answers = [origin.put("a.mp4", CLIP)]
    with pytest.raises(BadClip, match="REELCAP_ALLOWED_HOSTS"):
        read(SourceOpener(Trust([], ["videos.test"])), site.url)
    assert (len(proxy.requests), origin.requests) == (1, [])


def test_no_proxy_exempts_domains_and_networks(proxy, media_server, monkeypatch):
    monkeypatch.setattr(connections, "_resolve", lambda *_: ["127.0.0.1"])
    port = media_server.server_port
    exempt = ["*", "x, .test", f"videos.test:{port}", "*.test"]
    cases = [("videos.test", entry, False) for entry in exempt]
    cases += [("videos.test", entry, True) for entry in ["eos.test", "videos.test:1", ","]]
    cases += [("127.0.0.1", "127.0.0.0/8", False), ("127.0.0.1", "10.0.0.0/8", True)]
    for host, entry, is_proxied in cases:
        monkeypatch.setenv("no_proxy", entry)
        proxy.requests.clear()
        assert read(SourceOpener(), f"http://{host}:{port}/cat.mp4") == CLIP
        assert bool(proxy.requests) == is_proxied, entry


@pytest.mark.parametrize(
    ("status", "kind"), [(407, DeploymentFault), (502, TryAgain), (403, BadClip)]
)
def test_a_proxys_refusal_has_its_reaction_and_no_secret(proxy, site, status, kind):
    proxy.intercept = lambda request: request.answer(status)
    with pytest.raises(kind) as caught:
        read(SourceOpener(Trust([], ["videos.test"])), f"{site.url}?sig=secret")
    assert "secret" not in str(caught.value)


def test_a_proxy_of_another_kind_is_named_as_the_fault(origin, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", f"socks5://me:secret@{origin.host}")
    with pytest.raises(DeploymentFault, match=r"^http_proxy must be of the form http://host:port$"):
        read(SourceOpener(Trust([], [origin.host])), origin.url("a.mp4"))


def test_a_name_that_ends_in_a_dot_does_not_get_round_the_proxy(proxy):
    proxy.intercept = lambda request: request.answer(403)
    with pytest.raises(BadClip):
        read(SourceOpener(), "http://localhost./a.mp4")
    assert len(proxy.requests) == 1

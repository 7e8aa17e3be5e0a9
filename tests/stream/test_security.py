"""TLS and logins, against real servers."""

import base64
import json
import logging
import time

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from kafka.errors import RequestTimedOutError, SaslAuthenticationFailedError

from harness import services
from harness.deployment import Deployment
from reelcap.cache.redis_store import RedisStore
from reelcap.errors import ServiceDown
from reelcap.stream.workarounds import last_refusal
from tests.conftest import CAT, needing_services

PLAIN_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule"
USERS = 'user_w="right" user_guest="g"'
TOKEN_LOGIN = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    leaf = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(  # the only form that Kafka reads
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "leaf.pem").write_bytes(pkcs8 + leaf.cert_chain_pems[0].bytes())
    return folder


@pytest.fixture(scope="module")
def secure(pems, tmp_path_factory):
    """A broker with a listener for client certificates and one for logins, both on TLS."""
    ports = dict(zip(["SSL", "SASL_SSL"], services.free_ports(2), strict=True))
    logins = "listener.name.sasl_ssl"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pems / "leaf.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pems / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
        "SSL:SSL,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        f"{logins}.plain.sasl.jaas.config": f"{PLAIN_LOGIN} required {USERS};",
        f"{logins}.oauthbearer.sasl.jaas.config": f"{TOKEN_LOGIN} required "
        'unsecuredLoginStringClaim_sub="broker";',
        "connections.max.reauth.ms": 60_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:w",
        "ssl.principal.mapping.rules": "RULE:^.*$/w/",
    }
    folder = tmp_path_factory.mktemp("secure")
    with needing_services(), services.kafka(folder, ports, properties) as kafka:
        kafka.listeners = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        yield kafka


@pytest.fixture
def deployment(secure, pems, tmp_path):
    environment = {"REELCAP_KAFKA_BOOTSTRAP": secure.address}
    with Deployment(tmp_path, environment, 1) as deployment:
        yield deployment


@pytest.fixture
def login(secure, pems):
    def login(mechanism="PLAIN", **credentials):
        return {
            "kafka_bootstrap": secure.listeners["SASL_SSL"],
            "kafka_ca_file": pems / "ca.pem",
            "kafka_sasl_mechanism": mechanism,
            **{f"kafka_{name}": value for name, value in credentials.items()},
        }

    return login


def test_a_password_or_a_client_certificate_gets_in(deployment, secure, pems, login):
    certified = {"kafka_ca_file": pems / "ca.pem", "kafka_cert_file": pems / "leaf.pem"}
    deployment.start_rigged("scripted", **login(username="w", password="right"))
    done = deployment.run("submit", CAT, kafka_bootstrap=secure.listeners["SSL"], **certified)
    assert done.returncode == 0, done.stderr
    deployment.wait_for(1)


def test_a_wrong_password_is_named_but_not_shown(deployment, login):
    done = deployment.run("submit", CAT, **login(username="w", password="mistaken"))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "authentication" in done.stderr.lower()
    assert "mistaken" not in done.stderr


def test_a_topic_that_may_not_be_made_is_named(deployment, login):
    done = deployment.run(
        "submit", CAT, input_topic="wanted", **login(username="guest", password="g")
    )
    assert done.returncode == 1
    assert "create wanted" in done.stderr


@pytest.mark.timeout(180)
def test_a_rotated_token_is_picked_up(deployment, login, tmp_path):
    def rotate(seconds):
        parts = [
            {"alg": "none"},
            {"sub": "w", "iat": time.time() - 1, "exp": time.time() + seconds},
        ]
        encoded = [
            base64.urlsafe_b64encode(json.dumps(part).encode()).strip(b"=") for part in parts
        ]
        (tmp_path / "next").write_bytes(b".".join([*encoded, b"\n"]))
        (tmp_path / "next").rename(tmp_path / "token")
        return time.time() + seconds

    expiry = rotate(6)
    deployment.start_rigged("scripted", **login("OAUTHBEARER", token_file=tmp_path / "token"))
    deployment.send({"clip_id": "a", "uri": "scripted"})
    while not deployment.read(500):  # however long the worker takes to start
        expiry = rotate(6)
    rotate(600)
    time.sleep(max(0, expiry + 1 - time.time()))
    deployment.send({"clip_id": "b", "uri": "scripted"})
    deployment.wait_for(2)
    assert len(deployment.captions()) == 2


def test_redis_over_tls_with_a_password(pems, tmp_path, caplog):
    (port,) = services.free_ports(1)
    options = ["--tls-port", port, "--tls-auth-clients", "no", "--requirepass", "right"]
    options += ["--tls-cert-file", pems / "leaf.pem", "--tls-key-file", pems / "leaf.pem"]
    with needing_services(), services.redis(tmp_path, *options):
        url = f"rediss://:right@127.0.0.1:{port}?ssl_ca_certs={pems}/ca.pem"
        RedisStore(url, 60).write("key", b"value")
        assert RedisStore(url, 60).read("key") == b"value"
        for wrong in (url.replace("right", "mistaken"), url.partition("?")[0]):
            with pytest.raises(ServiceDown):
                RedisStore(wrong, 60).read("key")
    assert "mistaken" not in caplog.text


def test_a_last_try_that_runs_out_of_time_hides_no_refusal(monkeypatch):
    monkeypatch.setattr(last_refusal, "cause", "")
    monkeypatch.setattr(last_refusal, "_keep_until", 0.0)
    for error in (SaslAuthenticationFailedError("refused"), RequestTimedOutError("after 95 ms")):
        logging.getLogger("kafka.net.connection").error("Connection lost: %s", error)
    assert "SaslAuthenticationFailedError" in last_refusal.cause

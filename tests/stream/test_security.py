"""TLS and logins, against real servers."""

import base64
import json
import logging
import time
from concurrent.futures import Future
from contextlib import closing
from unittest.mock import patch

import pytest
import trustme
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from kafka.errors import RequestTimedOutError, SaslAuthenticationFailedError

from harness import services
from harness.deployment import Deployment, until
from reelcap.cache.redis_store import RedisStore
from reelcap.errors import ServiceDown
from reelcap.settings.services import KafkaSettings
from reelcap.stream import clients
from reelcap.stream.logins import MskIam
from reelcap.stream.workarounds import last_refusal
from tests.conftest import CAT, needing_services
from tests.stream.sasl_gateway import SaslGateway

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
    credentials = {"token_file": tmp_path / "token", "oauth_extensions": "logicalCluster=lkc-1"}
    deployment.start_rigged("scripted", **login("OAUTHBEARER", **credentials))
    deployment.send({"clip_id": "a", "uri": "scripted"})
    while not deployment.read(500):  # however long the worker takes to start
        expiry = rotate(6)
    rotate(600)
    time.sleep(max(0, expiry + 1 - time.time()))
    deployment.send({"clip_id": "b", "uri": "scripted"})
    deployment.wait_for(2)
    assert len(deployment.captions()) == 2


@pytest.fixture
def behind_gateway(request, secure, pems):
    def settings(mechanism, accepts, **more):
        gateway = SaslGateway(secure.port, pems / "leaf.pem", accepts)
        request.addfinalizer(gateway.close)
        more |= {"kafka_ca_file": pems / "ca.pem", "kafka_sasl_mechanism": mechanism}
        return KafkaSettings(kafka_bootstrap=f"127.0.0.1:{gateway.port}", **more)

    return settings


def test_oauth_extensions_go_with_the_token(behind_gateway, tmp_path):
    (token := tmp_path / "token").write_text("abc\n")
    logins, pairs = [], "logicalCluster=lkc-1,identityPoolId=pool-2"
    options = {"kafka_token_file": token, "kafka_oauth_extensions": pairs}
    settings = behind_gateway("OAUTHBEARER", lambda login: logins.append(login) or b"", **options)
    with clients.admin(settings) as admin:
        admin.list_topics()
    assert logins[0].split(b"\x01")[1:-2] == [b"auth=Bearer abc", *pairs.encode().split(b",")]


def signature_by_botocore(login, secret, region):
    """Signs the request that an MSK login stands for, without kafka-python's code."""
    names = ["Algorithm", "Credential", "Date", "Expires", "Security-Token", "SignedHeaders"]
    query = {f"X-Amz-{name}": login[f"x-amz-{name.lower()}"] for name in names}
    query["Action"] = "kafka-cluster:Connect"
    request = AWSRequest("GET", f"https://{login['host']}/", params=query)
    request.context["timestamp"] = login["x-amz-date"]
    signer = SigV4QueryAuth(Credentials("unused", secret), "kafka-cluster", region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return signer.signature(text, request)


def test_an_iam_login_is_signed_rightly_and_renewed_with_rotated_keys(
    behind_gateway, deployment, tmp_path, monkeypatch
):
    def rotate(key):
        lines = [f"aws_access_key_id={key}", f"aws_secret_access_key={key}-secret"]
        (tmp_path / "next").write_text("\n".join(["[default]", *lines, "aws_session_token=a/b+"]))
        (tmp_path / "next").rename(tmp_path / "credentials")

    def accepts(payload):
        login = json.loads(payload)
        key = login["x-amz-credential"].partition("/")[0]
        if login["x-amz-signature"] == signature_by_botocore(login, f"{key}-secret", "eu-west-1"):
            keys.append(key)
            return b'{"version": "2020_10_22"}'
        return None

    keys, topic = [], deployment.kafka.input_topic
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    rotate("first")
    with closing(clients.producer(behind_gateway("AWS_MSK_IAM", accepts))) as producer:
        producer.send(topic, b"before").get(60)
        rotate("second")
        until(lambda: "second" in keys)
        assert producer.send(topic, b"after").get(60).offset == 1
    assert keys[0] == "first"


def test_an_iam_login_finds_its_region_or_says_what_it_lacks(monkeypatch):
    def login(host):
        return json.loads(MskIam(host=host, security_protocol="SASL_SSL").auth_bytes())

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    broker = "b-1.demo.abc123.c2.kafka.ap-south-1.amazonaws.com"  # It is only signed, not reached.
    for host, lack in [("127.0.0.1", "set AWS_REGION"), (broker, "no AWS credentials")]:
        with pytest.raises(SaslAuthenticationFailedError, match=lack):
            login(host)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert "/ap-south-1/kafka-cluster/" in login(broker)["x-amz-credential"]


def test_only_an_os_error_from_inside_the_client_is_blamed_on_kafka(tmp_path):
    (job := Future()).set_exception(OSError(5, "Input/output error"))
    with pytest.raises(OSError, match="Input/output"), clients.kafka_errors(KafkaSettings()):
        job.result()
    (port,) = services.free_ports(1)
    settings = KafkaSettings(kafka_bootstrap=f"127.0.0.1:{port}")
    with (
        patch("socket.socketpair", side_effect=OSError(24, "Too many open files")),
        pytest.raises(ServiceDown, match=r"Kafka at .* Too many open files"),
        clients.kafka_errors(settings),
    ):
        clients.consumer(settings)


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

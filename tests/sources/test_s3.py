"""s3: URIs against a real S3-compatible server."""

import threading
import time
from contextlib import suppress

import boto3
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from harness import services
from harness.deployment import until
from reelcap.errors import DeploymentFault, TryAgain
from reelcap.sources.opener import SourceOpener
from reelcap.sources.trust import Trust
from tests.conftest import CAT, needing_services
from tests.sources.conftest import read
from tests.sources.test_sources import digest, refusal

KEY = "folder/a b%20#1?.mp4"
TRUST, STOP = Trust([], ["clips"]), threading.Event()


def identity(name, *actions):
    credentials = [{"accessKey": name, "secretKey": f"{name}-secret"}]
    return {"name": name, "credentials": credentials, "actions": actions}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    users = [
        identity("owner", "Admin", "Read", "Write", "List"),
        identity("reader", "Read:clips"),
    ]
    with needing_services():
        service = services.s3(tmp_path_factory.mktemp("s3"), users)
    try:
        service.start().wait()
        service.client = client = boto3.client(
            "s3",
            endpoint_url=f"http://{service.address}",
            aws_access_key_id="owner",
            aws_secret_access_key="owner-secret",
            config=boto3.session.Config(signature_version="s3v4"),
        )

        def is_filled():
            with suppress(BotoCoreError, ClientError):
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket="clips")
                return client.put_object(Bucket="clips", Key=KEY, Body=CAT.read_bytes())

        until(is_filled)
        yield service
    finally:
        service.stop(kill=True)


@pytest.fixture(autouse=True)
def credentials(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.address}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "reader-secret")


def test_an_object_is_read_only_from_an_allowed_bucket():
    assert digest(f"s3://clips/{KEY}", trust=TRUST) == digest(CAT)
    assert refusal(f"s3://clips/{KEY}", trust=Trust([], ["other"])) == "source_forbidden"


def test_an_object_says_when_it_last_changed(server):
    stored = server.client.head_object(Bucket="clips", Key=KEY)["LastModified"]
    assert SourceOpener().modified_at(f"s3://clips/{KEY}") == stored.timestamp()


def test_what_cannot_be_read_has_its_code():
    assert refusal("s3://clips/absent.mp4", trust=TRUST) == "source_not_found"
    assert refusal("s3://clips/", trust=TRUST) == "unsupported_source"
    assert refusal(f"s3://clips/{KEY}", max_bytes=1000) == "limit_exceeded"


@pytest.mark.parametrize("secret", ["wrong", ""])
def test_bad_credentials_pause_a_worker_until_they_are_mended(monkeypatch, secret):
    sources = SourceOpener(TRUST)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    with (
        pytest.raises(DeploymentFault, match="credentials"),
        sources.open(f"s3://clips/{KEY}", STOP),
    ):
        pass
    assert refusal(f"s3://clips/{KEY}") == "source_denied"  # a command goes on to its next input
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "reader-secret")
    with sources.open(f"s3://clips/{KEY}", STOP) as media:
        assert media.digest == digest(CAT)


@pytest.mark.parametrize("answer", [503, "reset", "short"])
def test_a_passing_fault_is_tried_again(monkeypatch, media_server, answer):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{media_server.host}")
    media_server.answers = [answer]
    with pytest.raises(TryAgain):
        digest(f"s3://clips/{KEY}")


def test_a_signed_link_works_until_it_expires(server):
    link = server.client.generate_presigned_url("get_object", {"Bucket": "clips", "Key": KEY}, 3)
    assert digest(link) == digest(CAT)
    time.sleep(4)
    assert refusal(link) == "link_expired"


def test_a_version_is_read_by_its_id(server):
    client, sources = server.client, SourceOpener(TRUST)
    client.put_bucket_versioning(Bucket="clips", VersioningConfiguration={"Status": "Enabled"})
    ids = {
        body: client.put_object(Bucket="clips", Key=f"v/{KEY}", Body=body)["VersionId"]
        for body in (b"old", b"new")
    }
    for is_window in (False, True):
        for body, version_id in ids.items():
            assert read(sources, f"s3://clips/v/{KEY}?versionId={version_id}", is_window) == body
        assert read(sources, f"s3://clips/v/{KEY}", is_window) == b"new"
    client.delete_object(Bucket="clips", Key=f"v/{KEY}", VersionId=ids[b"old"])
    assert refusal(f"s3://clips/v/{KEY}?versionId={ids[b'old']}") == "source_not_found"


def test_windows_of_an_object_share_a_copy_until_it_changes(server, copies):
    sources, address = SourceOpener(TRUST), {"Bucket": "clips", "Key": "windows.mp4"}
    for body, sizes in [(b"first", [5]), (b"other", [5, 5])]:
        server.client.put_object(**address, Body=body)
        assert [read(sources, "s3://clips/windows.mp4", True) for _ in range(3)] == [body] * 3
        assert copies() == sizes
    links = [server.client.generate_presigned_url("get_object", address, s) for s in (600, 601)]
    sources = SourceOpener()
    assert [read(sources, link, is_window=True) for link in links] == [b"other"] * 2
    assert len(copies()) == 3


def test_a_failing_bucket_is_backed_off(monkeypatch, origin):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{origin.host}")
    origin.intercept = lambda request: request.answer(
        503, {"Retry-After": 100, "Content-Length": 0}
    )
    sources = SourceOpener(TRUST, retry_seconds=600)
    for number in range(20):
        with pytest.raises(TryAgain) as caught:
            read(sources, f"s3://clips/{number}.mp4")
        assert caught.value.after_seconds > 30
    assert len(origin.requests) == 3

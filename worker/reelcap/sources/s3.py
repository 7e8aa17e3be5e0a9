"""An object in S3, read with boto3's own credentials and endpoint settings."""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import boto3
from botocore import exceptions
from botocore.config import Config

from reelcap.errors import BadClip, ErrorCode, TryAgain
from reelcap.sources.connections import CONNECT_SECONDS, READ_SECONDS
from reelcap.sources.remote import (
    BLOCK_BYTES,
    AccessFault,
    Reply,
    Version,
    hashed,
    passing_fault,
    range_header,
)
from reelcap.sources.uris import without_hidden_host

_CONFIG = Config(
    connect_timeout=CONNECT_SECONDS, read_timeout=READ_SECONDS, retries={"total_max_attempts": 1}
)
_NOT_FOUND = {"NoSuchKey", "NoSuchBucket", "KeyTooLongError", "NoSuchVersion", "MethodNotAllowed"}
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)


class S3Object:
    def __init__(self, s3: "S3", uri: str) -> None:
        """A key may hold any character, so only a final `?versionId=` is not part of it."""
        bucket, _, key = uri[len("s3://") :].partition("/")
        self._s3, self.address = s3, {"Bucket": bucket, "Key": key}
        if match := re.fullmatch(r"(.+)\?versionId=([^&?]+)", key, re.DOTALL):
            self.address |= {"Key": match[1], "VersionId": unquote(match[2])}
        self.host = f"s3://{without_hidden_host(bucket, uri)}"
        self.name = hashed(s3.endpoint, self.address)

    @contextmanager
    def get(self, span: range | None = None, of: Version | None = None) -> Iterator[Reply]:
        """S3 has no `If-Range`, so the caller's own check of the version must do."""
        with self._s3.get_object(self.address, span) as reply:
            said = reply["ResponseMetadata"]
            yield Reply.of(
                self, said["HTTPStatusCode"], said["HTTPHeaders"], _blocks(reply["Body"])
            )

    def revalidate(self, known: Version) -> AbstractContextManager[Reply]:
        return self.get(range(1))


class S3:
    def __init__(self) -> None:
        self._client: Any = None
        self._readable: dict[str, dict[str, str]] = {}  # for each bucket, the object read last
        self._lock = threading.Lock()

    def object(self, uri: str) -> S3Object:
        return S3Object(self, uri)

    @property
    def endpoint(self) -> str:
        return str(self._connect().meta.endpoint_url)

    @contextmanager
    def get_object(self, address: dict[str, str], span: range | None) -> Iterator[dict[str, Any]]:
        client = self._connect()
        try:
            with _passing_faults():
                reply = _get_object(client, address, span)
        except exceptions.ClientError as error:
            raise self._explain(error.response, client, address["Bucket"]) from None
        except exceptions.ParamValidationError:
            raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, "not a valid s3://bucket/key") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise self._fault(str(error)) from None
        self._readable[address["Bucket"]] = address
        with closing(reply["Body"]):
            yield reply

    def _connect(self) -> Any:
        try:
            with self._lock, _passing_faults():
                client = self._client = self._client or boto3.Session().client("s3", config=_CONFIG)
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise self._fault(str(error)) from None
        return client

    def _explain(self, response: dict[str, Any], client: Any, bucket: str) -> Exception:
        code, status = response["Error"].get("Code"), response["ResponseMetadata"]["HTTPStatusCode"]
        answer = f"S3 answered {code} for the bucket {bucket}"
        if status in (408, 429) or status >= 500 or code == "RequestTimeout":
            return passing_fault(answer, status, response["ResponseMetadata"]["HTTPHeaders"])
        if code in _NOT_FOUND:
            return BadClip(ErrorCode.SOURCE_NOT_FOUND, answer)
        if self._can_read(client, bucket):
            return BadClip(ErrorCode.SOURCE_DENIED, answer)
        return self._fault(f"{answer}; check the credentials, which also need s3:ListBucket")

    def _can_read(self, client: Any, bucket: str) -> bool:
        """Before blaming the clip, see that our credentials are good for anything else there."""
        with suppress(exceptions.ClientError, exceptions.BotoCoreError):
            return bool(client.head_bucket(Bucket=bucket))
        with suppress(exceptions.ClientError, exceptions.BotoCoreError, KeyError):
            return bool(client.head_object(**self._readable[bucket]))
        return False

    def _fault(self, problem: str) -> AccessFault:
        self._client = None  # the next try looks for credentials afresh
        return AccessFault(f"cannot use S3: {problem}")


def _get_object(client: Any, address: dict[str, str], span: range | None) -> Any:
    if span:
        try:
            return client.get_object(**address, Range=range_header(span))
        except exceptions.ClientError as error:  # An empty object has no first byte.
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                raise
    return client.get_object(**address)


def _blocks(body: Any) -> Iterator[bytes]:
    with _passing_faults():
        yield from body.iter_chunks(BLOCK_BYTES)


@contextmanager
def _passing_faults() -> Iterator[None]:
    try:
        yield
    except _PASSING as error:
        raise TryAgain(f"the connection to S3 failed: {type(error).__name__}") from None

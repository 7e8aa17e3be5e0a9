"""Fetching a clip from S3, with boto3's own credentials and endpoint settings."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from reelcap.errors import BadClip, DeploymentFault, ErrorCode, TryAgain
from reelcap.sources.http import BLOCK_BYTES, DownloadTarget

_CONFIG = Config(connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 1})
_NOT_FOUND = {"NoSuchKey", "NoSuchBucket", "KeyTooLongError"}
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)


class S3:
    def __init__(self) -> None:
        self._client: Any = None
        self._readable: dict[str, str] = {}  # for each bucket, the key that was read last
        self._lock = threading.Lock()

    def read(self, bucket: str, key: str, into: DownloadTarget) -> None:
        with self._object(bucket, key) as reply:
            into.fill(reply["Body"].iter_chunks(BLOCK_BYTES), reply["ContentLength"])

    def modified_at(self, bucket: str, key: str) -> float | None:
        with self._object(bucket, key) as reply:
            return reply["LastModified"].timestamp() if "LastModified" in reply else None

    @contextmanager
    def _object(self, bucket: str, key: str) -> Iterator[dict[str, Any]]:
        try:
            with self._lock:
                client = self._client = self._client or boto3.Session().client("s3", config=_CONFIG)
            reply = client.get_object(Bucket=bucket, Key=key)
            with closing(reply["Body"]):
                yield reply
            self._readable[bucket] = key
        except exceptions.ClientError as error:
            raise self._explain(error.response, client, bucket) from None
        except exceptions.ParamValidationError:
            raise BadClip(ErrorCode.UNSUPPORTED_SOURCE, "not a valid s3://bucket/key") from None
        except _PASSING as error:
            raise TryAgain(f"the connection to S3 failed: {type(error).__name__}") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise self._fault(str(error)) from None

    def _explain(self, response: dict[str, Any], client: Any, bucket: str) -> Exception:
        code, status = response["Error"].get("Code"), response["ResponseMetadata"]["HTTPStatusCode"]
        answer = f"S3 answered {code} for the bucket {bucket}"
        if status in (408, 429) or status >= 500 or code == "RequestTimeout":
            return TryAgain(answer)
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
            return bool(client.head_object(Bucket=bucket, Key=self._readable[bucket]))
        return False

    def _fault(self, problem: str) -> DeploymentFault:
        self._client = None  # the next try looks for credentials afresh
        return DeploymentFault(f"cannot use S3: {problem}")

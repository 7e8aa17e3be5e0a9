"""Where spooled clips are kept for the workers: a folder, or a prefix in an S3 bucket."""

import hashlib
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import platformdirs

from reelcap.errors import ServiceDown, UsageError
from reelcap.sources.live.clips import LiveClip
from reelcap.sources.uris import scheme_of, without_secrets
from reelcap.util.atomic_files import check_writable


class SpoolStore(Protocol):
    """`put` and `delete` raise `ServiceDown`, and may be repeated."""

    state: Path  # This local folder has the clips that are not stored yet, and the ledger.
    backlog_bytes: float

    def uri(self, clip: LiveClip) -> str: ...

    def put(self, clip: LiveClip, file: Path) -> None: ...

    def delete(self, clip: LiveClip) -> None: ...


def open_store(place: str, backlog_bytes: int) -> SpoolStore:
    scheme = scheme_of(place)
    if place and not scheme:
        return FolderStore(Path(place))
    bucket, _, prefix = place[len("s3://") :].partition("/")
    if scheme != "s3" or not bucket or without_secrets(place) != place:
        raise UsageError("--spool takes a folder or s3://bucket/prefix, with no login")
    return S3Store(bucket, prefix.strip("/"), backlog_bytes)


def _key(clip: LiveClip) -> str:
    return f"{clip.source}/{clip.start_time:%Y-%m-%d}/{clip.file_name}"


class FolderStore:
    backlog_bytes = math.inf  # The waiting clips are on the same disk, so none is worth dropping.

    def __init__(self, folder: Path) -> None:
        check_writable(folder)
        self._folder = Path(os.path.abspath(folder))
        self.state = self._folder / ".reelcap"

    def uri(self, clip: LiveClip) -> str:
        return str(self._folder / _key(clip))

    def put(self, clip: LiveClip, file: Path) -> None:
        target = self._folder / _key(clip)
        with self._errors():
            target.parent.mkdir(parents=True, exist_ok=True)
            # A worker may be reading the copy that a killed run made.
            if not (target.exists() and target.stat().st_size == file.stat().st_size):
                shutil.copyfile(file, target)

    def delete(self, clip: LiveClip) -> None:
        target = self._folder / _key(clip)
        with self._errors():
            target.unlink(missing_ok=True)
        with suppress(OSError):  # The day's folder goes only when it is empty.
            target.parent.rmdir()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ServiceDown(f"cannot write to {self._folder}: {error.strerror}") from None


class S3Store:
    """Uses boto3's own credentials and endpoint settings."""

    def __init__(self, bucket: str, prefix: str, backlog_bytes: float) -> None:
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""
        self.backlog_bytes = backlog_bytes
        digest = hashlib.sha256(f"{bucket}/{prefix}".encode()).hexdigest()[:16]
        self.state = platformdirs.user_state_path("reelcap") / f"spool-{digest}"
        self._client = None

    def uri(self, clip: LiveClip) -> str:
        return f"s3://{self._bucket}/{self._prefix}{_key(clip)}"

    def put(self, clip: LiveClip, file: Path) -> None:
        with file.open("rb") as body:
            self._call("put_object", clip, Body=body, ContentType="video/x-matroska")

    def delete(self, clip: LiveClip) -> None:
        self._call("delete_object", clip)

    def _call(self, operation: str, clip: LiveClip, **arguments: object) -> None:
        import boto3  # It is slow to import.
        from botocore import config, exceptions

        limits = config.Config(
            connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 1}
        )
        try:
            client = self._client = self._client or boto3.Session().client("s3", config=limits)
            getattr(client, operation)(
                Bucket=self._bucket, Key=self._prefix + _key(clip), **arguments
            )
        except (exceptions.ClientError, exceptions.BotoCoreError, ValueError) as error:
            self._client = None  # The next try looks for credentials afresh.
            answer = getattr(error, "response", None) or {}
            cause = answer.get("Error", {}).get("Code") or type(error).__name__
            raise ServiceDown(f"{operation} failed in the bucket {self._bucket}: {cause}") from None

"""Kafka logins whose credentials expire. Each reads them afresh whenever the broker asks."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from kafka.errors import SaslAuthenticationFailedError
from kafka.net.sasl import register_sasl_mechanism
from kafka.net.sasl.msk import AwsMskIamClient, SaslMechanismAwsMskIam
from kafka.net.sasl.oauth import AbstractTokenProvider

MSK_IAM = "AWS_MSK_IAM"

_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?$")


class TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, path: Path, extensions: Mapping[str, str]) -> None:
        self._path, self._extensions = path, extensions

    def token(self) -> str:
        return self._path.read_text(encoding="utf-8-sig").strip()

    def extensions(self) -> Mapping[str, str]:
        return self._extensions


class MskIam(SaslMechanismAwsMskIam):  # type: ignore[misc]
    """Adds to the client's own: the region comes from the broker's name, and a lack is named."""

    def auth_bytes(self) -> bytes:
        from botocore.session import Session  # Other logins need not wait for it to load.

        session = Session()
        in_host = _MSK_HOST.search(self.host)
        configured = os.environ.get("AWS_REGION") or session.get_config_variable("region")
        if not (region := in_host[1] if in_host else configured):
            raise SaslAuthenticationFailedError(f"{MSK_IAM} needs a region; set AWS_REGION")
        if not (credentials := session.get_credentials()):
            raise SaslAuthenticationFailedError(f"{MSK_IAM} found no AWS credentials")
        keys = credentials.get_frozen_credentials()
        signer = AwsMskIamClient(self.host, keys.access_key, keys.secret_key, region, keys.token)
        return bytes(signer.first_message())


register_sasl_mechanism(MSK_IAM, MskIam, overwrite=True)

"""kafka-python's clients, with our settings in place of its unsafe defaults."""

import ssl
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError

from reelcap.errors import DeploymentFault, ServiceDown, UsageError
from reelcap.settings.services import KafkaSettings
from reelcap.stream.logins import MSK_IAM, TokenFile
from reelcap.stream.workarounds import connected, last_refusal

TIMEOUT_MS = 10_000


def consumer(settings: KafkaSettings, **options: Any) -> KafkaConsumer:
    return connected(
        KafkaConsumer,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        allow_auto_create_topics=False,
        metrics_enabled=False,
        fetch_max_wait_ms=200,  # also the longest that a resumed partition waits for a fetch
        fetch_max_bytes=4 * 2**20,
        max_partition_fetch_bytes=128 * 2**10,  # a larger record still arrives, alone
        **_connection(settings),
        **options,
    )


def producer(settings: KafkaSettings, **options: Any) -> KafkaProducer:
    return connected(
        KafkaProducer,
        enable_idempotence=True,
        allow_auto_create_topics=False,
        metrics_enabled=False,
        max_block_ms=TIMEOUT_MS,
        max_request_size=64 * 2**20,  # the topic's own limit decides
        **_connection(settings),
        **options,
    )


@contextmanager
def admin(settings: KafkaSettings) -> Iterator[KafkaAdminClient]:
    """Raises `ServiceDown`."""
    options = {"request_timeout_ms": TIMEOUT_MS, **_connection(settings)}
    with kafka_errors(settings), closing(connected(KafkaAdminClient, **options)) as client:
        yield client


@contextmanager
def kafka_errors(settings: KafkaSettings) -> Iterator[None]:
    """Turns the client's errors into `ServiceDown`, and lets all others through."""
    try:
        yield
    except (KafkaError, OSError) as error:
        if isinstance(error, OSError) and not _was_raised_in_client(error):
            raise
        brokers = ",".join(settings.kafka_bootstrap)
        cause = last_refusal.cause if "Unable to bootstrap" in str(error) else ""
        if "disconnected" in cause:  # a broker may hang up before its reason has been read
            cause += "; the broker hung up, so check the TLS and authentication settings"
        elif "ECONNREFUSED" in cause:
            cause += "; start it, or set REELCAP_KAFKA_BOOTSTRAP"
        raise ServiceDown(f"Kafka at {brokers} failed: {cause or error}", "kafka") from error


def _was_raised_in_client(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").startswith("kafka.") for frame, _ in frames)


def _connection(settings: KafkaSettings) -> dict[str, Any]:
    has_pem = settings.kafka_ca_file or settings.kafka_cert_file
    uses_tls = settings.kafka_tls or has_pem or settings.kafka_sasl_mechanism == MSK_IAM
    protocol = "SSL" if uses_tls else "PLAINTEXT"
    password, token_file = settings.kafka_password, settings.kafka_token_file
    extensions = settings.kafka_oauth_extensions
    return {
        "bootstrap_servers": list(settings.kafka_bootstrap),
        "client_id": "reelcap",
        "bootstrap_timeout_ms": TIMEOUT_MS // 2,
        "reconnect_backoff_max_ms": 2000,
        "security_protocol": f"SASL_{protocol}" if settings.kafka_sasl_mechanism else protocol,
        "ssl_context": _tls(settings) if uses_tls else None,
        "sasl_mechanism": settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": password and password.get_secret_value(),
        "sasl_oauth_token_provider": token_file and TokenFile(token_file, extensions),
    }


def _tls(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file)
    except ssl.SSLError as error:
        raise UsageError(f"kafka_ca_file or kafka_cert_file is not usable PEM: {error}") from None
    except OSError as error:  # A rotation may have taken it away for a moment.
        raise DeploymentFault(f"kafka_ca_file or kafka_cert_file cannot be read: {error}") from None
    return context

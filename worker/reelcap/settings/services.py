"""The settings of the worker, of Triton, and of all that talks to Kafka."""

from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import DirectoryPath, Field, FilePath, PositiveInt, SecretStr
from pydantic_settings import NoDecode

from reelcap.settings import (
    SOURCE_RETRY_HELP,
    TEACHER_QUEUE_HELP,
    ModelSettings,
    PipelineSettings,
    RuntimeSettings,
    SpeechSettings,
    TeacherModelSettings,
)
from reelcap.settings.fields import (
    COMMAS,
    Addresses,
    Duration,
    KafkaName,
    Pairs,
    ServerDevice,
    Settings,
)

SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]


class LogSettings(Settings):
    """A service's log"""

    log_format: Literal["text", "json"] = Field("text", description="text or json")
    log_level: Literal["info", "warning"] = Field(
        "info", description="info has a line for each clip; warning has not"
    )


class ServeSettings(
    LogSettings, TeacherModelSettings, ModelSettings, SpeechSettings, RuntimeSettings
):
    """Triton's models"""

    device: ServerDevice = Field(
        "auto", description="cpu, cuda (every GPU), cuda:N, or auto: cuda if it works, else cpu"
    )
    model_store: DirectoryPath | None = Field(
        None, description="A folder of further bundles, loaded when a worker asks for one"
    )


class KafkaSettings(Settings):
    """Kafka"""

    kafka_bootstrap: Addresses = Field(("localhost:9092",), description="Brokers, as host:port,...")
    input_topic: KafkaName = Field("videos.incoming", description="Clip events")
    output_topic: KafkaName = Field("captions.out", description="Captions")
    dead_topic: KafkaName = Field("captions.dead", description="Dead letters")
    group_id: KafkaName = Field("reelcap", description="The workers' consumer group")
    kafka_tls: bool = Field(False, description="Connect to Kafka over TLS")
    kafka_ca_file: FilePath | None = Field(None, description="CA for Kafka; turns TLS on")
    kafka_cert_file: FilePath | None = Field(
        None, description="Client certificate and its key, in one PEM file; turns TLS on"
    )
    kafka_sasl_mechanism: SaslMechanism | None = Field(
        None, description="PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM"
    )
    kafka_username: str | None = Field(None, description="For PLAIN and SCRAM")
    kafka_password: SecretStr | None = Field(None, description="For PLAIN and SCRAM")
    kafka_token_file: FilePath | None = Field(
        None, description="For OAUTHBEARER; read at each login, so it can rotate"
    )
    kafka_oauth_extensions: Pairs = Field(
        default_factory=dict, description="For OAUTHBEARER, as logicalCluster=lkc-1,name=value"
    )

    @property
    def topics(self) -> list[str]:
        return [self.input_topic, self.output_topic, self.dead_topic]

    @pydantic.model_validator(mode="after")
    def _fit_together(self) -> Self:
        if len(set(self.topics)) < 3:
            raise ValueError("input_topic, output_topic and dead_topic must differ")
        if self.kafka_sasl_mechanism is None:
            if self.kafka_username or self.kafka_password or self.kafka_token_file:
                raise ValueError("Kafka credentials need kafka_sasl_mechanism")
        elif self.kafka_sasl_mechanism == "OAUTHBEARER":
            if not self.kafka_token_file:
                raise ValueError("OAUTHBEARER needs kafka_token_file")
        elif self.kafka_sasl_mechanism != "AWS_MSK_IAM" and not (
            self.kafka_username and self.kafka_password
        ):
            raise ValueError(f"{self.kafka_sasl_mechanism} needs kafka_username and kafka_password")
        if self.kafka_oauth_extensions and self.kafka_sasl_mechanism != "OAUTHBEARER":
            raise ValueError("kafka_oauth_extensions need the mechanism OAUTHBEARER")
        return self


class WorkerSettings(LogSettings, KafkaSettings, PipelineSettings):
    """The worker"""

    triton_url: Addresses = Field(("localhost:8001",), description="gRPC servers, as host:port,...")
    triton_tls: bool = Field(False, description="Connect to Triton over TLS")
    triton_ca_file: FilePath | None = Field(None, description="CA for Triton; turns TLS on")
    triton_timeout_seconds: Duration = Field(120, description="Longest wait for one answer")
    redis_url: SecretStr = Field(
        SecretStr("redis://localhost:6379"),
        description="redis:// or rediss://, for one server or a cluster, or redis+sentinel://",
    )
    cache_seconds: PositiveInt = Field(7 * 86400, description="How long cache entries live")
    media_roots: Annotated[tuple[Path, ...], NoDecode, COMMAS] = Field(
        (), description="The only folders that events may name, comma-separated"
    )
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, COMMAS] = Field(
        (), description="Buckets, and private hosts (host or host:port), that events may name"
    )
    source_retry_seconds: Duration = Field(600, description=SOURCE_RETRY_HELP)
    teacher_queue_seconds: Duration | None = Field(300, description=TEACHER_QUEUE_HELP)
    max_running: PositiveInt | None = Field(
        None, description="Clips at work at once (default: 4 per decoder)"
    )
    ordering: Literal["key", "partition"] = Field(
        "key", description="Which results keep their order; with partition, slow clips delay others"
    )
    partition_window: PositiveInt = Field(
        32, description="Records of one key that may begin before the first of them is committed"
    )
    max_held_bytes: PositiveInt = Field(
        64 * 2**20, description="Memory for records that are read ahead, and for waiting results"
    )
    max_message_bytes: int = Field(
        1_000_000, ge=100_000, description="Largest result; at most the output topics' own limit"
    )
    session_timeout_seconds: Duration = Field(
        30, description="A replica silent for this long loses its partitions"
    )
    drain_seconds: Duration = Field(20, description="Time to finish work after SIGTERM")
    metrics_port: int | None = Field(
        None, ge=1, le=65535, description="Serves /metrics, /healthz and /readyz (default: off)"
    )
    metrics_host: str = Field("127.0.0.1", description="Where metrics_port listens")

"""Every setting. Each is a flag and a REELCAP_* variable; docs/settings.md is generated here."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
import pydantic
from pydantic import DirectoryPath, Field, FilePath, FiniteFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from reelcap.bundles.method import Reranker
from reelcap.errors import UsageError
from reelcap.messages import Label, Score, SegmentSeconds
from reelcap.util.display import explain

PACKAGE = Path(__file__).parent
SHIPPED = PACKAGE / "bundles" / "shipped"
SHIPPED_BUNDLES = {name: SHIPPED / name for name in ("general", "msrvtt")}
SHIPPED_GENRE_BUNDLE = SHIPPED / "genres"


def bundle_folder(model: Any) -> Any:
    """A folder that has a shipped bundle's name is written with a slash, as ./general."""
    return SHIPPED_BUNDLES.get(model, model) if isinstance(model, str) else model


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _split_pairs(value: Any) -> Any:
    """ "a,b=2" and ["a", "b=2"] are {"a": 1, "b": 2}."""
    value = _split_commas(value)
    if isinstance(value, list | tuple):
        parts = [str(item).partition("=") for item in value]
        return {name.strip(): weight if sign else 1 for name, sign, weight in parts}
    return value


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _header_value(key: SecretStr) -> SecretStr:
    """A key that was read from a file often ends with a line break."""
    if not re.fullmatch(r"[!-~]+", text := key.get_secret_value().strip()):
        raise ValueError("a key is printable ASCII, with no spaces")
    return SecretStr(text)


def _matching(pattern: str, advice: str) -> pydantic.AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return pydantic.AfterValidator(check)


_COMMAS = pydantic.BeforeValidator(_split_commas)
Address = Annotated[
    str, _matching(r"(\[[0-9a-fA-F:]+\]|[^\s:/]+):\d{1,5}", "give host:port, with no scheme")
]
Addresses = Annotated[tuple[Address, ...], NoDecode, _COMMAS, Field(min_length=1)]
KafkaName = Annotated[
    str, _matching(r"[a-zA-Z0-9._-]{1,249}", "use up to 249 of a-z, A-Z, 0-9, ., _ and -")
]
BaseUrl = Annotated[
    str,
    _matching(
        r"https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/[\w.~%/:-]*)?",
        "give http://host:port/v1 or the same with https, with no login or query in it",
    ),
]
Key = Annotated[SecretStr, pydantic.AfterValidator(_header_value)]
Duration = Annotated[float, Field(gt=0, le=2_000_000)]  # Kafka counts milliseconds in 32 bits
Device = Annotated[str, _matching(r"cpu|cuda(:\d+)?", "give cpu, cuda or cuda:N")]
ServerDevice = Annotated[str, _matching(r"auto|cpu|cuda(:\d+)?", "give auto, cpu, cuda or cuda:N")]
Weights = Annotated[dict[Reranker, FiniteFloat], NoDecode, pydantic.BeforeValidator(_split_pairs)]
Pairs = Annotated[
    dict[
        Annotated[str, _matching(r"(?!auth$)[a-zA-Z]+", "a name is letters alone, and not auth")],
        Annotated[str, _matching(r"[ -~]+", "a value is printable ASCII")],
    ],
    NoDecode,
    pydantic.BeforeValidator(_split_pairs),
]
SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
_TEACHER_QUEUE_HELP = "Longest wait for a turn with a busy teacher"
_SOURCE_RETRY_HELP = "How long to retry a source that fails for now"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REELCAP_", env_ignore_empty=True, frozen=True)

    @classmethod
    def load(cls, **flags: Any) -> Self:
        try:
            return cls(**flags)
        except pydantic.ValidationError as error:
            raise UsageError(f"wrong setting: {explain(error)}") from None


class RuntimeSettings(Settings):
    """Running the networks"""

    precision: Literal["auto", "f32"] = Field(
        "auto", description="Of the ConvNet; auto is int8 on x86-64 CPUs, f16 on GPUs"
    )
    cache_dir: Path = Field(
        default_factory=lambda: platformdirs.user_cache_path("reelcap"),
        description="Keeps exported networks and training features (default: the user's cache)",
    )


class SpeechSettings(Settings):
    """The speech recogniser"""

    speech_model: str = Field(
        "openai/whisper-base", description="A Whisper model on Hugging Face, or a folder with one"
    )


class DeviceSettings(RuntimeSettings):
    """Running the networks in process"""

    device: Device = Field("cpu", description="cpu, cuda or cuda:N")


class ModelSettings(Settings):
    """The model"""

    model: Annotated[DirectoryPath, pydantic.BeforeValidator(bundle_folder)] = Field(
        default_factory=lambda: SHIPPED_BUNDLES["general"],
        description="general (the default), msrvtt, or a folder made by `reelcap train`",
    )


class GenreSettings(Settings):
    """The genre model"""

    genre_model: Path = Field(
        default_factory=lambda: SHIPPED_GENRE_BUNDLE,
        description="A bundle made by `reelcap genres train` (default: the shipped one)",
    )


class DecoderSettings(Settings):
    """Decoding"""

    decoders: PositiveInt | None = Field(None, description="Decoder processes (default: cores)")
    decoder_device: Device = Field(
        "cpu", description="cuda or cuda:N decodes large H.264 and HEVC with NVDEC"
    )
    decoder_stall_seconds: Duration = Field(
        30, description="A decoder that makes no progress for this long is killed"
    )
    decoder_memory_bytes: PositiveInt = Field(
        4 * 2**30, description="Memory that one decoder may take (Linux)"
    )
    decoding_budget_bytes: PositiveInt = Field(
        2 * 2**30, description="Memory for all decoders, beyond which large videos take turns"
    )
    max_duration_seconds: Duration = Field(
        12 * 3600, description="Longest video, or longest window of one"
    )


class GenerationSettings(Settings):
    """Choosing sentences"""

    rerankers: Weights = Field(
        default_factory=dict,
        description="Rerankers and weights, as consensus=500,tagmatch=10 (default: the bundle's)",
    )
    blocked_words: FilePath = Field(
        default_factory=lambda: SHIPPED / "blocked_words.txt",
        description="Words and phrases never to use, one a line (default: the shipped list)",
    )
    gender_neutral: bool = Field(False, description='Say "person" in place of gendered words')


class TeacherModelSettings(Settings):
    """The teacher's name"""

    teacher_model: Annotated[str, pydantic.BeforeValidator(_path_as_text)] | None = Field(
        None,
        min_length=1,
        description="A vision-language model at teacher_url, on Hugging Face or in a folder "
        "(default: none)",
    )


class TeacherSettings(TeacherModelSettings):
    """Reaching the teacher"""

    teacher_url: BaseUrl | None = Field(
        None, description="An OpenAI-compatible server for it, as http://host:8000/v1"
    )
    teacher_key: Key | None = Field(None, description="That server's key")
    teacher_timeout_seconds: Duration = Field(
        30, description="Longest wait for a server's answer to one question"
    )
    teacher_concurrency: PositiveInt = Field(4, description="Questions at teacher_url at once")

    @pydantic.model_validator(mode="after")
    def _name_the_model(self) -> Self:
        if self.teacher_url and not self.teacher_model:
            raise ValueError("teacher_url needs teacher_model")
        return self


class SecondOpinionSettings(TeacherSettings):
    """Second opinions"""

    teacher_below: Score = Field(0.7, description="Scenes with less confidence go to the teacher")
    teacher_max_per_hour: PositiveInt = Field(
        2000, description="Most questions that one process asks the teacher in any hour"
    )
    teacher_queue_seconds: Duration | None = Field(None, description=_TEACHER_QUEUE_HELP)


class PipelineSettings(
    SecondOpinionSettings, GenerationSettings, DecoderSettings, GenreSettings, ModelSettings
):
    """Captioning"""

    frame_stride: PositiveInt | None = Field(
        None, description="Sample every nth frame (default: 10, or one a second below 10 fps)"
    )
    every_sample: bool = Field(
        False, description="Encode every sample, not only those that add something"
    )
    keyframes_only: bool = Field(
        False, description="Decode key frames alone, and more only where they are far apart"
    )
    max_segment_seconds: SegmentSeconds | None = Field(
        None, description="No segment is longer (default: no limit)"
    )
    labels: Annotated[tuple[Label, ...], NoDecode, _COMMAS] = Field(
        (), max_length=1000, description="Your own tags to score in every clip, comma-separated"
    )
    speech: bool = Field(
        False, description="Recognise speech, for the genres of clips without a transcript"
    )
    max_bytes: PositiveInt = Field(100 * 2**30, description="Largest file or download")
    download_budget_bytes: PositiveInt = Field(
        8 * 2**30,
        description="Disk for all downloads; larger files are fetched beside it, one at a time",
    )
    max_work_seconds: Duration = Field(12 * 3600, description="Longest time spent on a clip")
    source_retry_seconds: Duration = Field(5, description=_SOURCE_RETRY_HELP)


class InferenceSettings(SpeechSettings, DeviceSettings):
    """All the networks, in process."""


class CaptionerSettings(PipelineSettings, InferenceSettings):
    """`reelcap caption`, `reelcap evaluate` and the library."""


class WatchSettings(Settings):
    """`reelcap watch`"""

    clip_seconds: float = Field(
        10, ge=1, le=3600, description="Length of a live clip, which ends at a key frame"
    )
    backlog_bytes: PositiveInt = Field(
        2**30, description="Disk for live clips that wait; beyond it the oldest are dropped"
    )
    spool_keep_seconds: Duration = Field(86400, description="How long spooled clips are kept")
    verify_tls: bool = Field(True, description="Check the certificate of a live source")


class WatcherSettings(CaptionerSettings, WatchSettings):
    """`reelcap.watch`."""

    teacher_queue_seconds: Duration | None = Field(5, description=_TEACHER_QUEUE_HELP)


class PrepareSettings(ModelSettings, InferenceSettings):
    """`reelcap prepare`."""


class GpuCheckSettings(GenerationSettings, ModelSettings, RuntimeSettings):
    """`reelcap check-gpu`."""

    device: Device = Field("cuda", description="cuda, cuda:N, or cpu to try the check itself")


class TrainSettings(TeacherSettings, DecoderSettings, DeviceSettings):
    """`reelcap train`."""


class GenreCommandSettings(GenreSettings, DeviceSettings):
    """`reelcap genres tag` and `reelcap genres evaluate`."""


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
    media_roots: Annotated[tuple[Path, ...], NoDecode, _COMMAS] = Field(
        (), description="The only folders that events may name, comma-separated"
    )
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, _COMMAS] = Field(
        (), description="Buckets, and private hosts (host or host:port), that events may name"
    )
    source_retry_seconds: Duration = Field(600, description=_SOURCE_RETRY_HELP)
    teacher_queue_seconds: Duration | None = Field(300, description=_TEACHER_QUEUE_HELP)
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

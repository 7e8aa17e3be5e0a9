"""The settings of the commands and the library. Each is a flag and a REELCAP_* variable."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
import pydantic
from pydantic import DirectoryPath, Field, FilePath, PositiveInt
from pydantic_settings import NoDecode

from reelcap.messages import Label, Score, SegmentSeconds
from reelcap.settings.fields import (
    COMMAS,
    BaseUrl,
    Device,
    Duration,
    Key,
    Settings,
    Weights,
    path_as_text,
)

PACKAGE = Path(__file__).parent.parent
SHIPPED = PACKAGE / "bundles" / "shipped"
SHIPPED_BUNDLES = {name: SHIPPED / name for name in ("general", "msrvtt")}
SHIPPED_GENRE_BUNDLE = SHIPPED / "genres"


def bundle_folder(model: Any) -> Any:
    """A folder that has a shipped bundle's name is written with a slash, as ./general."""
    return SHIPPED_BUNDLES.get(model, model) if isinstance(model, str) else model


TEACHER_QUEUE_HELP = "Longest wait for a turn with a busy teacher"
SOURCE_RETRY_HELP = "How long to retry a source that fails for now"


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
    """Naming the teacher"""

    teacher_model: Annotated[str, pydantic.BeforeValidator(path_as_text)] | None = Field(
        None,
        min_length=1,
        description="A vision-language model at teacher_url, on Hugging Face or in a folder "
        "(default: none)",
    )
    teacher_url: BaseUrl | None = Field(
        None, description="An OpenAI-compatible server for it, as http://host:8000/v1"
    )

    @pydantic.model_validator(mode="after")
    def _name_the_model(self) -> Self:
        if self.teacher_url and not self.teacher_model:
            raise ValueError("teacher_url needs teacher_model")
        return self


class TeacherSettings(TeacherModelSettings):
    """Asking the teacher's server"""

    teacher_key: Key | None = Field(None, description="The key for teacher_url")
    teacher_timeout_seconds: Duration = Field(
        30, description="Longest wait for a server's answer to one question"
    )
    teacher_concurrency: PositiveInt = Field(4, description="Questions at teacher_url at once")


class SecondOpinionSettings(TeacherSettings):
    """Second opinions"""

    teacher_below: Score = Field(0.5, description="Scenes with less confidence go to the teacher")
    teacher_max_per_hour: PositiveInt = Field(
        2000, description="Most questions that one process asks the teacher in any hour"
    )
    teacher_queue_seconds: Duration | None = Field(None, description=TEACHER_QUEUE_HELP)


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
    labels: Annotated[tuple[Label, ...], NoDecode, COMMAS] = Field(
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
    source_retry_seconds: Duration = Field(5, description=SOURCE_RETRY_HELP)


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

    teacher_queue_seconds: Duration | None = Field(5, description=TEACHER_QUEUE_HELP)


class PrepareSettings(ModelSettings, InferenceSettings):
    """`reelcap prepare`."""


class GpuCheckSettings(GenerationSettings, ModelSettings, RuntimeSettings):
    """`reelcap check-gpu`."""

    device: Device = Field("cuda", description="cuda, cuda:N, or cpu to try the check itself")


class TrainSettings(TeacherSettings, DecoderSettings, DeviceSettings):
    """`reelcap train`."""


class GenreCommandSettings(GenreSettings, DeviceSettings):
    """`reelcap genres tag` and `reelcap genres evaluate`."""

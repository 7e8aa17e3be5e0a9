"""The base of all settings, and the types of their fields."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field, FiniteFloat, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from reelcap.bundles.method import Reranker
from reelcap.errors import UsageError
from reelcap.util.display import explain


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


def path_as_text(value: Any) -> Any:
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


COMMAS = pydantic.BeforeValidator(_split_commas)
Address = Annotated[
    str, _matching(r"(\[[0-9a-fA-F:]+\]|[^\s:/]+):\d{1,5}", "give host:port, with no scheme")
]
Addresses = Annotated[tuple[Address, ...], NoDecode, COMMAS, Field(min_length=1)]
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


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REELCAP_", env_ignore_empty=True, frozen=True)

    @classmethod
    def load(cls, **flags: Any) -> Self:
        try:
            return cls(**flags)
        except pydantic.ValidationError as error:
            raise UsageError(f"wrong setting: {explain(error)}") from None

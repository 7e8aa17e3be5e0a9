"""A flag for each setting."""

import argparse
from typing import Any, TypeVar

from pydantic.fields import FieldInfo

from reelcap.settings.fields import Settings

S = TypeVar("S", bound=Settings)


def add_settings(parser: argparse.ArgumentParser, kind: type[Settings]) -> None:
    group = parser.add_argument_group("settings", "--some-name is also REELCAP_SOME_NAME")
    for name, field in kind.model_fields.items():
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        default = f" (default: {shown})" if (shown := shown_default(field)) else ""
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, help=f"{field.description}{default}", **options)


def shown_default(field: FieldInfo) -> str:
    default = None if field.default_factory else field.default
    if isinstance(default, tuple):
        return ",".join(default)
    return str(getattr(default, "get_secret_value", lambda: default)() or "")


def given_settings(arguments: argparse.Namespace, kind: type[S]) -> S:
    flags = {name: getattr(arguments, name) for name in kind.model_fields}
    return kind.load(**{name: value for name, value in flags.items() if value is not None})


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number from 1")
    return int(text)

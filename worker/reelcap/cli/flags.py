"""Flags that several commands share, and one for each setting."""

import argparse
from typing import Any

from pydantic.fields import FieldInfo

from reelcap.inputs import event_for, expand
from reelcap.messages import ClipEvent
from reelcap.settings import Settings


def add_settings(parser: argparse.ArgumentParser, kind: type[Settings]) -> None:
    group = parser.add_argument_group("settings", "--some-name is also REELCAP_SOME_NAME")
    for name, field in kind.model_fields.items():
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        default = f" (default: {shown})" if (shown := shown_default(field)) else ""
        group.add_argument(
            f"--{name.replace('_', '-')}", help=f"{field.description}{default}", **options
        )


def shown_default(field: FieldInfo) -> str:
    default = None if field.default_factory else field.default
    if isinstance(default, tuple):
        return ",".join(default)
    return str(getattr(default, "get_secret_value", lambda: default)() or "")


def given_settings(arguments: argparse.Namespace, kind: type[Settings]) -> dict[str, Any]:
    flags = {name: getattr(arguments, name) for name in kind.model_fields}
    return {name: value for name, value in flags.items() if value is not None}


def add_clips(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="a file, folder or URL")
    parser.add_argument("--start-seconds", type=float, metavar="S", help="where to start")
    parser.add_argument("--end-seconds", type=float, metavar="S", help="where to stop")
    parser.add_argument(
        "--tag", action="append", dest="tags", metavar="TAG", help="known to be there; repeatable"
    )
    parser.add_argument(
        "--include-embedding", action="store_true", default=None, help="also give CLIP vectors"
    )


def given_clips(inputs: list[str], arguments: argparse.Namespace, **more: Any) -> list[ClipEvent]:
    names = ("start_seconds", "end_seconds", "tags", "include_embedding")
    fields = {name: getattr(arguments, name) for name in names}
    return [event_for(uri, **fields, **more) for uri in expand(inputs)]


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number from 1")
    return int(text)

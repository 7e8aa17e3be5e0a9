"""Writes the files that follow from the code: schemas/ and docs/settings.md."""

import json
from pathlib import Path

from reelcap import settings
from reelcap.cli.commands.genres import GenreCommandSettings
from reelcap.cli.commands.watch import WatchCommandSettings
from reelcap.cli.flags import shown_default
from reelcap.messages import CaptionEvent, ClipEvent, ClipFailure
from reelcap.settings.services import KafkaSettings, ServeSettings, WorkerSettings

ROOT = Path(__file__).parent.parent
SCHEMAS = {"clip_event": ClipEvent, "caption_event": CaptionEvent, "clip_failure": ClipFailure}
# Stored messages of the same schema version lack these.
_ADDED_FIELDS = {
    "captioned_by",
    "speech_segments",
    "embedding_int8",
    "second_embedding_int8",
    "second_embedding_version",
}
_COMMANDS = {
    "caption": settings.CaptionerSettings,
    "watch": WatchCommandSettings,
    "search": settings.DeviceSettings,
    "prepare": settings.PrepareSettings,
    "genres": GenreCommandSettings,
    "worker": WorkerSettings,
    "serve": ServeSettings,
    "check-gpu": settings.GpuCheckSettings,
    "train": settings.TrainSettings,
    "submit": KafkaSettings,
}
_INTRODUCTION = """\
# Settings

A setting `some_name` is the flag `--some-name`, the variable `REELCAP_SOME_NAME` and a keyword of
`reelcap.Captioner`. Flags and keywords win over variables. Keep passwords in variables, since
other users of a machine can see flags.

`evaluate` and the library take the settings of `caption`; `tail` and `replay` take those of
`submit`, and `doctor` those of `worker`. `make generate` writes this page from `reelcap/settings/`.

| Setting | Meaning | Default | Commands |
|---|---|---|---|
"""


def generated() -> dict[Path, str]:
    files = {ROOT / "docs" / "settings.md": _settings_page()}
    for name, message in SCHEMAS.items():
        mode = "validation" if message is ClipEvent else "serialization"
        dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        schema = dialect | message.model_json_schema(mode=mode)
        for part in (schema, *schema.get("$defs", {}).values()):
            if "required" in part:
                part["required"] = [key for key in part["required"] if key not in _ADDED_FIELDS]
        files[ROOT / "schemas" / f"{name}.json"] = json.dumps(schema, indent=2) + "\n"
    return files


def _settings_page() -> str:
    rows: dict[str, list[str]] = {}
    for command, kind in _COMMANDS.items():
        for name, field in kind.model_fields.items():
            default = f"`{shown}`" if (shown := shown_default(field)) else ""
            rows.setdefault(f"| `{name}` | {field.description} | {default} |", []).append(command)
    return _INTRODUCTION + "".join(f"{row} {', '.join(rows[row])} |\n" for row in sorted(rows))


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")

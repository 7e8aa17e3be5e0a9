import argparse
import logging
import threading
from contextlib import closing

from pydantic import Field, SecretStr

from reelcap.cli import flags
from reelcap.cli.output_formats import as_json, as_text
from reelcap.errors import UsageError
from reelcap.messages import ClipEvent, ClipFailure
from reelcap.settings import CaptionerSettings, WatcherSettings
from reelcap.settings.services import KafkaSettings, LogSettings
from reelcap.sources.live.addresses import parse_sources
from reelcap.util.logs import log_as_service
from reelcap.util.processes import return_freed_memory, stop_on_signals

log = logging.getLogger(__name__)

_EVENT_SETTINGS = CaptionerSettings.model_fields.keys() & ClipEvent.model_fields.keys()


class WatchCommandSettings(KafkaSettings, LogSettings, WatcherSettings):
    watch_sources: SecretStr = Field(
        SecretStr(""), description="Live sources, separated by spaces, if none is an argument"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="an RTSP, RTMP, SRT or HLS URL, a named pipe, or - for stdin; NAME=SOURCE names it",
    )
    parser.add_argument("--json", action="store_true", help="one line of JSON per clip")
    parser.add_argument("--include-embedding", action="store_true", help="also give CLIP vectors")
    parser.add_argument(
        "--spool", metavar="DIR_OR_S3", help="store the clips there, and send them to the workers"
    )
    flags.add_settings(parser, WatchCommandSettings)


def run(arguments: argparse.Namespace) -> int:
    stop = stop_on_signals()
    return_freed_memory()
    settings = flags.given_settings(arguments, WatchCommandSettings)
    _refuse_idle_flags(arguments)
    sources = arguments.sources or settings.watch_sources.get_secret_value().split()
    log_as_service(settings.log_format, settings.log_level)
    if arguments.spool is not None:
        _spool(sources, arguments, settings, stop)
        return 0
    has_failed = _caption(sources, arguments, settings, stop)
    return int(has_failed and not stop.is_set())


def _refuse_idle_flags(arguments: argparse.Namespace) -> None:
    if arguments.spool is None:
        names, problem = {*KafkaSettings.model_fields, "spool_keep_seconds"}, "needs --spool"
    else:
        names = CaptionerSettings.model_fields.keys() - _EVENT_SETTINGS
        problem = "has no effect with --spool; give it to the workers"
    if given := sorted(name for name in names if getattr(arguments, name) is not None):
        raise UsageError(f"--{given[0].replace('_', '-')} {problem}")


def _caption(
    sources: list[str],
    arguments: argparse.Namespace,
    settings: WatchCommandSettings,
    stop: threading.Event,
) -> bool:
    """Returns whether any clip failed."""
    from reelcap.watcher import watch

    chosen = {name: getattr(settings, name) for name in WatcherSettings.model_fields}
    results = watch(sources, stop=stop, include_embedding=arguments.include_embedding, **chosen)
    has_failed = False
    with closing(results):
        for result in results:
            if isinstance(result, ClipFailure):
                has_failed = True
                log.warning("%s: %s: %s", result.clip_id, result.error.code, result.error.message)
            if arguments.json or not isinstance(result, ClipFailure):
                print(as_json(result) if arguments.json else as_text(result), end="", flush=True)
    return has_failed


def _spool(
    sources: list[str],
    arguments: argparse.Namespace,
    settings: WatchCommandSettings,
    stop: threading.Event,
) -> None:
    from reelcap.stream.spool import Spool, SpoolSettings

    def show(event: ClipEvent) -> None:
        line = event.model_dump_json(exclude_none=True) if arguments.json else event.clip_id
        print(line, flush=True)

    parsed = parse_sources(sources)
    fields = settings.model_dump(mode="json", include=_EVENT_SETTINGS, exclude_defaults=True)
    fields["include_embedding"] = arguments.include_embedding or None
    chosen = {name: getattr(settings, name) for name in SpoolSettings.model_fields}
    Spool(arguments.spool, SpoolSettings.load(**chosen), fields, show).run(parsed, stop)

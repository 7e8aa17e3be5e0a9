import argparse
import logging
import os
import threading
import time
from contextlib import closing

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.cli import flags
from reelcap.errors import ServiceDown
from reelcap.inference import Inference
from reelcap.settings.services import WorkerSettings
from reelcap.stream.health import Health, Status
from reelcap.util.logs import log_as_service
from reelcap.util.outages import CircuitBreaker, Outage
from reelcap.util.processes import return_freed_memory, stop_on_signals

log = logging.getLogger(__name__)

_LEAVING_SECONDS = 5  # after the drain, for the last commit and to leave the group


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_settings(parser, WorkerSettings)


def run(arguments: argparse.Namespace) -> int:
    stop = stop_on_signals()
    return_freed_memory()
    settings = flags.given_settings(arguments, WorkerSettings)
    log_as_service(settings.log_format, settings.log_level)
    threading.Thread(target=_enforce_deadline, args=[stop, settings], daemon=True).start()

    from reelcap.cache.redis_store import RedisStore
    from reelcap.inference.teachers import check_at_start
    from reelcap.inference.triton.client import TritonInference
    from reelcap.inference.triton.teacher import worker_teacher
    from reelcap.pipeline.pipeline import Pipeline
    from reelcap.sources.trust import Trust
    from reelcap.stream.monitoring import start_monitoring
    from reelcap.stream.worker import Worker

    health = Health()
    if settings.metrics_port:
        start_monitoring(health, settings, settings.metrics_port)
    bundle = Bundle.load(settings.model)
    inference = TritonInference(bundle, settings)
    store = RedisStore(settings.redis_url.get_secret_value(), settings.cache_seconds)
    trust = Trust(settings.media_roots, settings.allowed_hosts)
    teacher = worker_teacher(inference.pool, settings)
    with closing(Pipeline(settings, bundle, inference, store, trust, teacher)) as pipeline:
        log.info("starting with the bundle %s", bundle.version)
        _wait_for(inference, bundle, health, stop)
        if teacher and not stop.is_set():
            check_at_start(teacher)
        Worker(settings, pipeline, health).run(stop)
    return 0


def _wait_for(inference: Inference, bundle: Bundle, health: Health, stop: threading.Event) -> None:
    """Waits for Triton outside the group, so that a replica that cannot work holds nothing."""
    outage, breaker = Outage("Triton is ready"), CircuitBreaker(longest_seconds=2)
    while not stop.wait(breaker.open_seconds):
        try:
            inference.precision(bundle.convnet)
        except ServiceDown as error:
            outage.report(f"waiting: {error}")
            health.update("joining", Status([error]))
            breaker.record_failure()
        else:
            outage.end()
            return


def _enforce_deadline(stop: threading.Event, settings: WorkerSettings) -> None:
    """Exits even if Kafka's client blocks. Another replica redoes what was not committed."""
    stop.wait()
    time.sleep(settings.drain_seconds + _LEAVING_SECONDS)
    os._exit(0)

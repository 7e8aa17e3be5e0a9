"""A worker's /metrics, /healthz and /readyz."""

import math
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import get_args
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import Metric, ProcessCollector, disable_created_metrics, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from reelcap.errors import Culprit, ServiceDown, UsageError
from reelcap.metrics import REGISTRY
from reelcap.settings.services import WorkerSettings
from reelcap.stream import topics
from reelcap.stream.health import WAIT_CAUSES, Health

_SURVEY_EVERY_SECONDS = 10


def start_monitoring(health: Health, settings: WorkerSettings, port: int) -> None:
    """Serves the endpoints on daemon threads, which end with the process."""
    host = settings.metrics_host

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), _QuietHandler)
    except OSError as error:
        problem = f"cannot listen on {host}:{port} ({error}); change metrics_port or metrics_host"
        raise UsageError(problem) from None
    server.set_app(_application(health))
    disable_created_metrics()  # type: ignore[no-untyped-call]
    ProcessCollector(registry=REGISTRY)
    REGISTRY.register(metrics := _WorkerMetrics(health, settings))
    for work in (server.serve_forever, metrics.survey_forever):
        threading.Thread(target=work, name="reelcap-monitoring", daemon=True).start()


def _application(health: Health) -> WSGIApplication:
    probes = {"/healthz": health.why_not_alive, "/readyz": health.why_not_ready}
    metrics = make_wsgi_app(REGISTRY)

    def application(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
        if (path := request["PATH_INFO"]) == "/metrics":
            return list(metrics(request, respond))
        if path not in probes:
            status, text = "404 Not Found", "ask for /metrics, /healthz or /readyz"
        elif problem := probes[path]():
            status, text = "503 Service Unavailable", problem
        else:
            status, text = "200 OK", "ok"
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode(errors="replace")]

    return application


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class _WorkerMetrics(Collector):
    """Ages are worked out at the scrape, so that they grow even if the loop stands still."""

    def __init__(self, health: Health, settings: WorkerSettings) -> None:
        self._health, self._settings = health, settings
        self._ends: Mapping[int, int] = {}
        self._retention_seconds = math.inf

    def survey_forever(self) -> None:
        """Asks Kafka on a thread of its own, so that neither the loop nor a scrape waits."""
        while True:
            with suppress(ServiceDown, UsageError):  # the loop reports those
                self._ends = topics.input_ends(self._settings, list(self._health.status.backlogs))
                self._retention_seconds = topics.input_retention_seconds(self._settings)
            time.sleep(_SURVEY_EVERY_SECONDS)

    def collect(self) -> Iterator[Metric]:
        health, status = self._health, self._health.status
        backlogs, now = status.backlogs, time.monotonic()
        unread = (self._ends.get(number, 0) - each.next_offset for number, each in backlogs.items())
        lag = sum(each.records for each in backlogs.values()) + sum(max(0, n) for n in unread)
        held = [now - each.first_fetched_at for each in backlogs.values()]
        sent = [now - each.first_sent_at for each in backlogs.values()]
        for name, meaning, value in [
            ("ready", "Whether /readyz passes", not health.why_not_ready()),
            ("lag_records", "Records of this replica's partitions that have no result", lag),
            ("oldest_in_flight_seconds", "Since the oldest was fetched", max([0, *held])),
            ("backlog_age_seconds", "Since the oldest was sent", max([0, *sent])),
            ("committed_ahead_records", "Done, beyond an unfinished one", status.committed_ahead),
            ("input_retention_seconds", "Of the input topic", self._retention_seconds),
        ]:
            yield GaugeMetricFamily(f"reelcap_{name}", meaning, value)

        paused = GaugeMetricFamily("reelcap_paused", "Whether work waits", labels=["cause"])
        pauses = CounterMetricFamily("reelcap_pauses", "Pauses begun", labels=["cause"])
        for culprit in get_args(Culprit):
            paused.add_metric([culprit], culprit in health.pauses)
            pauses.add_metric([culprit], health.pause_counts[culprit])
        waiting = GaugeMetricFamily(
            "reelcap_waiting_records", "Records that wait", labels=["cause"]
        )
        for cause in WAIT_CAUSES:
            waiting.add_metric([cause], status.waits.counts[cause])
        yield from (paused, pauses, waiting)

"""A failing host is backed off as a host, and a failing URL alone."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from harness.deployment import until
from harness.object_server import ObjectServer
from reelcap.errors import Postponed, TryAgain
from reelcap.sources import hosts
from reelcap.sources.opener import SourceOpener
from reelcap.sources.sharing import LruCache
from reelcap.util.jobs import Job
from tests.sources.conftest import read


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(hosts, "time", clock)
    return clock


@pytest.fixture
def sources():
    return SourceOpener(retry_seconds=600)


def failure(sources, url):
    with pytest.raises(TryAgain) as caught:
        read(sources, url)
    return caught.value


def test_a_failing_host_is_spared_and_logged_once(sources, origin, clock, caplog):
    caplog.set_level(logging.INFO, "reelcap")
    urls = [origin.put(f"{n}.mp4", b"clip") + "?sig=secret" for n in range(60)]
    origin.intercept = lambda request: request.answer(503)
    errors = [failure(sources, url) for url in urls]
    assert len(origin.requests) == 3
    assert all("HTTP 503" in str(error) and error.after_seconds > 0 for error in errors[2:])
    with ObjectServer() as other:
        assert read(sources, other.put("a.mp4", b"clip")) == b"clip"
    clock.now += 1
    assert [failure(sources, url) for url in urls]
    assert len(origin.requests) == 4
    clock.now += 1
    origin.intercept = lambda _: False
    assert {read(sources, url) for url in urls} == {b"clip"}
    assert caplog.messages == [
        f"backing off from {origin.host}: 127.0.0.1 answered HTTP 503",
        f"{origin.host} answers again",
    ]


def test_one_probe_goes_out_at_a_time(sources, origin, clock):
    urls = [origin.put(f"{n}.mp4", b"clip") for n in range(5)]
    origin.intercept = lambda request: request.answer(503)
    assert [failure(sources, url) for url in urls]
    clock.now += 1
    release = threading.Event()
    origin.intercept = lambda _: not release.wait()
    probe = Job(lambda _: read(sources, urls[0]))
    until(lambda: len(origin.requests) == 4)
    assert (probe.wait.cause, probe.wait.reason) == ("source", f"reading from {origin.host}")
    assert [failure(sources, url) for url in urls]
    release.set()
    assert (probe.outcome.result(), len(origin.requests)) == (b"clip", 4)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("said", "seconds"), [("30", 30), (None, 30), ("9" * 400, 300)])
def test_retry_after_is_honoured_within_a_bound(sources, origin, clock, status, said, seconds):
    said = said or formatdate(time.time() + 30, usegmt=True)
    origin.intercept = lambda request: request.answer(status, {"Retry-After": said})
    url = origin.put("a.mp4", b"clip")
    assert failure(sources, url).after_seconds == pytest.approx(seconds, abs=5)
    origin.intercept = lambda _: False
    clock.now += seconds - 10
    assert failure(sources, url).after_seconds == pytest.approx(10, abs=5)
    assert len(origin.requests) == 1
    clock.now += 11
    assert read(sources, url) == b"clip"


def test_a_rate_limit_holds_for_the_whole_host(sources, origin, clock):
    origin.intercept = lambda request: request.answer(429, {"Retry-After": 100})
    for seconds in (0, 1, 60):
        clock.now += seconds
        assert [failure(sources, origin.url(f"{n}.mp4")) for n in range(5)]
    assert len(origin.requests) == 1


@pytest.mark.parametrize("headers", [None, {"Retry-After": 30}])
def test_a_broken_url_does_not_hold_back_its_hosts_good_clips(sources, origin, clock, headers):
    origin.intercept = lambda request: "broken" in request.path and request.answer(503, headers)
    for number in range(3):
        assert [failure(sources, origin.url("broken.mp4")) for _ in range(20)]
        assert read(sources, origin.put(f"{number}.mp4", b"clip")) == b"clip"
        clock.now += 1
    assert sum("broken" in request.path for request in origin.requests) <= 5


def test_no_clip_is_given_up_without_a_try_of_its_own(origin, clock):
    sources, good = SourceOpener(retry_seconds=5), origin.put("good.mp4", b"clip")
    origin.intercept = lambda request: "broken" in request.path and request.answer(503)
    for number in range(20):
        clock.now += 20
        failure(sources, origin.url(f"broken{number}.mp4"))
    clock.now += failure(sources, good).after_seconds
    assert read(sources, good) == b"clip"


def test_a_url_that_has_recovered_gets_a_try_among_many_that_have_not(sources, origin, clock):
    recovered = origin.put("recovered.mp4", b"clip")
    origin.intercept = lambda request: request.answer(503)
    failure(sources, recovered)
    origin.intercept = lambda request: "broken" in request.path and request.answer(503)
    for number in range(16):
        clock.now += 10
        failure(sources, origin.url(f"broken{number}.mp4"))
    assert read(sources, recovered) == b"clip"


@pytest.mark.parametrize(
    ("name", "limit"), [("{}.mp4", hosts.MAX_PER_HOST), ("a.mp4?sig={}", hosts.MAX_PER_URL)]
)
def test_a_host_that_hangs_blocks_only_so_many_clips(sources, origin, name, limit):
    release = threading.Event()
    origin.intercept = lambda request: "good" not in request.path and not release.wait()
    urls = [origin.put(name.format(n), b"clip") for n in range(50)]
    with ThreadPoolExecutor(50) as threads:
        try:
            outcomes = [threads.submit(read, sources, url) for url in urls]
            until(lambda: sum(outcome.done() for outcome in outcomes) == 50 - limit)
            assert all(isinstance(o.exception(), Postponed) for o in outcomes if o.done())
            if limit == hosts.MAX_PER_URL:
                assert read(sources, origin.put("good.mp4", b"good")) == b"good"
        finally:
            release.set()
    assert read(sources, urls[0]) == b"clip"


def test_what_is_remembered_of_hosts_is_bounded():
    remembered = LruCache(max_entries=2)
    for host in "abac":
        remembered.put(host, host)
    assert [remembered.get(host) for host in "abc"] == ["a", None, "c"]

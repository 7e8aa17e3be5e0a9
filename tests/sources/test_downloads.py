"""Clips of one source share its download, and never get another version's bytes."""

import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.deployment import until
from reelcap.cache.stores import MemoryStore
from reelcap.errors import BadClip, Postponed, TryAgain
from reelcap.sources import files
from reelcap.sources.opener import SourceOpener
from reelcap.sources.trust import Trust
from tests.sources.conftest import RUNNING, contents, read

OLD, NEW = (random.Random(seed).randbytes(300_000) for seed in (1, 2))
SERVERS = {
    "ranges": {},
    "ranges and times": {"validators": ["Last-Modified"]},
    "HEAD and times": {"validators": ["Last-Modified"], "takes_ranges": False},
    "ETags alone": {"validators": ["ETag"], "takes_ranges": False, "takes_head": False},
}


@pytest.fixture(params=SERVERS)
def server(request, origin):
    vars(origin).update(SERVERS[request.param])
    return origin


def digest(sources, url, is_window=True):
    with sources.open(url, RUNNING, is_window) as media:
        return media.digest


def in_turn(sources, url):
    while True:
        try:
            return read(sources, url, is_window=True)
        except Postponed:
            time.sleep(0.01)


@pytest.mark.parametrize("at_once", [1, 30])
def test_windows_share_one_download_and_one_copy(server, copies, at_once):
    url, sources = server.put("a.mp4", OLD), SourceOpener()
    links = [f"{url}?X-Amz-Signature={n}&X-Amz-Date={n}" for n in range(30)]
    with ThreadPoolExecutor(at_once) as threads:
        assert set(threads.map(in_turn, itertools.repeat(sources), links)) == {OLD}
    assert server.sent_bytes <= len(OLD) * (1 if server.takes_ranges else 2) + 30
    assert {server.url(request.path[1:]) for request in server.requests} == set(links)
    assert copies() == [len(OLD)]
    sources.close()
    assert not copies()


@pytest.mark.parametrize("is_window", [True, False])
def test_another_replica_learns_the_digest_with_no_download(origin, is_window):
    url, store = origin.put("a.mp4", OLD), MemoryStore()
    first = digest(SourceOpener(store=store), f"{url}?sig=1", is_window)
    origin.requests.clear()
    with SourceOpener(store=store).open(f"{url}?sig=2", RUNNING, is_window) as media:
        assert (media.digest, origin.sent_bytes <= 1) == (first, True)
        assert contents(media) == OLD


@pytest.mark.parametrize("is_window", [True, False])
def test_a_changed_object_is_never_served_stale(server, is_window):
    url, sources = server.put("a.mp4", OLD), SourceOpener()
    before = digest(sources, url, is_window)
    assert read(sources, url, is_window) == OLD
    server.put("a.mp4", NEW, modified_at=9e8)  # It has the same size, and an older time.
    assert digest(sources, url, is_window) != before
    assert read(sources, url, is_window) == NEW


@pytest.mark.parametrize("validators", [[], ["Last-Modified"]], ids=["none", "too recent"])
@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_source_with_no_usable_validator_is_read_each_time(
    origin, copies, validators, takes_ranges
):
    origin.validators, origin.takes_ranges = validators, takes_ranges
    sources, now = SourceOpener(), time.time() + 600
    url = origin.put("a.mp4", OLD, now)
    before = digest(sources, url)
    origin.put("a.mp4", NEW, now)
    assert (read(sources, url, is_window=True), digest(sources, url) == before) == (NEW, False)
    assert not copies()


def test_a_change_between_the_check_and_the_download_is_tried_again(server):
    url, sources = server.put("a.mp4", OLD), SourceOpener()
    with sources.open(url, RUNNING, is_window=True) as media:
        server.put("a.mp4", NEW, modified_at=2e8)
        with pytest.raises(TryAgain, match="changed"):
            contents(media)
    assert in_turn(sources, url) == NEW


def test_a_server_that_makes_up_etags_still_works(origin):
    sources, url, count = SourceOpener(), origin.put("a.mp4", OLD), itertools.count()
    origin.intercept = lambda _: origin.files["/a.mp4"][1].update(ETag=f'"{next(count)}"')
    with pytest.raises(TryAgain, match="changed"):
        in_turn(sources, url)
    assert [in_turn(sources, url) for _ in range(3)] == [OLD] * 3


@pytest.mark.parametrize("name", ["get?id=", "a.mp4?v=", "get?token="])
def test_a_query_that_may_choose_the_object_keeps_objects_apart(origin, name):
    origin.validators, sources = ["Last-Modified"], SourceOpener()
    urls = origin.put(f"{name}1", OLD), origin.put(f"{name}2", NEW)
    assert [in_turn(sources, url) for url in urls] == [OLD, NEW]


def test_a_redirect_is_shared_by_where_it_leads(origin):
    origin.validators, sources = ["Last-Modified"], SourceOpener()
    targets = [origin.put("old.mp4", OLD), origin.put("new.mp4", NEW)]
    origin.intercept = lambda r: "latest" in r.path and r.answer(302, {"Location": targets.pop(0)})
    assert [in_turn(sources, origin.url("latest")) for _ in range(2)] == [OLD, NEW]


def test_each_window_proves_its_own_access(server):
    url, sources = server.put("a.mp4", OLD), SourceOpener(Trust([], [server.host]))
    server.intercept = lambda request: "sig=good" not in request.path and request.answer(403)
    assert in_turn(sources, f"{url}?sig=good") == OLD
    with pytest.raises(BadClip, match="HTTP 403"):
        digest(sources, f"{url}?sig=bad")
    with pytest.raises(BadClip, match="REELCAP_ALLOWED_HOSTS"):
        digest(sources, f"{url}?sig=good".replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified"])
def test_a_broken_download_resumes(origin, validator):
    origin.validators, origin.cut_after_bytes = [validator], 100_000
    assert read(SourceOpener(), origin.put("a.mp4", OLD)) == OLD
    assert origin.sent_bytes <= len(OLD)
    assert origin.requests[-1].headers["If-Range"] == origin.files["/a.mp4"][1][validator]


def test_a_retry_resumes_too_but_two_versions_are_never_joined(origin):
    url, sources = origin.put("a.mp4", OLD), SourceOpener()
    origin.cut_after_bytes = 200_000
    origin.intercept = lambda request: len(origin.requests) == 2 and request.answer(503)
    with pytest.raises(TryAgain, match="503"):
        read(sources, url)
    assert (read(sources, url), origin.sent_bytes <= len(OLD) + 1) == (OLD, True)
    origin.intercept = lambda request: request.headers["If-Range"] and not origin.put("a.mp4", NEW)
    with pytest.raises(TryAgain, match="changed"):
        read(SourceOpener(), url)


@pytest.mark.parametrize("is_window", [True, False])
def test_an_empty_object_is_no_video(origin, is_window):
    with pytest.raises(BadClip, match="empty"):
        read(SourceOpener(), origin.put("a.mp4", b""), is_window)


def test_a_local_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    (path := tmp_path / "a.mp4").write_bytes(OLD)
    before, sources, hashes = path.stat(), SourceOpener(), []
    until(lambda: time.time() > before.st_ctime + (0.1 if before.st_ctime % 1 else 2.1))
    digest_of = files.digest_of
    monkeypatch.setattr(files, "digest_of", lambda *args: hashes.append(1) or digest_of(*args))
    with ThreadPoolExecutor(8) as threads:
        (old,) = set(threads.map(digest, [sources] * 60, [str(path)] * 60))
    assert len(hashes) == 1
    path.write_bytes(NEW)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest(sources, str(path)) != old


def test_a_redirect_to_a_link_for_one_use_still_works(origin):
    url, sources, count, used = origin.put("a.mp4", OLD), SourceOpener(), itertools.count(), set()

    def redirect_once(request):
        if request.path == "/link":
            return request.answer(302, {"Location": f"{url}?sig={next(count)}"})
        return request.answer(403) if request.path in used else used.add(request.path)

    origin.intercept = redirect_once
    with pytest.raises(TryAgain, match="went away"):
        in_turn(sources, origin.url("link"))
    assert in_turn(sources, origin.url("link")) == OLD

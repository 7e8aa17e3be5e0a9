"""Downloads keep within their budget and the space that is free."""

import errno
import os
from types import SimpleNamespace

import pytest

from harness.deployment import until
from reelcap.errors import BadClip, DeploymentFault, Postponed
from reelcap.sources import disk
from reelcap.sources.opener import SourceOpener
from reelcap.sources.trust import Trust
from tests.sources.conftest import RUNNING, contents, read

MB = 2**20


@pytest.fixture
def space(monkeypatch, copies):
    """Makes TMPDIR a disk of 10 MiB, of which other programs hold `taken`."""
    space = SimpleNamespace(taken=0)
    monkeypatch.setattr(disk, "_space", lambda: (10 * MB, 10 * MB - space.taken - sum(copies())))
    return space


def worker(origin, **options):
    return SourceOpener(Trust([], [origin.host]), **options)


def test_a_download_waits_for_room_in_the_budget(origin, copies):
    sources = worker(origin, budget_bytes=5 * MB)
    first, second = (origin.put(name, bytes(3 * MB)) for name in "ab")
    with sources.open(first, RUNNING):
        for _ in range(5):
            with pytest.raises(Postponed, match="download_budget_bytes") as caught:
                read(sources, second)
        assert (caught.value.resource, copies(), len(origin.requests)) == ("disk", [3 * MB], 2)
        assert read(sources, origin.put("small", bytes(MB))) == bytes(MB)
    assert read(sources, second) == bytes(3 * MB)
    assert not copies()


def test_a_file_that_takes_the_whole_budget_leaves_room_for_small_ones(origin):
    sources = worker(origin, budget_bytes=MB)
    with sources.open(origin.put("large", bytes(MB)), RUNNING):
        assert read(sources, origin.put("small", b"clip")) == b"clip"


def test_files_over_the_budget_are_fetched_one_at_a_time(origin):
    sources = worker(origin, budget_bytes=MB)
    with sources.open(origin.put("a", bytes(2 * MB)), RUNNING) as media:
        assert len(contents(media)) == 2 * MB
        with pytest.raises(Postponed):
            read(sources, origin.put("b", bytes(2 * MB)))
        assert read(sources, origin.put("small", b"clip")) == b"clip"


def test_idle_copies_are_evicted_oldest_first(origin, copies):
    sources = worker(origin, budget_bytes=1000)
    for size in (400, 410, 400, 420):
        read(sources, origin.put(f"{size}", bytes(size)), is_window=True)
    assert copies() == [400, 420]


def test_idle_copies_expire(origin, copies, monkeypatch):
    monkeypatch.setattr(disk, "IDLE_SECONDS", 0.1)
    sources = worker(origin)
    with sources.open(origin.put("a", b"clip"), RUNNING, is_window=True) as media:
        assert (contents(media), copies()) == (b"clip", [4])
    until(lambda: not copies())


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_nearly_full_tmpdir_postpones_a_good_clip(origin, space, copies, is_chunked):
    sources, url = worker(origin), origin.put("a", bytes(4 * MB))
    origin.intercept = lambda request: is_chunked and request.stream([bytes(MB)] * 4)
    space.taken = 7 * MB
    for _ in range(3):
        with pytest.raises(Postponed, match="TMPDIR has no room"):
            read(sources, url)
    assert (len(origin.requests), copies()) == (1, [])
    space.taken = 0
    assert read(sources, url) == bytes(4 * MB)


def test_an_idle_copy_gives_way_when_the_disk_is_full(origin, space, copies):
    sources = worker(origin)
    for size in (5 * MB, 6 * MB):
        read(sources, origin.put(f"{size}", bytes(size)), is_window=True)
    assert copies() == [6 * MB]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_file_that_can_never_fit_is_refused(origin, space, is_chunked):
    origin.intercept = lambda request: is_chunked and request.stream([bytes(MB)] * 11)
    with pytest.raises(BadClip, match=rf"\({11 * MB} bytes\) does not fit in TMPDIR") as caught:
        read(worker(origin), origin.put("a", bytes(11 * MB)))
    assert caught.value.code == "limit_exceeded"


def test_a_command_does_not_wait_for_space_that_others_hold(origin, space):
    space.taken = 7 * MB
    with pytest.raises(BadClip, match="does not fit in TMPDIR"):
        read(SourceOpener(), origin.put("a", bytes(4 * MB)))


def test_a_disk_that_fills_during_a_download_is_no_fault_of_the_clip(origin, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(disk, "write_at", refuse)
    with pytest.raises(DeploymentFault, match="TMPDIR: No space"):
        read(worker(origin), origin.put("a", b"clip"))

from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import Mock

import pytest

from harness.deployment import until
from reelcap.util.lazy import Lazy


def test_many_threads_share_one_load():
    lazy = Lazy(load := Mock(return_value="network"))
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(Lazy.get, [lazy] * 32)) == {"network"}
    assert load.call_count == 1


def test_a_background_load_keeps_nobody_waiting():
    finish = Event()
    lazy = Lazy(finish.wait)
    assert lazy.get_nowait() is None
    finish.set()
    assert until(lazy.get_nowait)


def test_a_load_that_failed_is_reported_and_then_tried_again():
    lazy = Lazy(Mock(side_effect=[OSError("offline"), "network"]))
    with pytest.raises(OSError, match="offline"):
        until(lazy.get_nowait)
    assert until(lazy.get_nowait) == "network"

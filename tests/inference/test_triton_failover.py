"""Several servers. Each is a relay to the one real Triton, and can fail as a machine does."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

from harness.deployment import until
from harness.fixtures import mosaic
from harness.services import HOST, free_ports
from reelcap.bundles.encoders import CLIP_RESNET
from reelcap.errors import Postponed, ServiceCrashed, ServiceDown
from reelcap.inference.triton import PREPARING, channel, client, pool, remote
from reelcap.inference.triton.channel import CallFailed, Failure
from reelcap.inference.triton.remote import RemoteServer
from tests.frames import SIDE
from tests.inference.test_triton import FRAMES, answers, connect

POISON = np.full((1, SIDE, SIDE, 3), 77, np.uint8)


class Relay:
    def __init__(self, triton):
        self._triton, self._sockets = triton, []
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self.is_up, self.is_silent, self.dies_on_poison = True, False, False
        self.deaths = self.relayed_bytes = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def kill(self):
        self.is_up, self.is_silent = False, False
        while self._sockets:
            with suppress(OSError, IndexError), closing(self._sockets.pop()) as each:
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.kill()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.is_up:
                    near.close()
                    continue
                far = socket.create_connection((HOST, self._triton.port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                while self.is_silent:
                    time.sleep(0.05)
                if self.dies_on_poison and POISON.tobytes()[:4096] in data:
                    self.deaths += 1
                    self.kill()
                    return
                self.relayed_bytes += len(data)
                target.sendall(data)


@pytest.fixture
def relays(triton, monkeypatch):
    monkeypatch.setattr(remote, "MAX_CHUNK_FRAMES", 1)  # This makes each check quick.
    relays = [Relay(triton) for _ in range(3)]
    yield relays
    for relay in relays:
        relay.close()


def connect_all(bundle, relays):
    inference = connect(bundle, *(relay.address for relay in relays))
    inference.pool.check_all()
    return inference


def test_a_server_that_stops_between_calls_costs_no_call(bundle, relays):
    inference = connect_all(bundle, relays[:2])
    relays[0].kill()
    time.sleep(0.2)
    assert all(answers(inference) for _ in range(4))


@pytest.mark.parametrize("count", [2, 3])
def test_a_call_outlives_a_server_that_dies_during_it(bundle, relays, monkeypatch, count):
    monkeypatch.setattr(client, "_RESTART_SECONDS", 0.5)
    inference = connect_all(bundle, relays[:count])
    expected = inference.encode_frames(POISON, CLIP_RESNET)
    relays[0].dies_on_poison = True
    for _ in range(count):
        assert np.array_equal(inference.encode_frames(POISON, CLIP_RESNET), expected)
    assert relays[0].deaths == 1


def test_a_poison_input_is_blamed_and_always_leaves_a_server_up(bundle, relays, monkeypatch):
    monkeypatch.setattr(client, "_RESTART_SECONDS", 600)
    relays = relays[:2]
    inference = connect_all(bundle, relays)
    for relay in relays:
        relay.dies_on_poison = True

    def checksum_of_crash():
        with pytest.raises(ServiceCrashed) as crash:
            inference.encode_frames(POISON, CLIP_RESNET)
        return crash.value.input_checksum

    with ThreadPoolExecutor(1) as thread:
        tries = [thread.submit(checksum_of_crash) for _ in range(2)]
        for deaths in range(1, 5):
            until(lambda deaths=deaths: sum(relay.deaths for relay in relays) == deaths)
            assert all(answers(inference) for _ in range(3))
            assert sum(relay.is_up for relay in relays) == 1
            for relay in relays:
                relay.is_up = True
    assert tries[0].result() == tries[1].result()


def test_a_silent_server_is_left_long_before_the_timeout_and_taken_back(
    bundle, relays, monkeypatch
):
    inference = connect_all(bundle, relays[:2])
    (silent,) = (s for s in inference.pool.servers if s.endpoint.url == relays[0].address)
    monkeypatch.setattr(channel, "_PING_AFTER_SECONDS", 0.05)  # The other must pass its pings.
    monkeypatch.setattr(channel, "_PING_SECONDS", 3)
    relays[0].is_silent = True
    frames = np.stack([mosaic(0, SIDE, SIDE)] * 8)
    for _ in range(2):
        assert inference.encode_frames(frames, CLIP_RESNET).any()
    assert relays[0].address in str(silent.fault)
    relays[0].is_silent = False
    until(lambda: inference.pool.pick() is silent)


def test_servers_are_found_and_dropped_as_their_name_changes(bundle, relays, monkeypatch):
    listed = []

    def resolve(_):
        if not listed:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [relay.address for relay in listed]

    def picked():
        return {inference.pool.pick().endpoint.address for _ in range(4)}

    monkeypatch.setattr(pool, "resolve", resolve)
    monkeypatch.setattr(pool, "_RESOLVE_SECONDS", 0.05)
    inference, (old, new, _) = connect(bundle, "triton.test:8001"), relays
    with pytest.raises(ServiceDown, match=r"triton\.test:8001 has no address"):
        inference.precision(CLIP_RESNET)
    listed.append(old)
    until(lambda: answers(inference))
    listed.append(new)
    until(lambda: picked() == {old.address, new.address})
    assert new.relayed_bytes > FRAMES[0].nbytes  # This was the known frame.
    listed.remove(old)
    until(lambda: picked() == {new.address})
    listed.clear()
    until(lambda: answers(inference) and "no address" in str(inference.pool.outage()))
    assert picked() == {new.address}


def test_a_proxy_in_the_environment_is_not_used(triton, bundle, monkeypatch):
    (closed_port,) = free_ports(1)
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{HOST}:{closed_port}")
    for name in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert answers(connect(bundle, triton.address))


def test_a_text_tower_that_is_loading_postpones_only_its_own_call(triton, bundle, monkeypatch):
    def loading(*_):
        raise CallFailed(Failure.NO_MODEL, f"{PREPARING} the tower")

    def has_vector():
        with suppress(Postponed):  # Any other error would pause the worker.
            return inference.encode_texts(["a cat"], bundle.label_tower).any()

    inference = connect(bundle, triton.address)
    with monkeypatch.context() as patch:
        patch.setattr(RemoteServer, "_encode_texts", loading)
        with pytest.raises(Postponed, match=PREPARING) as postponed:
            inference.encode_texts(["a cat"], bundle.label_tower)
        assert (postponed.value.resource, inference.pool.servers[0].fault) == ("text_tower", None)
    until(has_vector, 300)

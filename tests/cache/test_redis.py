"""The shared store, on real servers: alone, in a cluster, and behind Sentinel."""

from contextlib import suppress

import pytest
from redis import Redis, RedisCluster

from harness import clusters, services
from harness.deployment import until
from harness.services import HOST
from reelcap.cache.entries import CachedCandidates, CachedSpeech
from reelcap.cache.redis_store import RedisStore
from reelcap.cache.stores import ClipCache
from reelcap.errors import ServiceDown, UsageError
from reelcap.settings.services import WorkerSettings
from reelcap.speech.transcripts import Transcript
from reelcap.stream import doctor
from tests.conftest import needing_services

SPEECH = CachedSpeech(has_sound=True, transcript=Transcript("good morning", segments=[]))
KEYS = [f"key-{number}" for number in range(12)]  # Some fall to each primary of a cluster.


@pytest.fixture
def server(tmp_path):
    with needing_services(), services.redis(tmp_path) as service:
        yield service


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with needing_services(), clusters.RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def works(store):
    with suppress(ServiceDown):
        for key in KEYS:
            store.write(key, key.encode())
        return all(store.read(key) == key.encode() for key in KEYS)


def diagnosis(url):
    return [(each.verdict, each.text) for each in doctor.check_redis(WorkerSettings(redis_url=url))]


@pytest.mark.parametrize("kind", ["server", "cluster"])
def test_a_deletion_removes_the_transcripts_that_its_clip_made_or_used(request, kind):
    store = RedisStore(f"redis://{request.getfixturevalue(kind).address}", 60)
    maker, user = ClipCache(store, "maker"), ClipCache(store, "{user}")
    for key in KEYS:
        maker.write(key, SPEECH)
    maker.write("sentences", CachedCandidates(scenes=[]))
    assert user.read(CachedSpeech, KEYS[0]) == SPEECH
    store.forget("{user}")
    assert [key for key in KEYS if not store.read(key)] == KEYS[:1]
    store.forget("maker")
    assert not any(map(store.read, KEYS))
    assert store.read("sentences")


def test_an_index_outlives_its_transcripts_and_goes_with_them(server):
    url, client = f"redis://{server.address}", Redis(HOST, server.port)
    ClipCache(RedisStore(url, 100_000), "clip").write("long", SPEECH)
    ClipCache(RedisStore(url, 60), "clip").write("short", SPEECH)
    assert client.ttl("reelcap:transcripts:clip") > client.ttl("long")
    RedisStore(url, 60).forget("clip")
    assert client.keys() == []


def test_a_transcript_is_not_stored_if_its_index_is_refused(server):
    client = Redis(HOST, server.port)
    client.execute_command("ACL SETUSER limited on >pw ~* +@all -sadd")
    cache = ClipCache(RedisStore(f"redis://limited:pw@{server.address}", 60), "clip")
    cache.write("speech", SPEECH)
    cache.write("sentences", CachedCandidates(scenes=[]))
    assert client.keys() == [b"sentences"]


@pytest.mark.parametrize("refusal", ["MISCONF", "maxmemory", "read only", "NOREPLICAS"])
def test_tags_and_entries_are_read_while_writes_are_refused(server, tmp_path, caplog, refusal):
    url, client = f"redis://{server.address}", Redis(HOST, server.port)
    cache = ClipCache(RedisStore(url, 60), "clip")
    client.zadd("reelcap:tags:clip", {"dog": 0.5})
    client.set("old", SPEECH.encode())
    if refusal == "MISCONF":
        (tmp_path / "dump.rdb").mkdir()  # A snapshot cannot take its place.
        client.config_set("save", "3600 1")
        client.bgsave()
        until(lambda: client.info()["rdb_last_bgsave_status"] == "err")
    elif refusal == "read only":
        client.replicaof(HOST, services.free_ports(1)[0])
    else:
        client.config_set("maxmemory" if refusal == "maxmemory" else "min-replicas-to-write", 1)
    for _ in range(2):
        cache.write("new", CachedCandidates(scenes=[]))
        assert cache.outside_tags() == {"dog": 0.5}
        assert cache.read(CachedSpeech, "old") == SPEECH
    assert (cache.warnings, client.get("new")) == (set(), None)
    assert caplog.text.count("no new cache entries") == 1
    assert any(verdict == "warn" and refusal in text for verdict, text in diagnosis(url))
    server.stop(kill=True)  # It would not stop by itself without a snapshot.


def test_a_plain_url_finds_a_cluster_and_outlives_the_node_that_it_names(cluster):
    first, second = cluster.nodes[:2]
    url = f"redis://{first.address}"
    store = RedisStore(url, 60)
    with RedisCluster(HOST, first.port) as client:
        client.zadd("reelcap:tags:clip", {"dog": 0.5})
    assert works(store)
    assert store.outside_tags("clip") == {"dog": 0.5}
    assert diagnosis(url) == [("ok", "a cluster of 3 primaries answers")]
    with pytest.raises(ServiceDown, match="SELECT is not allowed in cluster mode"):
        RedisStore(f"{url}/1", 60).read("key")

    first.stop(kill=True)
    until(lambda: works(store))
    newcomer = RedisStore(f"redis://{cluster.address}", 60)
    until(lambda: works(newcomer))
    first.start()
    cluster.wait()
    second.freeze()
    until(lambda: works(store))
    assert store.outside_tags("clip") == {"dog": 0.5}
    second.thaw()


def test_sentinel_leads_to_the_new_primary(tmp_path, caplog):
    with needing_services():
        servers, sentinels = clusters.redis_with_sentinels(tmp_path, "main", "secret")
    primary, replica = (Redis(HOST, node.port, 2, "secret") for node in servers.nodes)
    url = f"redis+sentinel://:secret@{sentinels.address}/main/2"
    with servers:
        until(lambda: replica.info()["master_link_status"] == "up")
        with sentinels:
            store = RedisStore(url, 60)
            primary.zadd("reelcap:tags:clip", {"dog": 0.5})
            until(lambda: works(store) and replica.exists("reelcap:tags:clip"))
            assert diagnosis(url) == [("ok", "the primary that Sentinel calls main answers")]
            assert works(RedisStore(url.replace(sentinels.address, sentinels.nodes[2].address), 60))
            for wrong in (url.replace("main", "other"), url.replace("secret", "secret2")):
                with pytest.raises(ServiceDown, match=r"called other|invalid username-password"):
                    RedisStore(wrong, 60).read("key")

            servers.nodes[0].stop(kill=True)
            until(lambda: works(store))
            assert (replica.role()[0], store.outside_tags("clip")) == (b"master", {"dog": 0.5})
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:secret@host:26379",
        "redis://:secret@host:port",
        "redis://:secret@host?colour=red",
        "http://:secret@host",
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(UsageError, match="must be like") as refusal:
        RedisStore(url, 60)
    assert "secret" not in str(refusal.value)


def test_a_unix_socket_still_works(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unix")
    with needing_services(), services.redis(folder, "--unixsocket", folder / "socket"):
        until((folder / "socket").exists)
        assert works(RedisStore(f"unix://{folder}/socket", 60))

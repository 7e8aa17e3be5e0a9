"""Kafka and Redis on several nodes, any one of which may fail."""

import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from redis import Redis

from harness.deployment import until
from harness.services import HOST, Service, Stack, free_ports, kafka_node, redis

_QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


class Cluster:
    """Services that start and stop together. Each of its `nodes` can also fail alone."""

    def __init__(self, nodes: Sequence[Service]) -> None:
        self.nodes = list(nodes)
        self.address = ",".join(node.address for node in nodes)

    def start(self) -> Self:
        for node in self.nodes:
            node.start()
        return self

    def wait(self) -> Self:
        for node in self.nodes:
            node.wait()
        return self

    def stop(self) -> None:
        for node in self.nodes:
            node.stop(kill=True)  # The last brokers would wait in vain to hand over their work.

    def __enter__(self) -> Self:
        try:
            return self.start().wait()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()


class RedisCluster(Cluster):
    """Three primaries with a replica each. A replica takes over after about three seconds."""

    def __init__(self, folder: Path) -> None:
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", 1500, *_QUICK_SYNC]
        options += ["--cluster-replica-validity-factor", 0, "--appendonly", "yes"]
        ports = free_ports(12)
        super().__init__(
            [
                redis(folder / f"node-{port}", *options, "--cluster-port", bus_port, port=port)
                for port, bus_port in zip(ports[:6], ports[6:], strict=True)
            ]
        )
        self._is_formed = False

    def wait(self) -> Self:
        """Returns once every node serves, and knows each primary's replica."""
        super().wait()
        if not self._is_formed:
            create = ["redis-cli", "--cluster", "create", *self.address.split(",")]
            create += ["--cluster-replicas", "1", "--cluster-yes"]
            subprocess.run(create, stdout=subprocess.DEVNULL, check=True)
            self._is_formed = True
        until(lambda: all(map(self._is_settled, self.nodes)))
        return self

    @staticmethod
    def _is_settled(node: Service) -> bool:
        with Redis(HOST, node.port) as client:
            roles = [each["flags"] for each in client.cluster("nodes").values()]
            return (
                client.cluster("info")["cluster_state"] == "ok"
                and sum("slave" in flags for flags in roles) == 3
                and client.info("replication").get("master_link_status", "up") == "up"
            )


def kafka_cluster(folder: Path) -> Cluster:
    """Three brokers that are also the controllers. It keeps working while any one is down."""
    ports = free_ports(6)
    topics = ("offsets.topic", "transaction.state.log", "share.coordinator.state.topic", "default")
    more: dict[str, object] = {f"{topic}.replication.factor": 3 for topic in topics}
    more |= {"min.insync.replicas": 2, "transaction.state.log.min.isr": 2}
    more |= {"offsets.topic.num.partitions": 3, "transaction.state.log.num.partitions": 3}
    more |= {"replica.lag.time.max.ms": 10_000, "leader.imbalance.check.interval.seconds": 15}

    def broker(index: int) -> Service:
        listeners = {"PLAINTEXT": ports[index]}
        return kafka_node(folder / f"broker-{index}", listeners, ports[3:], index, more)

    with ThreadPoolExecutor() as threads:
        return Cluster(list(threads.map(broker, range(3))))


def redis_with_sentinels(folder: Path, name: str, password: str) -> tuple[Cluster, Cluster]:
    """Returns a primary with its replica, and their sentinels. Only the last has a password."""
    options = ["--requirepass", password, "--masterauth", password, *_QUICK_SYNC]
    first, second, *ports = free_ports(5)
    primary = redis(folder / "primary", *options, port=first)
    replica = redis(folder / "replica", *options, "--replicaof", HOST, first, port=second)
    sentinels = []
    for port in ports:
        file = folder / f"sentinel-{port}" / "sentinel.conf"
        sentinels.append(Service(file.parent, port, ["redis-server", file, "--sentinel"]))
        lines = [f"bind {HOST}", f"port {port}", f"dir {file.parent}"]
        lines += [f"requirepass {password}"] * (port == ports[-1])
        lines += [
            f"sentinel monitor {name} {HOST} {first} 2",
            f"sentinel auth-pass {name} {password}",
        ]
        lines += [f"sentinel down-after-milliseconds {name} 1000"]
        lines += [f"sentinel failover-timeout {name} 3000"]
        file.write_text("\n".join(lines))
    return Cluster([primary, replica]), Cluster(sentinels)


class ClusteredStack(Stack):
    make_redis, make_kafka = RedisCluster, staticmethod(kafka_cluster)

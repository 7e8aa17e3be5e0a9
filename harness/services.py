"""Real Kafka, Redis and Triton on loopback, for scripts/stack, the tests and the benchmarks."""

import argparse
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Self

import psutil
from filelock import FileLock

from reelcap.settings.services import KafkaSettings
from reelcap.stream.topics import ensure_topics

ROOT = Path(__file__).parent.parent
HOME = ROOT / ".stack"
REELCAP = str(Path(sys.executable).with_name("reelcap"))
HOST = "127.0.0.1"

_DEBIAN_PACKAGES = {"java": "default-jre-headless", "mvn": "maven", "redis-server": "redis-server"}
_START_SECONDS = 600  # Triton's first start downloads and exports the ConvNet


class Missing(Exception):
    """This machine lacks something that the stack needs."""


def free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        return [
            sockets.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for _ in range(count)
        ]


def install_programs() -> None:
    """From Debian, where that needs no password."""
    packages = [package for name, package in _DEBIAN_PACKAGES.items() if not shutil.which(name)]
    if packages and shutil.which("apt-get") and os.geteuid() == 0:
        for command in (["update"], ["install", "--yes", "--no-install-recommends", *packages]):
            subprocess.run(["apt-get", "-qq", *command], stdout=sys.stderr, check=True)


def require(program: str) -> str:
    if not shutil.which(program):
        raise Missing(f"{program} is not installed (on Debian: {_DEBIAN_PACKAGES[program]})")
    return program


def java(main_class: str, *arguments: object) -> list[str]:
    """A command for one of Kafka's programs. The first call fetches them from Maven Central."""
    require("java")
    jars = HOME / "kafka-jars"
    HOME.mkdir(exist_ok=True)
    with FileLock(f"{jars}.lock"):
        if not jars.exists():
            fetch = [require("mvn"), "-q", "-B", "-f", ROOT / "harness" / "kafka-pom.xml"]
            fetch += ["dependency:copy-dependencies", f"-DoutputDirectory={jars}.unfinished"]
            subprocess.run(fetch, stdout=sys.stderr, check=True)
            Path(f"{jars}.unfinished").rename(jars)
    # A small broker that shares few cores spends less with the quick compiler and serial GC.
    options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
    options += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{jars}/*"]
    return ["java", *options, main_class, *map(str, arguments)]


class Service:
    """A process that listens on `port`. It can be killed, and started again with its data."""

    def __init__(self, folder: Path, port: int, command: Sequence[object]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.address, self.log = port, f"{HOST}:{port}", folder / "log"
        self.command = list(map(str, command))
        self.process: psutil.Popen | None = None

    def start(self) -> Self:
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def wait(self) -> Self:
        deadline = time.monotonic() + _START_SECONDS
        while self.process and self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
                return self
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"{self.log.parent.name} did not start:\n{self.log.read_text()[-2000:]}")

    def stop(self, kill: bool = False) -> None:
        if self.process:
            end(self.process, kill)

    def freeze(self) -> None:
        """Its sockets stay open but it says nothing, as when its machine is lost."""
        self.process.suspend()

    def thaw(self) -> None:
        self.process.resume()

    def __enter__(self) -> Self:
        return self.start().wait()

    def __exit__(self, *_: object) -> None:
        self.stop()


def end(process: psutil.Process, kill: bool = False) -> None:
    """Waits for its children too, which end by themselves."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.kill() if kill else process.terminate()
        deadline = time.monotonic() + 30
        while (family := list(filter(is_running, family))) and time.monotonic() < deadline:
            time.sleep(0.05)
        for member in family:
            member.kill()
    if isinstance(process, psutil.Popen):
        process.wait()


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kafka(
    folder: Path, listeners: Mapping[str, int] = {}, more: Mapping[str, object] = {}
) -> Service:
    port, controller_port = free_ports(2)
    return kafka_node(folder, {"PLAINTEXT": port, **listeners}, [controller_port], 0, more)


def kafka_node(
    folder: Path,
    listeners: Mapping[str, int],
    controller_ports: Sequence[int],
    index: int,
    more: Mapping[str, object],
) -> Service:
    voters = ",".join(f"{number}@{HOST}:{port}" for number, port in enumerate(controller_ports, 1))
    advertised = ",".join(f"{name}://{HOST}:{number}" for name, number in listeners.items())
    properties = {
        "process.roles": "broker,controller",
        "node.id": index + 1,
        "controller.quorum.voters": voters,
        "controller.listener.names": "CONTROLLER",
        "listeners": f"{advertised},CONTROLLER://{HOST}:{controller_ports[index]}",
        "advertised.listeners": advertised,
        "log.dirs": folder / "data",
        "log.cleaner.dedupe.buffer.size": 2**23,
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 2,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 5000,  # how long a killed broker waits to register again
        **more,
    }
    file = folder / "server.properties"
    service = Service(folder, listeners["PLAINTEXT"], java("kafka.Kafka", file))
    file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    storage = ["format", f"--cluster-id={controller_ports[0]:021}A", "--config", file]
    subprocess.run(java("kafka.tools.StorageTool", *storage), stdout=subprocess.DEVNULL, check=True)
    return service


def redis(folder: Path, *options: object, port: int = 0) -> Service:
    port = port or free_ports(1)[0]
    command = [require("redis-server"), "--bind", HOST, "--port", port, "--dir", folder]
    # Only cache entries expire, so only they are evicted; outside tags stay.
    command += ["--save", "", "--maxmemory", "512mb", "--maxmemory-policy", "volatile-lru"]
    return Service(folder, port, [*command, *options])


def triton(folder: Path, *options: object) -> Service:
    if not find_spec("pytriton"):
        raise Missing("Triton's wheel is not installed; it needs Linux and Python 3.11 or 3.12")
    grpc, http, metrics = free_ports(3)
    ports = [f"--grpc-port={grpc}", f"--http-port={http}", f"--metrics-port={metrics}"]
    return Service(folder, grpc, [REELCAP, "serve", *ports, *options])


def s3(folder: Path, identities: object) -> Service:
    """SeaweedFS, for the tests of s3: URIs."""
    weed = shutil.which("weed") or shutil.which("weed", path=HOME / "seaweedfs" / "bin")
    if not weed:
        raise Missing("weed is not installed (on conda-forge: seaweedfs)")
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3"]
    command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=16", "-volume.max=20", "-volume.preStopSeconds=0"]
    service = Service(folder, ports["s3.port"], command + [f"-{n}={p}" for n, p in ports.items()])
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    return service


def prometheus(folder: Path, target: str, rules: object) -> Service:
    """Scrapes `target` and tries the rules twice a second."""
    program = shutil.which("prometheus") or shutil.which("prometheus", path=HOME / "prometheus/bin")
    if not program:
        raise Missing("prometheus is not installed (on conda-forge: prometheus)")
    (port,) = free_ports(1)
    command = [program, f"--web.listen-address={HOST}:{port}", f"--config.file={folder}/config"]
    service = Service(folder, port, [*command, f"--storage.tsdb.path={folder}/data"])
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["rules"],
        "scrape_configs": [{"job_name": "reelcap", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "config").write_text(json.dumps(config))
    (folder / "rules").write_text(json.dumps(rules))
    return service


class Stack:
    make_redis, make_kafka = staticmethod(redis), staticmethod(kafka)

    def __init__(self, folder: Path, *triton_options: object) -> None:
        self.triton = triton(folder / "triton", *triton_options)
        self.redis = self.make_redis(folder / "redis")
        self.kafka = self.make_kafka(folder / "kafka")
        self.services = [self.triton, self.redis, self.kafka]
        self.environment = {
            "REELCAP_KAFKA_BOOTSTRAP": self.kafka.address,
            "REELCAP_TRITON_URL": self.triton.address,
            "REELCAP_REDIS_URL": f"redis://{self.redis.address}",
        }

    def __enter__(self) -> Self:
        try:
            for service in [service.start() for service in self.services]:
                service.wait()
            ensure_topics(KafkaSettings(kafka_bootstrap=self.kafka.address))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for service in self.services:
            service.stop()


def _recorded_processes(state: Path) -> list[psutil.Process]:
    """Those that `up` started and that still run; a start time tells a reused id apart."""
    processes = []
    for pid, started in json.loads(state.read_text())["processes"] if state.exists() else []:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if abs(process.create_time() - started) < 2 and is_running(process):
                processes.append(process)
    return processes


def main() -> None:
    parser = argparse.ArgumentParser("scripts/stack", description=__doc__)
    parser.add_argument("action", choices=["up", "down", "fetch"])
    action = parser.parse_args().action
    folder = HOME / "run"
    state = folder / "state.json"
    running = _recorded_processes(state)
    if action != "down":
        install_programs()
        java("")
    if action == "down" or (action == "up" and len(running) < 3):
        for process in running:
            end(process)
        shutil.rmtree(folder, ignore_errors=True)
    if action == "up":
        if not state.exists():
            print(f"starting Kafka, Redis and Triton; logs are in {folder}", file=sys.stderr)
            stack = Stack(folder).__enter__()
            processes = [(s.process.pid, s.process.create_time()) for s in stack.services]
            state.write_text(json.dumps({"processes": processes, "exports": stack.environment}))
        for name, value in json.loads(state.read_text())["exports"].items():
            print(f"export {name}={shlex.quote(value)}")


if __name__ == "__main__":
    try:
        main()
    except (Missing, RuntimeError) as error:
        sys.exit(f"scripts/stack: {error}")

"""Tries what a worker needs, as a worker would, and says how to mend what fails."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from difflib import get_close_matches
from typing import Literal, NamedTuple

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.genre_bundle import GenreBundle
from reelcap.cache.redis_store import RedisStore, Refused
from reelcap.errors import DeploymentFault, Postponed, ReelcapError, ServiceDown
from reelcap.inference.known_answers import TEXT, WrongAnswer
from reelcap.inference.triton import PREPARING
from reelcap.inference.triton.client import TritonInference
from reelcap.inference.triton.teacher import worker_teacher
from reelcap.settings import CaptionerSettings
from reelcap.settings.services import ServeSettings, WorkerSettings
from reelcap.sources.trust import Trust
from reelcap.stream import topics
from reelcap.stream.transactions import Transactions

_SHORT_RETENTION_SECONDS = 86_400
_LOAD_SECONDS = 120


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str
    remedy: str = ""


def findings(settings: WorkerSettings) -> Iterator[Finding]:
    """It makes no topic, and sends no record."""
    yield from _variables()
    for subject, check, remedy in [
        ("Kafka", _kafka, "check the broker, and the REELCAP_KAFKA_* settings"),
        ("models", _models, "set REELCAP_MODEL and REELCAP_GENRE_MODEL to bundles, or unset them"),
        ("Redis", check_redis, "start it, or set REELCAP_REDIS_URL"),
        ("teacher", _teacher, "start it, and check the REELCAP_TEACHER_* settings"),
    ]:
        try:
            yield from check(settings)
        except ReelcapError as error:
            yield Finding("FAIL", subject, str(error), remedy)
    yield from _media_roots(settings)


def _variables() -> Iterator[Finding]:
    kinds = (WorkerSettings, ServeSettings, CaptionerSettings)
    known = {f"REELCAP_{name.upper()}" for kind in kinds for name in kind.model_fields}
    for name in sorted(os.environ):
        if name.startswith("REELCAP_") and name.upper() not in known:
            (nearest,) = get_close_matches(name, known, 1, cutoff=0)
            yield Finding("warn", "settings", f"{name} is no setting", f"try {nearest}")


def _kafka(settings: WorkerSettings) -> Iterator[Finding]:
    counts = topics.partition_counts(settings)
    yield Finding("ok", "Kafka", f"{','.join(settings.kafka_bootstrap)} answers")
    for name in settings.topics:
        if name in counts:
            yield Finding("ok", "topic", f"{name} has {counts[name]} partitions")
        else:
            remedy = "check the name and this login's rights, or let a worker create it"
            yield Finding("FAIL", "topic", f"{name} is missing", remedy)
    if settings.input_topic in counts:
        seconds = topics.input_retention_seconds(settings)
        if seconds < _SHORT_RETENTION_SECONDS:
            text = f"{settings.input_topic} drops events after {seconds / 3600:.2g} hours"
            yield Finding("warn", "topic", text, "raise its retention.ms above your longest outage")
    yield _transactions(settings)


def _transactions(settings: WorkerSettings) -> Finding:
    try:
        with closing(Transactions(settings, f"{settings.group_id}-{uuid.uuid4()}")) as sink:
            sink.open()
    except ServiceDown as error:
        remedy = (
            f"allow transactional ids that start with {settings.group_id}-, and have as many "
            "brokers as transaction.state.log.replication.factor"
        )
        return Finding("FAIL", "transactions", str(error), remedy)
    return Finding("ok", "transactions", "a producer can start them")


def _models(settings: WorkerSettings) -> Iterator[Finding]:
    bundle, genres = Bundle.load(settings.model), GenreBundle.load(settings.genre_model)
    yield Finding("ok", "models", f"captions by {bundle.version}, genres by {genres.version}")
    for url in settings.triton_url:
        try:
            triton = TritonInference(bundle, settings.model_copy(update={"triton_url": (url,)}))
            healthy = _ask_known_inputs(triton, [bundle.label_tower, genres.encoder])
            encoders = bundle.encoders(settings.rerankers)
            precisions = " and ".join(f"{e.version} in {triton.precision(e)}" for e in encoders)
            text = f"{url} serves {bundle.version}, with {precisions}"
            if (listed := len(triton.pool.servers)) > 1:
                text += f", at {healthy} of its {listed} addresses"
            yield Finding("ok", "Triton", text)
            yield Finding("ok", "known answers", f"each network at {url} gives its own")
        except WrongAnswer as error:
            remedy = "restart it, with this release; if it stays wrong, try another machine"
            yield Finding("FAIL", "known answers", str(error), remedy)
        except (DeploymentFault, Postponed) as error:
            remedy = "run `reelcap serve` with this release and bundle; if it is preparing, wait"
            yield Finding("FAIL", "model version", str(error), remedy)
        except ReelcapError as error:
            remedy = "run `reelcap serve`; REELCAP_TRITON_URL must name its gRPC port"
            yield Finding("FAIL", "Triton", str(error), remedy)


def _ask_known_inputs(triton: TritonInference, towers: list[Encoder]) -> int:
    """Returns how many addresses pass. One may be unreachable, but none may be up and unfit."""
    give_up_at = time.monotonic() + _LOAD_SECONDS
    while True:
        triton.pool.check_all()
        try:
            if isinstance(outage := triton.pool.outage(), DeploymentFault):
                raise outage
            for tower in towers:
                triton.encode_texts([TEXT], tower)
            return sum(not server.fault for server in triton.pool.servers)
        except (DeploymentFault, Postponed) as error:
            if PREPARING not in str(error) or time.monotonic() > give_up_at:
                raise
            time.sleep(1)


def _teacher(settings: WorkerSettings) -> Iterator[Finding]:
    if not settings.teacher_model:
        return
    pool = TritonInference(Bundle.load(settings.model), settings).pool
    if not settings.teacher_url:
        pool.check_all()
    if teacher := worker_teacher(pool, settings):
        teacher.check()
        where = settings.teacher_url or "Triton"
        yield Finding("ok", "teacher", f"{teacher.name} answers at {where}")


def check_redis(settings: WorkerSettings) -> Iterator[Finding]:
    store = RedisStore(settings.redis_url.get_secret_value(), settings.cache_seconds)
    store.outside_tags("doctor")
    yield Finding("ok", "Redis", f"{store.topology()} answers")
    try:
        store.check_writes()
    except ServiceDown as error:
        yield Finding("warn", "Redis", str(error), "let it take writes, or nothing new is cached")
    try:
        policies = store.eviction_policies()
    except Refused:  # A worker needs no right to ask.
        text = "it does not tell its maxmemory-policy"
        yield Finding("warn", "Redis", text, "see that it is volatile-lru")
        return
    for policy in sorted(each for each in policies if not each.startswith("volatile")):
        harm = "evicts outside tags" if policy.startswith("allkeys") else "takes no more entries"
        text = f"when full it {harm}, since its maxmemory-policy is {policy}"
        yield Finding("warn", "Redis", text, "set that to volatile-lru")


def _media_roots(settings: WorkerSettings) -> Iterator[Finding]:
    if not settings.media_roots:
        remedy = "if events name paths, set REELCAP_MEDIA_ROOTS"
        yield Finding("warn", "media root", "there is none, so only URLs are read", remedy)
    for root in settings.media_roots:
        try:
            Trust([root], []).locate(root.absolute())
            yield Finding("ok", "media root", f"{root} can be read")
        except ServiceDown as error:
            remedy = "mount it where this user can read it, or change REELCAP_MEDIA_ROOTS"
            yield Finding("FAIL", "media root", str(error), remedy)

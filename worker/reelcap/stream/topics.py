"""Making the topics, and asking the broker about them and their group."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress

from kafka import errors
from kafka.admin import ConfigResource, OffsetSpec
from kafka.structs import TopicPartition

from reelcap.errors import DeploymentFault
from reelcap.settings.services import KafkaSettings
from reelcap.stream import clients

log = logging.getLogger(__name__)

PARTITIONS = 24
_TXN_OFFSET_COMMIT = 28  # The request's key in Kafka's protocol.


def ensure_topics(settings: KafkaSettings, names: Sequence[str] = ()) -> None:
    """Creates those that are missing; by default, of all three."""
    with clients.admin(settings) as admin:
        missing = sorted(set(names or settings.topics) - set(admin.list_topics()))
        for name in missing:
            try:
                admin.create_topics({name: {"num_partitions": PARTITIONS}})
                log.info("created the topic %s with %d partitions", name, PARTITIONS)
            except errors.TopicAlreadyExistsError:
                pass  # another replica was quicker
            except errors.BrokerResponseError as error:
                raise DeploymentFault(
                    f"the broker will not create missing topics ({type(error).__name__}); "
                    f"create {', '.join(missing[missing.index(name) :])}, or allow access"
                ) from None
        if missing:
            admin.wait_for_topics(missing)


def check_fencing(settings: KafkaSettings) -> None:
    """With an older broker the client leaves the generation out of a commit, and says nothing."""
    with clients.admin(settings) as admin:
        api_versions = admin.api_versions()
    if api_versions.get(_TXN_OFFSET_COMMIT, (0, 0))[1] < 3:
        raise DeploymentFault(
            "the broker lacks TxnOffsetCommit version 3, so it cannot stop an evicted replica "
            "from publishing duplicates; use one with the protocol of Kafka 2.5 or later",
            "kafka",
        )


def partition_counts(settings: KafkaSettings) -> dict[str, int]:
    """Counts the partitions of each of our topics that exists."""
    with clients.admin(settings) as admin:
        present = sorted(set(settings.topics) & set(admin.list_topics()))
        described = admin.describe_topics(present) if present else []
    return {topic["name"]: len(topic["partitions"]) for topic in described}


def input_ends(settings: KafkaSettings, partitions: Sequence[int]) -> dict[int, int]:
    latest = {TopicPartition(settings.input_topic, each): OffsetSpec.LATEST for each in partitions}
    with clients.admin(settings) as admin:
        ends = admin.list_partition_offsets(latest) if latest else {}
    return {named.partition: end.offset for named, end in ends.items()}


def input_retention_seconds(settings: KafkaSettings) -> float:
    """Returns infinity if the topic has no limit, or if we may not ask for it."""
    limits_ms = _configured(settings, [settings.input_topic], "retention.ms")
    return min([math.inf, *(limit / 1000 for limit in limits_ms if limit >= 0)])


def largest_message_bytes(settings: KafkaSettings, at_most: int) -> int:
    """Returns the largest size that both output topics take, as far as we may ask."""
    outputs = [settings.output_topic, settings.dead_topic]
    return min([at_most, *_configured(settings, outputs, "max.message.bytes")])


def _configured(settings: KafkaSettings, names: Sequence[str], option: str) -> list[int]:
    resources = [ConfigResource("topic", name, [option]) for name in names]
    with clients.admin(settings) as admin, suppress(errors.AuthorizationError):
        topics = admin.describe_configs(resources, config_filter="all").get("topic", {})
        return [int(entry["value"]) for topic in topics.values() for entry in topic.values()]
    return []


def members(settings: KafkaSettings) -> set[str]:
    """The workers that are in the group now."""
    with clients.admin(settings) as admin:
        group = admin.describe_groups([settings.group_id])[settings.group_id]
    return {member["member_id"] for member in group["members"]}

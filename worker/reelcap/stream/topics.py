"""Making the topics, and asking what they accept."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from kafka import errors
from kafka.admin import ConfigResource

from reelcap.errors import DeploymentFault
from reelcap.settings import KafkaSettings
from reelcap.stream import clients

log = logging.getLogger(__name__)

PARTITIONS = 24


def ensure_topics(settings: KafkaSettings, names: Sequence[str] = ()) -> None:
    """Creates those that are missing; by default, of all three."""
    names = names or [settings.input_topic, settings.output_topic, settings.dead_topic]
    with clients.kafka_errors(settings), clients.admin(settings) as admin:
        missing = sorted(set(names) - set(admin.list_topics()))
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


def largest_message_bytes(settings: KafkaSettings, at_most: int) -> int:
    """What both output topics take, as far as we are allowed to ask."""
    resources = [
        ConfigResource("topic", name, ["max.message.bytes"])
        for name in (settings.output_topic, settings.dead_topic)
    ]
    limits = [at_most]
    with (
        clients.kafka_errors(settings),
        clients.admin(settings) as admin,
        suppress(errors.AuthorizationError),
    ):
        topics = admin.describe_configs(resources, config_filter="all").get("topic", {})
        limits += [int(entry["value"]) for topic in topics.values() for entry in topic.values()]
    return min(limits)

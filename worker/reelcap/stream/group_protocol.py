"""Keeps results from being committed out of order while a member could not tell that they were.

A group runs the one protocol that all its members offer, and refuses a member that lacks it.
Workers of version 0.1 offer only `cooperative-sticky`, and read only the committed offset.

| This replica offers | When                                         | Commits      |
|---------------------|----------------------------------------------|--------------|
| the new protocol    | Normally; 0.1 cannot join                    | by key       |
| both                | 0.1 is in the group, or ordering=partition   | by partition |
"""

from kafka import KafkaConsumer
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from reelcap.stream import workarounds

_BY_KEY = "reelcap-by-key"
_BOTH = (_BY_KEY, CooperativeStickyAssignor.name)


class GroupProtocol:
    """It outlives a consumer, so that the next one knows of a refusal."""

    def __init__(self, wants_key_order: bool) -> None:
        self._wants_key_order = wants_key_order
        self._offer: tuple[str, ...] = (_BY_KEY,) if wants_key_order else _BOTH
        self._narrowed_in = 0  # The last generation that was joined with both.

    def install(self, consumer: KafkaConsumer) -> None:
        self._narrowed_in = 0
        workarounds.offer_protocols(consumer, _BOTH, lambda: self._offer)

    def widen(self) -> None:
        """Call when the group has refused our offer."""
        self._offer = _BOTH

    def narrow_if_possible(self, consumer: KafkaConsumer, generation: int) -> None:
        is_shared = self._offer == _BOTH and workarounds.chosen_protocol(consumer) == _BY_KEY
        if is_shared and self._wants_key_order:
            self._offer, self._narrowed_in = (_BY_KEY,), generation
            workarounds.rejoin(consumer)

    def allows_key_order(self, consumer: KafkaConsumer, generation: int) -> bool:
        is_narrow = self._offer != _BOTH and generation > self._narrowed_in
        return is_narrow and workarounds.chosen_protocol(consumer) == _BY_KEY

"""Finds the record that kills workers, by counts that are committed and so outlive a worker.

| State   | Entered when                               | What it means                          |
|---------|--------------------------------------------|----------------------------------------|
| normal  |                                            | A record starts at once                |
| watched | The replica that claimed a partition died  | A commit names each record first       |
| suspect | Two replicas died while a record was named | Its start is alone, and a commit says so |
| blamed  | Three died while it was alone              | It becomes a dead letter               |

A record is cleared when an attempt at it ends, in whatever way, with the replica alive.
"""

from collections import Counter
from collections.abc import Collection
from typing import Self

from pydantic import BaseModel, ConfigDict

DEATHS_BEFORE_SUSPICION = 2
DEATHS_BEFORE_BLAME = 3
MAX_NAMED = 32  # in one partition, so that the commit's metadata stays small


class Attempts(BaseModel):
    """Records are named by their offsets."""

    model_config = ConfigDict(frozen=True)

    member: str = ""  # The replica that claimed the partition; empty after a clean exit.
    is_watched: bool = False
    running: frozenset[int] = frozenset()
    alone: int | None = None  # The member runs this record, and nothing else.
    deaths: dict[int, int] = {}
    deaths_alone: dict[int, int] = {}

    def claimed(self, member: str, has_holder_died: bool) -> Self:
        claim: dict[str, object] = {"member": member, "running": frozenset(), "alone": None}
        if has_holder_died:
            alone = [] if self.alone is None else [self.alone]
            claim["is_watched"] = True
            claim["deaths"] = _counted(self.deaths, self.running)
            claim["deaths_alone"] = _counted(self.deaths_alone, alone)
        return self.model_copy(update=claim)

    def released(self) -> Self:
        return self.claimed("", has_holder_died=False)

    def without(self, cleared: Collection[int]) -> Self:
        counts = {"deaths": self.deaths, "deaths_alone": self.deaths_alone}
        kept = {
            name: {offset: count for offset, count in each.items() if offset not in cleared}
            for name, each in counts.items()
        }
        return self.model_copy(update=kept)


def _counted(deaths: dict[int, int], offsets: Collection[int]) -> dict[int, int]:
    return dict((Counter(offsets) + Counter(deaths)).most_common(MAX_NAMED))

"""What a commit stores for a partition: the oldest unfinished offset, and metadata beside it.

The offset is what Kafka's own tools see. One that drops the metadata can cause results to be
made again, but never to be lost.
"""

import zlib
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter

from reelcap.stream.attempts import DEATHS_BEFORE_SUSPICION, Attempts
from reelcap.util import ranges
from reelcap.util.ranges import Ranges

# Brokers take 4,096 by default. The rest is for `Attempts`.
MAX_DONE_CHARACTERS = 2600


class MetadataV1(BaseModel):
    version: Literal[1] = 1
    member: str = ""
    starts: int = 0
    suspect_until: int = 0
    is_alone: bool = False
    deaths_alone: int = 0

    def migrated(self, offset: int) -> "Metadata":
        """Version 1 kept counts for the record at the committed offset alone."""
        is_suspect = offset < self.suspect_until
        attempts = Attempts(
            member=self.member,
            is_watched=is_suspect or self.starts > 1,
            alone=offset if self.is_alone else None,
            deaths={offset: DEATHS_BEFORE_SUSPICION} if is_suspect else {},
            deaths_alone={offset: self.deaths_alone} if self.deaths_alone else {},
        )
        return Metadata(version=2, offset=offset, attempts=attempts)


class Metadata(BaseModel):
    version: Literal[2]
    offset: int  # A tool that moves the offset and keeps the metadata makes it void.
    done: str = ""  # The later offsets that have their results.
    attempts: Attempts = Attempts()


_STORED = TypeAdapter[MetadataV1 | Metadata](
    Annotated[MetadataV1 | Metadata, Field(discriminator="version")]
)


@dataclass(frozen=True)
class Checkpoint:
    done: Ranges = ()  # The first range starts at 0. There is none before the first commit.
    attempts: Attempts = field(default_factory=Attempts)

    @property
    def offset(self) -> int | None:
        return self.done[0][1] if self.done else None

    @classmethod
    def read(cls, offset: int, text: str | None) -> Self:
        try:
            stored = _STORED.validate_json(text or "")
            metadata = stored.migrated(offset) if isinstance(stored, MetadataV1) else stored
            ahead = ranges.from_text(metadata.done, offset)
        except (ValueError, zlib.error):  # Another tool set this offset.
            return cls(((0, offset),))
        if metadata.offset != offset:
            return cls(((0, offset),))
        return cls(((0, offset), *ahead), metadata.attempts)

    def metadata(self) -> str:
        offset, done = self.done[0][1], done_text(self.done)
        metadata = Metadata(version=2, offset=offset, done=done, attempts=self.attempts)
        return metadata.model_dump_json(exclude_defaults=True)


def done_text(done: Ranges) -> str:
    return ranges.to_text(done[1:], origin=done[0][1])

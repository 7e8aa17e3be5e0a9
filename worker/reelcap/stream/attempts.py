"""A partition's recent crashes, kept beside its committed offset, where they outlive a worker."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

_STARTS_BEFORE_SUSPICION = 3
DEATHS_BEFORE_BLAME = 3


class Attempts(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    member: str = ""  # The replica that claimed the partition; empty after a clean exit.
    starts: int = 0  # replicas that began at this offset and did not hand it on
    suspect_until: int = 0  # records before this offset run alone
    is_alone: bool = False  # the member is running the record at this offset, and nothing else
    deaths_alone: int = 0

    @classmethod
    def read(cls, metadata: str | None) -> Self:
        try:
            return cls.model_validate_json(metadata or "")
        except ValidationError:  # an offset set by another tool
            return cls()

    @property
    def one_death_matters(self) -> bool:
        return bool(self.member) and (self.is_alone or self.starts + 1 >= _STARTS_BEFORE_SUSPICION)

    def claimed(self, member: str, has_holder_died: bool, window_end: int) -> "Attempts":
        """`window_end` is past every record that the last holder can have begun."""
        before = self if has_holder_died else self.released()
        is_suspect = before.starts + 1 >= _STARTS_BEFORE_SUSPICION
        return Attempts(
            member=member,
            starts=before.starts + 1,
            suspect_until=max(self.suspect_until, window_end if is_suspect else 0),
            deaths_alone=before.deaths_alone + before.is_alone,
        )

    def released(self) -> "Attempts":
        starts = self.starts - bool(self.member)
        return self.model_copy(update={"member": "", "starts": starts, "is_alone": False})

    def advanced(self) -> "Attempts":
        return Attempts(member=self.member, starts=1, suspect_until=self.suspect_until)

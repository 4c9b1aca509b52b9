"""The verdict on whether one object is ready."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    CURRENT = "Current"
    IN_PROGRESS = "InProgress"
    FAILED = "Failed"
    TERMINATING = "Terminating"
    NOT_FOUND = "NotFound"


@dataclass(frozen=True, slots=True)
class Health:
    state: State
    message: str = ""

    @property
    def ready(self) -> bool:
        return self.state is State.CURRENT

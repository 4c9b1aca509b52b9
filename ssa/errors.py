"""What can go wrong between us and a cluster."""

from dataclasses import dataclass

# The server answers 500 when an object does not fit its schema, which no retry can change.
_SCHEMA_MISMATCH = (
    "failed to create typed patch object",
    "field not declared in schema",
    "unable to convert unstructured object",
)


@dataclass(frozen=True, slots=True)
class Cause:
    """One of the server's reasons for refusing an object."""

    reason: str
    field: str
    message: str


class ApiError(Exception):
    """A request failed. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(
        self, status: int, reason: str, message: str, causes: tuple[Cause, ...] = ()
    ) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.causes = causes

    def __str__(self) -> str:
        return self.message

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later without anybody changing anything."""
        if self.status >= 500:
            return not any(text in self.message for text in _SCHEMA_MISMATCH)
        return self.status in (0, 408, 410, 429) or self.reason == "Conflict"


class UnknownKindError(ApiError):
    """Discovery has just confirmed that the kind is not served. An outage is a plain ApiError."""


class KubeconfigError(Exception):
    """A kubeconfig cannot be used. The message never holds a credential."""

"""How a reconcile reads the objects that a Bundle refers to."""

from typing import Protocol

from ssa.objects import Object, Ref


class Reader(Protocol):
    """Reads one object. In the controller, whatever is read wakes the Bundle when it changes."""

    async def get(self, ref: Ref) -> Object | None:
        """The object, or None if it or its kind does not exist. Raises ApiError otherwise."""

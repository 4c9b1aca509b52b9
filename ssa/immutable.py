"""Tells a change that only a new object can carry from one that is simply wrong.

Recreating deletes, so only the API server's own verdict on named fields counts, never a webhook's
or a policy's, and only if the new object would be accepted.
"""

import re

from ssa.client import Client
from ssa.errors import ApiError, Cause
from ssa.normalize import group_kind
from ssa.objects import Object
from ssa.pointer import clone, mapping, mappings

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_IMMUTABLE = re.compile(
    r"\b(is|are) immutable\b"
    r"|may not change once set"
    r"|may not be changed in an update"
    r"|cannot change roleRef"
    r"|updates to (statefulset spec for fields other than|\w+ are forbidden)"
    r"|pod updates may not change fields"
)


def denied_by_admission(error: ApiError) -> bool:
    return (
        error.message.startswith("admission webhook ")
        or "ValidatingAdmissionPolicy '" in error.message
    )


def immutable_fields(error: ApiError) -> tuple[str, ...]:
    """The fields that may not change, if they are the only reason for the error."""
    if error.status != 422 or denied_by_admission(error):
        return ()
    if not all(map(_is_immutable, error.causes)):
        return ()
    return tuple(dict.fromkeys(cause.field for cause in error.causes))


def _is_immutable(cause: Cause) -> bool:
    if not cause.field or cause.field.startswith("metadata."):
        return False
    # What is in quotes is the user's value, which may say anything.
    return bool(_IMMUTABLE.search(_QUOTED.sub("", cause.message)))


async def check_replacement(client: Client, desired: Object, live: Object, manager: str) -> None:
    """Raise the error with which the server would refuse to create `desired`."""
    probe = clone(desired)
    if group_kind(probe) == ("", "Service"):
        _release_addresses(mapping(probe, "spec"), mapping(live, "spec"))
    try:
        await client.create(probe, manager=manager, dry_run=True)
    except ApiError as exc:
        # The name is checked last, after validation and admission.
        if exc.reason != "AlreadyExists":
            raise


def _release_addresses(spec: Object, live: Object) -> None:
    """Leave out what the old Service holds now and gives up when it is deleted."""
    if spec.get("clusterIP") == live.get("clusterIP") != "None":
        spec.pop("clusterIP", None)
        spec.pop("clusterIPs", None)
    held = [port.get("nodePort") for port in mappings(live, "ports")]
    held.append(live.get("healthCheckNodePort"))
    for port in mappings(spec, "ports"):
        if port.get("nodePort") in held:
            port.pop("nodePort", None)
    if spec.get("healthCheckNodePort") in held:
        spec.pop("healthCheckNodePort", None)

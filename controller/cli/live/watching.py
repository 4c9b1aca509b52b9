"""Follows objects by list and watch, across restarts of the API server."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from controller.cli import terminal
from controller.cli.errors import UserError
from ssa.client import Client
from ssa.errors import ApiError
from ssa.objects import Object, Ref

_WATCH_SECONDS = 120
_RETRY_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Selection:
    api_version: str
    kind: str
    namespace: str
    fields: str = ""
    labels: str = ""


@dataclass(frozen=True, slots=True)
class Update:
    obj: Object
    deleted: bool = False


async def fetch(client: Client, what: Selection) -> tuple[list[Object], str]:
    """The objects, and the resource version to watch from."""
    pages = client.pages(
        what.api_version,
        what.kind,
        what.namespace,
        field_selector=what.fields,
        label_selector=what.labels,
    )
    read = [page async for page in pages]
    return [obj for objects, _ in read for obj in objects], read[-1][1]


async def updates(
    client: Client, what: Selection, listed: list[Object], version: str
) -> AsyncGenerator[Update]:
    """Every change after a list. Never ends; raises what a retry cannot mend."""
    known = {obj["metadata"]["uid"]: obj for obj in listed}
    failing = False
    while True:
        try:
            if not version:
                objects, version = await fetch(client, what)
                for update in _catch_up(known, objects):
                    yield update
            stream = client.watch(
                what.api_version,
                what.kind,
                what.namespace,
                resource_version=version,
                field_selector=what.fields,
                label_selector=what.labels,
                timeout=_WATCH_SECONDS,
            )
            async with contextlib.aclosing(stream):
                async for type_, obj in stream:
                    version, failing = obj["metadata"]["resourceVersion"], False
                    if type_ == "DELETED":
                        known.pop(obj["metadata"]["uid"], None)
                        yield Update(obj, deleted=True)
                    elif type_ != "BOOKMARK":
                        known[obj["metadata"]["uid"]] = obj
                        yield Update(obj)
        except ApiError as error:
            # An API server that is starting refuses everybody until it has loaded its roles.
            if not error.transient and not (failing and error.status == 403):
                raise
            if error.status == 410:
                version = ""
            elif not failing:
                terminal.warning(f"{error}; trying again")
                failing = True
        await asyncio.sleep(_RETRY_SECONDS)


def _catch_up(known: dict[str, Object], objects: list[Object]) -> list[Update]:
    before = dict(known)
    known.clear()
    known.update((obj["metadata"]["uid"], obj) for obj in objects)
    gone = [Update(obj, deleted=True) for uid, obj in before.items() if uid not in known]
    return gone + [Update(obj) for uid, obj in known.items() if before.get(uid) != obj]


async def states(client: Client, obj: Object) -> AsyncGenerator[Object]:
    """The object as given, and then each later state of it, until it is deleted."""
    yield obj
    ref = Ref.of(obj)
    what = Selection(ref.api_version, ref.kind, ref.namespace, f"metadata.name={ref.name}")
    stream = updates(client, what, [obj], obj["metadata"]["resourceVersion"])
    async with contextlib.aclosing(stream):
        async for update in stream:
            if update.deleted:
                raise UserError(f"{ref} was deleted")
            yield update.obj

"""One command's connection to the cluster. The models load when a Bundle is parsed."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from api.v1alpha1.names import API_VERSION, GROUP, KIND, VERSION
from controller.cli import terminal
from controller.cli.cluster_flags import DNS_LABEL, DNS_SUBDOMAIN, ClusterFlags
from controller.cli.errors import UserError
from reconcile.bundle_refs import bundle_ref
from ssa.client import Client
from ssa.connection import kubeconfig, warnings
from ssa.errors import ApiError, UnknownKindError
from ssa.objects import Ref

if TYPE_CHECKING:
    from api.v1alpha1 import Bundle

T = TypeVar("T")

FLUX_NAMESPACE = "flux-system"
NOT_INSTALLED = "the cluster has no Bundle CRD; check --context, or run `timoni-controller install`"

_AUTHORITIES = "SSL_CERT_FILE"


@dataclass(frozen=True, slots=True)
class CommandSession:
    connection: kubeconfig.Connection
    client: Client
    namespace: str

    def ref(self, name: str) -> Ref:
        return bundle_ref(self.namespace, bundle_name(name))

    async def require_crd(self) -> None:
        try:
            await self.client.resource(GROUP, VERSION, KIND)
        except UnknownKindError:
            raise UserError(NOT_INSTALLED) from None

    async def names(self) -> list[str]:
        await self.require_crd()
        found = await self.client.list(API_VERSION, KIND, self.namespace, metadata_only=True)
        return [obj["metadata"]["name"] for obj in found]

    async def bundle(self, name: str) -> Bundle:
        from controller.inspection.verdict import parse_bundle

        ref = self.ref(name)
        if (obj := await self.client.get(ref)) is None:
            await self.require_crd()
            raise UserError(await self.not_found(ref.name))
        return await with_fleet(self.client, parse_bundle(obj))

    async def not_found(self, name: str) -> str:
        """The usual cause is a forgotten -n, so say where a Bundle of that name is."""
        message = f"Bundle {name!r} not found in {self.namespace} namespace"
        if name in ("bundle", "bundles", "tb", "all"):
            return f"{message}; every command is about Bundles, so leave out {name!r}"
        with contextlib.suppress(ApiError):
            others = await self.client.list(
                API_VERSION, KIND, field_selector=f"metadata.name={name}", metadata_only=True
            )
            places = {obj["metadata"]["namespace"] for obj in others} - {self.namespace}
            if places:
                return f"{message}; try {' or '.join(f'-n {ns}' for ns in sorted(places)[:3])}"
        return message


async def with_fleet(client: Client, bundle: Bundle) -> Bundle:
    """With its summarised and selected clusters, as far as the user may read them."""
    from reconcile.state.secrets import StateStore
    from reconcile.state.summaries import read_fleet

    bundle, problem = await read_fleet(StateStore(client, bundle), bundle)
    if problem:
        terminal.warning(f"of most clusters only a summary is known: {problem}")
    return bundle


def bundle_name(text: str) -> str:
    """The name in `podinfo` or `Bundle/podinfo`."""
    name = re.sub(r"(?i)^(bundles?|tb)/", "", text)
    if not DNS_SUBDOMAIN.fullmatch(name):
        raise UserError(f"{text!r} is not a Bundle's name; give its namespace with -n")
    return name


def default_namespace(of_context: str) -> str:
    """The namespace that flux would use without -n."""
    if os.environ.get("FLUX_NS_FOLLOWS_KUBE_CONTEXT"):
        return of_context
    return os.environ.get("FLUX_SYSTEM_NAMESPACE") or FLUX_NAMESPACE


@contextlib.asynccontextmanager
async def connect(
    access: ClusterFlags, *, like_kubectl: bool = False
) -> AsyncIterator[CommandSession]:
    """Without -n, the namespace is that of flux, or with `like_kubectl` that of the context."""
    connection = kubeconfig.load(access.kubeconfig, access.context)
    namespace = access.namespace
    if namespace is None:
        namespace = (
            connection.namespace if like_kubectl else default_namespace(connection.namespace)
        )
    if not DNS_LABEL.fullmatch(namespace):
        raise UserError(f"{namespace!r} is not a namespace's name")
    _load_http_library()
    with warnings.sent_to(lambda text: print(f"warning: {text}", file=sys.stderr)):
        async with Client(connection) as client:
            yield CommandSession(connection, client, namespace)


def _load_http_library() -> None:
    """Its import parses the system's authorities twice, for defaults that we never use."""
    given = os.environ.get(_AUTHORITIES)
    os.environ[_AUTHORITIES] = os.devnull
    try:
        import aiohttp  # noqa: F401
    finally:
        del os.environ[_AUTHORITIES]
        os.environ.update({} if given is None else {_AUTHORITIES: given})


def run(access: ClusterFlags, work: Callable[[CommandSession], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with connect(access) as session:
            return await work(session)

    return asyncio.run(connected())

"""Resolves a pass's inputs once for all its clusters, and notices when they are out of date.

The watches say only that something which the pass has read was written. Whether that matters is
found by resolving the inputs again and comparing fingerprints.
"""

import asyncio
from collections.abc import Iterable
from typing import NoReturn

from api.v1alpha1 import Bundle
from api.v1alpha1.names import Reason
from reconcile.cluster.context import ClusterContext
from reconcile.context import PassContext
from reconcile.errors import ReconcileError, Superseded, error_context
from reconcile.inputs.commit import current_commit
from reconcile.inputs.model import PromotionInputs
from reconcile.inputs.resolver import Inputs, Resolution, Target
from reconcile.rollout.membership import Selection


class PinnedInputs:
    def __init__(
        self, bundle: Bundle, context: PassContext, selection: Selection | None = None
    ) -> None:
        self._bundle = bundle
        self._context = context
        self._selection = selection or Selection(bundle, context, {})
        self._resolution = self._begin(context.refresh)
        # Each cluster's fingerprint; None if its inputs could not be resolved.
        self._pinned: dict[str, tuple[Target, str | None]] = {}
        self._was_poked = False
        # The source revision of the inputs, once a cluster's are resolved.
        self.revision = ""
        # Of each cluster whose inputs are resolved.
        self.promotion: dict[str, PromotionInputs] = {}

    async def inputs(self, cluster: ClusterContext, group: str) -> Inputs | ReconcileError:
        """The error is returned, not raised: a rollback and drift repair go on without inputs."""
        try:
            with error_context(""):
                target = Target(await cluster.client.version(), cluster.name, group, cluster.reader)
                try:
                    inputs = await self._resolution.inputs(target)
                except Exception:
                    self._pin(cluster.name, target, None)
                    raise
        except ReconcileError as exc:
            return exc
        self._pin(cluster.name, target, inputs.fingerprint)
        self.revision = self.revision or inputs.revision
        self.promotion[cluster.name] = inputs.promotion
        return inputs

    def _pin(self, name: str, target: Target, fingerprint: str | None) -> None:
        self._pinned[name] = target, fingerprint
        # These inputs may have been read before a change that `watch` has dealt with already,
        # when they were not there to be compared. So have it look again.
        if self._was_poked:
            self._context.poked.set()

    async def commit(self) -> str:
        """The user's commit as the inputs were read from it. A later one may have mended them."""
        confined = self._context.services.no_cross_namespace_refs
        return await current_commit(self._bundle, self._resolution.reader, confined)

    async def finish(self) -> None:
        if self._pinned:
            with error_context(""):
                await self._resolution.finish()

    async def watch(self) -> NoReturn:
        """Run beside the pass; raises Superseded once its inputs have changed."""
        context, spec = self._context, self._bundle.spec
        await asyncio.sleep(context.patience)
        pause = spec.interval_seconds
        while True:
            try:
                async with asyncio.timeout(pause):
                    await context.poked.wait()
            except TimeoutError:
                refresh = True
            else:
                context.poked.clear()
                refresh, self._was_poked = False, True
            try:
                await self._compare(list(self._pinned), refresh)
                await self._selection.compare()
            except ReconcileError:
                # Inputs that cannot be resolved are no newer intent, but they may hide one.
                pause = min(spec.retry_seconds, spec.interval_seconds)
            else:
                pause = spec.interval_seconds

    async def confirm(self, clusters: Iterable[str]) -> None:
        """Before a deletion or an adoption: ask the API server, since a watch can be behind.

        Raises Superseded if the Bundle or those clusters' inputs have changed, and ReconcileError
        if that cannot be told.
        """
        await self._context.confirm_current()
        pinned = [name for name in clusters if name in self._pinned]
        await self._selection.compare_only(pinned)
        await self._compare(pinned, refresh=False)

    async def confirm_fleet(self) -> None:
        """Before a cluster is left: the same for all clusters, and for which they are."""
        await self._context.confirm_current()
        await self._selection.compare()
        await self._compare(list(self._pinned), refresh=False)

    async def _compare(self, clusters: Iterable[str], refresh: bool) -> None:
        resolution, failure = self._begin(refresh), None
        # What has failed is tried in the same way again. An older lookup of a tag would succeed,
        # and end this pass for one that fails alike.
        retry = self._begin(True) if self._context.refresh and not refresh else resolution
        for target, fingerprint in map(self._pinned.__getitem__, clusters):
            try:
                with error_context(""):
                    inputs = await (resolution if fingerprint else retry).inputs(target)
                    if inputs.fingerprint != fingerprint:
                        raise Superseded
            except ReconcileError as exc:
                if fingerprint and exc.reason is Reason.POLICY_DENIED:
                    raise Superseded from None
                failure = failure or (exc if fingerprint else None)
        if failure:
            raise failure

    def _begin(self, refresh: bool) -> Resolution:
        services, bundle = self._context.services, self._bundle
        max_age = 0 if refresh else bundle.spec.interval_seconds
        return services.resolver.begin(
            bundle, self._context.reader, client=services.client, max_age=max_age
        )

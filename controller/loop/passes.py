"""One turn of one Bundle: its finalizer, its suspension, and the reconcile in between."""

import traceback
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog
from pydantic import ValidationError

from api.v1alpha1 import Bundle, BundleStatus, names
from api.v1alpha1.names import Reason
from controller.loop.cluster_pool import Clusters
from controller.loop.environment import Environment
from controller.loop.leftovers import Leftovers
from controller.loop.parsing import parse
from controller.loop.pass_context import ControllerPassContext, Turn
from controller.loop.siblings import Siblings
from controller.loop.status_writer import BundleWriter
from controller.runtime.informer import Key
from controller.watch.bundles import CachedBundle
from reconcile.bundle_refs import bundle_ref
from reconcile.errors import ReconcileError, Superseded, own_words
from reconcile.outcome import Outcome, Standing, Verdict
from reconcile.reconciler import run_pass
from reconcile.state.secrets import StateStore
from reconcile.status import summarize, while_suspended
from ssa.errors import ApiError
from ssa.objects import Object

_log = structlog.get_logger()

_NO_STATUS = BundleStatus()
# For a Bundle that the watch still shows, though it is gone or belongs to another shard.
_RECHECK_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class Next:
    """When the next pass is wanted."""

    interval: float
    # The longest delay of a retry.
    retry_interval: float
    retry: bool = False
    due_in: float | None = None


def log_bug(error: BaseException) -> None:
    """Logs where it happened but not its message, which could quote a secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error("internal error", error=type(error).__name__, stacktrace=frames)


class Passes:
    def __init__(self, env: Environment, clusters: Clusters) -> None:
        self._env = env
        self._clusters = clusters
        self._client = env.services.client
        self.leftovers = Leftovers(env)
        self.siblings = Siblings(env)
        # Bundles that may be newer than the watch has shown.
        self.in_doubt: set[Key] = set()
        # The UIDs of Bundles that were cleaned up, until the watch shows them gone.
        self._finalized: set[str] = set()

    async def run(self, key: Key, turn: Turn) -> Next | None:
        """None if no further pass is needed. Raises Superseded, or ReconcileError."""
        await self.leftovers.sweep(key)
        if (raw := await self._current(key)) is None:
            return Next(_RECHECK_SECONDS, _RECHECK_SECONDS) if self._env.bundles.get(key) else None
        writer = BundleWriter(self._client, self._env.bundles, key, raw)
        try:
            wanted = await self._pass(raw, writer, turn)
        except BaseException as exc:
            self.leftovers.suspects.add(key)
            if isinstance(exc, Superseded):
                self.in_doubt.add(key)
            raise
        finally:
            if writer.in_doubt:
                self.in_doubt.add(key)
        if wanted is None:
            self._clusters.release(key)
        return wanted

    async def report(self, key: Key, error: Exception) -> None:
        """Put a failure in status that the pass itself could not, if that is possible at all."""
        if isinstance(error, ReconcileError):
            _log.error("reconcile failed", error=error.message)
            verdict = Verdict.of(error)
        else:
            log_bug(error)
            message = f"internal error ({type(error).__name__}); report it, with the log"
            verdict = Verdict(Standing.FAILED, Reason.RECONCILIATION_FAILED, own_words(message))
        with suppress(ReconcileError, Superseded, ValidationError):
            if raw := await self._current(key):
                writer = BundleWriter(self._client, self._env.bundles, key, raw)
                await self._conclude(parse(raw)[0], writer, verdict)

    async def forget(self, key: Key, gone: CachedBundle) -> None:
        """Let go of a Bundle that left the watch; delete its state if its finalizer was forced."""
        self._clusters.release(key)
        self.in_doubt.discard(key)
        self.leftovers.suspects.discard(key)
        if gone.intent.uid in self._finalized:
            return self._finalized.remove(gone.intent.uid)
        try:
            live = await self._client.get(bundle_ref(*key))
            # It may have moved to another shard, or been restored from a backup with its status.
            if live is None:
                await StateStore(self._client, parse(gone.raw())[0]).sweep()
            elif live["metadata"]["uid"] != gone.intent.uid:
                self.leftovers.suspects.add(key)
        except ApiError as exc:
            _log.error("the state of a deleted Bundle is left behind", error=exc.message)

    async def _current(self, key: Key) -> Object | None:
        if key in self.in_doubt:
            live, cached = await self._env.bundles.read(key), self._env.bundles.get(key)
            if cached and (live is None or live["metadata"]["uid"] != cached.intent.uid):
                return None
            self.in_doubt.discard(key)
        return self._env.bundles.raw(key)

    async def _pass(self, raw: Object, writer: BundleWriter, turn: Turn) -> Next | None:
        bundle, problem = parse(raw)
        spec, deleted = bundle.spec, bundle.metadata.deletion_timestamp is not None
        if deleted and names.FINALIZER not in bundle.metadata.finalizers:
            return None
        # A new Bundle has a render ahead of its first write, and need not wait for the finalizer.
        meanwhile = bundle.status == _NO_STATUS and not (deleted or problem or spec.suspend)
        if not (deleted or meanwhile):
            await writer.finalizer(True)
        if spec.suspend and not deleted:
            if (status := while_suspended(bundle)) != bundle.status:
                await writer.status(status)
            return None
        if problem and not deleted:
            verdict = Verdict(Standing.STALLED, Reason.INVALID_SPEC, own_words(problem))
            await self._conclude(bundle, writer, verdict)
            return None
        context = ControllerPassContext(
            self._env, self._clusters, bundle, writer, turn, self.siblings
        )
        async with writer.adding_finalizer() if meanwhile else nullcontext():
            summary = await run_pass(bundle, context)
        if summary is None:
            self._finalized.add(bundle.metadata.uid)
            await writer.finalizer(False)
            return None
        context.settle(summary.status)
        # A Bundle that comes with our finalizer and no status was restored from a backup.
        was_restored = (
            names.FINALIZER in bundle.metadata.finalizers and not bundle.status.conditions
        )
        if context.may_have_leftovers or was_restored:
            self.leftovers.suspects.add((bundle.namespace, bundle.name))
        if not bundle.status.history or context.may_have_leftovers:
            await self.leftovers.sweep((bundle.namespace, bundle.name))
        return Next(spec.interval_seconds, spec.retry_seconds, summary.retry, summary.due_in)

    async def _conclude(self, bundle: Bundle, writer: BundleWriter, verdict: Verdict) -> None:
        summary = summarize(bundle, bundle.status, Outcome(verdict), datetime.now(UTC))
        if summary.status != bundle.status:
            await writer.status(summary.status)
        for notice in summary.notices:
            self._env.notify({"metadata": bundle.metadata.dump()}, notice)

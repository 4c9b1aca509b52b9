"""Reads what the controller stored about a Bundle, as far as the user's rights allow."""

from dataclasses import dataclass, field, replace

from api.v1alpha1 import Bundle, BundleSpec, ClusterStatus, HistoryEntry, TargetStatus
from api.v1alpha1.names import Reason
from controller.inspection import verdict
from controller.inspection.subject import owner_of
from reconcile.bundle_refs import ref_of
from reconcile.diff.offline import compare
from reconcile.diff.report import Report, Veil
from reconcile.errors import ReconcileError, StateError
from reconcile.revision import NOTHING, Revision
from reconcile.state import progress
from reconcile.state.secrets import StateStore
from ssa.client import Client
from ssa.objects import Ref


@dataclass(frozen=True, slots=True)
class StoredRevisions:
    # By id, newest first.
    revisions: dict[str, Revision]
    # Why a revision of the history is missing from them.
    problem: str
    # Whether the missing ones may have put secret values into ordinary objects.
    blind: bool
    # The id of each stored digest.
    ids: dict[str, str] = field(default_factory=dict)

    async def revision(self, digest: str) -> Revision:
        """As the store answers, with no request: planning reads through this."""
        if (found := self.revisions.get(self.ids.get(digest, ""))) is None:
            raise StateError(Reason.RECONCILIATION_FAILED, self.problem)
        return found

    def veil(self, *more: Revision) -> Veil:
        return Veil([*more, *self.revisions.values()], blind=self.blind)


async def read_revisions(client: Client, bundle: Bundle, target: TargetStatus) -> StoredRevisions:
    store = StateStore(client, bundle)
    revisions, problem = {}, ""
    for entry in target.history or ():
        try:
            revisions[entry.id] = await store.revision(entry.digest)
        except ReconcileError as error:
            problem = problem or error.message
    had_secrets = any(e.secret_values for e in target.history or () if e.id not in revisions)
    blind = had_secrets or (bool(problem) and _may_use_secrets(bundle.spec))
    ids = {entry.digest: entry.id for entry in target.history or ()}
    return StoredRevisions(revisions, problem, blind, ids)


async def read_inventory(client: Client, bundle: Bundle, target: TargetStatus) -> list[Ref]:
    if not isinstance(target, ClusterStatus):
        return progress.refs(bundle.status.inventory) if target is bundle.status else []
    digest = target.inventory_digest
    return await StateStore(client, bundle).inventory(digest) if digest else []


def _may_use_secrets(spec: BundleSpec) -> bool:
    """The first release did not note it for each revision."""
    kinds = {entry.kind for instance in spec.instances or () for entry in instance.values_from}
    queries = spec.runtime and (spec.runtime.files or spec.runtime.values)
    return bool("Secret" in kinds or spec.decryption or queries)


def changes_of(
    bundle: Bundle, cluster: str, target: TargetStatus, entry: HistoryEntry, stored: StoredRevisions
) -> Report | None:
    """How a revision differs from the last good one before it; None if either is unreadable."""
    earlier = verdict.last_good_before(target.history or [], entry)
    base = stored.revisions.get(earlier.id) if earlier else NOTHING
    if base is None or (revision := stored.revisions.get(entry.id)) is None:
        return None
    entries = compare(base, revision, bundle.spec, owner_of(bundle), rollback=bool(entry.rollback))
    remarks = [] if earlier else ["no earlier revision that succeeded is stored"]
    return stored.veil(revision).report(ref_of(bundle), cluster, entries, remarks)


def way_back(
    bundle: Bundle,
    target: TargetStatus,
    entry: HistoryEntry,
    stored: StoredRevisions,
    instance: str | None,
) -> Report | None:
    """What a rollback to `entry` changes of the newest revision; None if either is unreadable."""
    newest = stored.revisions.get((target.history or [entry])[0].id)
    if newest is None or (revision := stored.revisions.get(entry.id)) is None:
        return None
    entries = compare(newest, revision, bundle.spec, owner_of(bundle), rollback=True)
    report = stored.veil().report(ref_of(bundle), "", entries)
    changes = (change for change in report.changes if instance in (None, change.instance))
    return replace(report, changes=tuple(changes))

"""Whether an object may be deleted. Pure. Every deletion of an applied object asks `rule`.

Kubernetes deletes more than it is told to: a Namespace's contents, a CRD's resources, an owner's
dependents. `casualties.py` finds those among them that somebody would miss, and `deletion_gate.py`
puts the two together.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from api.v1alpha1 import names
from reconcile.cluster.ownership import is_kept, is_left_alone
from reconcile.kinds import CRD, NAMESPACE, PVC, STATEFUL_SET, VOLUMES
from reconcile.render.namespaces import defined_kind
from reconcile.revision import Owner, digest_of
from reconcile.text.messages import join_first
from ssa.objects import Object, Ref, annotations, marked

# A deletion names the version that was judged, and the object may be written meanwhile.
DELETION_TRIES = 5


class Purpose(Enum):
    # It is no longer rendered, or it is a hook's helper whose Jobs have run.
    PRUNE = auto()
    # The Bundle is deleted or leaves the cluster, which is a yes to deleting its own volumes.
    UNINSTALL = auto()
    # Another object is to take its place: by `force`, or for the next run of a hook.
    RECREATE = auto()


class Fate(Enum):
    DELETE = auto()
    # Left in the cluster, and no longer the Bundle's concern.
    RELEASE = auto()
    # Left in the cluster and in the inventory, until someone confirms the deletion.
    HOLD = auto()
    # Left in the cluster and in the inventory, for as long as it is annotated to be left alone.
    LEAVE = auto()


class Concern(Enum):
    # Annotated to be kept, or still rendered. No confirmation overrides that.
    KEPT = auto()
    DATA = auto()
    FOREIGN = auto()
    # A whole kind that could not be listed.
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Casualty:
    """Something that would be deleted along with an object."""

    ref: Ref
    concern: Concern
    # Whether it goes only because it is in a Namespace that the object owns.
    is_bystander: bool = False

    def __str__(self) -> str:
        unknown = self.concern is Concern.UNKNOWN
        return f"any {self.ref.kind or self.ref.group} (not listable)" if unknown else str(self.ref)


@dataclass(frozen=True, slots=True)
class Ruling:
    ref: Ref
    fate: Fate
    # Why it is not simply deleted, as a clause. Empty if that is nobody's concern.
    why: str = ""
    along: tuple[Casualty, ...] = ()
    # Whether it is a StatefulSet that must let go of its PersistentVolumeClaims first.
    detaches_claims: bool = False

    @property
    def loses_data(self) -> bool:
        return self.ref.group_kind in VOLUMES or any(c.concern is Concern.DATA for c in self.along)

    def tokens(self, action: str) -> frozenset[str]:
        """What an approver must have seen: the object, and what goes along with it.

        Volumes count one by one. Other objects count by kind, since an operator may make and
        delete them all the time, and no approval would ever be current.
        """
        along = (c.ref.id if c.concern is Concern.DATA else c.ref.group_kind for c in self.along)
        return frozenset(digest_of([action, self.ref.id, what], 10) for what in ("", *along))


@dataclass(frozen=True, slots=True)
class Consent:
    """What the gates have allowed a plan to destroy."""

    # Whether every deletion and recreation needs an approval.
    required: bool = False
    # The tokens of the approved plan. None for an approval of the first release, which has none.
    approved: frozenset[str] | None = frozenset()

    def permits(self, ruling: Ruling, action: str) -> bool:
        if ruling.fate is Fate.DELETE and (self.approved is None or not self.required):
            return True
        if ruling.fate not in (Fate.DELETE, Fate.HOLD):
            return False
        return not ruling.along if self.approved is None else ruling.tokens(action) <= self.approved


def rule(
    live: Object,
    purpose: Purpose,
    owner: Owner,
    *,
    rendered: Object | None = None,
    staying: Collection[Ref] = (),
    along: Sequence[Casualty] = (),
) -> Ruling:
    """`rendered` is the object as it was last rendered, and `staying` what must survive."""
    ref, versions = Ref.of(live), [live, *filter(None, [rendered])]
    recreating = purpose is Purpose.RECREATE
    if not recreating and (Owner.of(live) != owner or _is_needed(live, staying)):
        return Ruling(ref, Fate.RELEASE)
    if is_left_alone(live):
        fate = Fate.RELEASE if purpose is Purpose.UNINSTALL else Fate.LEAVE
        return Ruling(ref, fate, f"it is annotated {names.RECONCILE}=disabled")
    confirmed = _asks_to_be_replaced(versions) if recreating else is_confirmed(live)
    if any(map(is_kept, versions)) and not (recreating and confirmed):
        why = f"it is annotated {names.ACTION_PRUNE}=disabled" if recreating else ""
        return Ruling(ref, Fate.RELEASE, why)
    if "deletionTimestamp" in live["metadata"]:
        return Ruling(ref, Fate.DELETE)
    detaches = _must_detach_claims(live, purpose, along)
    along = tuple(c for c in along if not (detaches and c.ref.group_kind == PVC))
    if kept := [c for c in along if c.concern is Concern.KEPT]:
        why = f"it would take along {_listed(kept)}, which must stay"
        return Ruling(ref, Fate.RELEASE, why, tuple(kept))
    holds_data = ref.group_kind in VOLUMES
    clauses = ["holds data"] * holds_data + [f"takes along {_listed(along)}"] * bool(along)
    why = f"it {' and '.join(clauses)}" if clauses else ""
    if confirmed or not why:
        fate = Fate.DELETE
    elif purpose is Purpose.UNINSTALL:
        # Nobody is there to ask once the Bundle is gone, so what is not its own is kept.
        contains = ref.group_kind in (NAMESPACE, CRD)
        foreign = any(contains or c.is_bystander or c.concern is not Concern.DATA for c in along)
        fate = Fate.RELEASE if foreign else Fate.DELETE
    else:
        fate = Fate.HOLD
    return Ruling(ref, fate, why, along, detaches)


def grounds_for_recreation(live: Object) -> tuple[object, ...]:
    """All that anybody can change about an object, and that bears on whether it is recreated."""
    annotated = is_left_alone(live), is_kept(live), _asks_to_be_replaced([live])
    return live["metadata"].get("uid"), Owner.of(live), *annotated


def is_confirmed(live: Object) -> bool:
    return marked(live, names.ACTION_PRUNE, "enabled")


def deletes_its_claims(obj: Object) -> bool:
    """Whether it is a StatefulSet whose PersistentVolumeClaims go with it."""
    if Ref.of(obj).group_kind != STATEFUL_SET:
        return False
    policy = (obj.get("spec") or {}).get("persistentVolumeClaimRetentionPolicy") or {}
    return bool(policy.get("whenDeleted") == "Delete")


def _is_needed(live: Object, staying: Collection[Ref]) -> bool:
    ref = Ref.of(live)
    # An id with a stray namespace can name a cluster-scoped object that stays.
    if ref in staying:
        return True
    if ref.group_kind == NAMESPACE:
        return any(other.namespace == ref.name for other in staying)
    kind = defined_kind(live)
    return bool(kind) and any(other.group_kind == kind for other in staying)


def _asks_to_be_replaced(versions: Sequence[Object]) -> bool:
    """`spec.force` speaks of all objects. This annotation, or being a hook's run, speaks of one."""
    forced = any(marked(obj, names.ACTION_FORCE, "enabled") for obj in versions)
    return forced or names.HOOK_RUN in annotations(versions[0])


def _must_detach_claims(live: Object, purpose: Purpose, along: Sequence[Casualty]) -> bool:
    if Ref.of(live).group_kind != STATEFUL_SET:
        return False
    claims = [casualty for casualty in along if casualty.ref.group_kind == PVC]
    if purpose is Purpose.RECREATE:
        return bool(claims) or deletes_its_claims(live)
    return any(claim.concern is Concern.KEPT for claim in claims)


def _listed(casualties: Sequence[Casualty]) -> str:
    return join_first(casualties, 3, ", ")

"""Whose an object is, and what a Bundle may therefore do to it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from api.v1alpha1 import BundleSpec, names
from reconcile.kinds import CRD, NAMESPACE, PV, PVC
from reconcile.revision import Owner
from reconcile.text import selector
from ssa.apply import ApplyOptions
from ssa.client import Client
from ssa.errors import ApiError
from ssa.managed_fields.tree import entries
from ssa.objects import Object, Ref, annotations, labels, marked
from ssa.pointer import mapping

# The label prefix of each kind of owner, with the API version it is read by.
_OWNERS = (
    (names.GROUP, names.API_VERSION, names.KIND),
    ("helm.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io/v2", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "kustomize.toolkit.fluxcd.io/v1", "Kustomization"),
)
_FLUX_LABELS = tuple(f"{p}/{key}" for p, _, _ in _OWNERS[1:] for key in ("name", "namespace"))
_HELM_ANNOTATIONS = ("meta.helm.sh/release-name", "meta.helm.sh/release-namespace")
_FORMER_MANAGERS = ("timoni", "helm", "helm-controller", "kustomize-controller")
# Earlier versions adopted objects and left these their fields. Removing the fields at once would
# restart Pods when the controller is upgraded, so it waits for the object's next change.
_ARGO_CD_MANAGERS = ("argocd-controller", "argocd-application-controller")
# These run to an end. The other objects of a hook only help them.
RUNNERS = {("batch", "Job"), ("", "Pod")}
# Recreating one of these loses data, so `spec.force` alone does not allow it.
HOLDS_DATA = {PVC, PV, NAMESPACE, CRD}


async def other_owner(
    clients: Sequence[Client], owner: Owner, live: Object, desired: Object | None = None
) -> Ref | None:
    """The live Bundle, HelmRelease or Kustomization, other than `owner`, that claims the object."""
    for claimant in _claimants(live, owner.labels | (labels(desired) if desired else {})):
        if await still_claims(clients, claimant, Ref.of(live)):
            return claimant
    return None


def _claimants(live: Object, ours: Mapping[str, str]) -> Iterator[Ref]:
    """The owners that the object's labels name, and `ours` do not."""
    marks = labels(live)
    for prefix, api_version, kind in _OWNERS:
        keys = f"{prefix}/namespace", f"{prefix}/name"
        if all(map(marks.get, keys)) and any(marks[key] != ours.get(key) for key in keys):
            yield Ref.to(api_version, kind, marks[keys[0]], marks[keys[1]])


def _objections(ours: Mapping[str, str], live: Object) -> set[str]:
    found = {f"given to {claimant}" for claimant in _claimants(live, ours)}
    return found | {"annotated to be left alone"} if is_left_alone(live) else found


async def still_claims(clients: Sequence[Client], claimant: Ref, ref: Ref | None) -> bool:
    """Whether `claimant` exists and, if it is a Bundle, has not let go of `ref`."""
    for client in dict.fromkeys(clients):
        try:
            found = await client.get(claimant)
        except ApiError as exc:
            if exc.status == 403:
                return True
            raise
        if found is None:
            continue
        status = found.get("status") or {}
        is_fleet = status.get("clusters") or status.get("summaries")
        if claimant.kind != names.KIND or ref is None or is_fleet:
            return True
        entries = (status.get("inventory") or {}).get("entries") or ()
        if any(entry["id"] == ref.id for entry in entries):
            return True
    return False


async def rival(
    clients: Sequence[Client], owner: Owner, live: Object, desired: Object
) -> Ref | None:
    """Who stands in the way of applying `desired`. A one-off object that exists is not written."""
    return None if is_one_off(desired) else await other_owner(clients, owner, live, desired)


def was_applied_by(live: Object, owner: Owner) -> bool:
    """Whether the Bundle wrote this very object, even if somebody removed its labels since."""
    if (labelled := Owner.of(live)) is not None:
        return labelled == owner
    entries = live["metadata"].get("managedFields") or ()
    return any(entry.get("manager") == names.FIELD_MANAGER for entry in entries)


def conflict(ref: Ref, claimant: Ref) -> str:
    return f"{ref} belongs to {claimant}; remove it there, or set spec.adopt to take it over"


def is_one_off(obj: Object) -> bool:
    return marked(obj, names.ACTION_ONE_OFF, "enabled")


def is_waited_for(obj: Object) -> bool:
    return not marked(obj, names.ACTION_WAIT, "disabled")


def is_kept(live: Object) -> bool:
    """Whether the object must outlive its place in the Bundle."""
    return marked(live, names.ACTION_PRUNE, "disabled") or names.PREEXISTING in annotations(live)


def is_left_alone(live: Object) -> bool:
    """Whether somebody has asked, on the live object, that nothing touches it for now."""
    return marked(live, names.RECONCILE, "disabled")


def is_kept_by_anyone(obj: Object) -> bool:
    """For an object that would be deleted along with another. Flux's and Helm's words count too."""
    others = ("kustomize.toolkit.fluxcd.io/prune", "disabled"), ("helm.sh/resource-policy", "keep")
    return is_kept(obj) or is_left_alone(obj) or any(marked(obj, *pair) for pair in others)


def names_other_owner(obj: Object, owner: Owner) -> bool:
    """Whether its labels name another Bundle, a HelmRelease or a Kustomization."""
    return Owner.of(obj) not in (None, owner) or any(key in labels(obj) for key in _FLUX_LABELS)


def takes_labels_only(spec: BundleSpec, owner: Owner, live: Object, desired: Object) -> bool:
    """A one-off object is never applied, but its former owner must not go on to delete it."""
    is_wanted = spec.adopt and is_one_off(desired) and not is_left_alone(live)
    return is_wanted and any(_claimants(live, owner.labels | labels(desired)))


def labels_on_adoption(owner: Owner, desired: Object) -> dict[str, str | None]:
    """As a merge patch."""
    return {key: labels(desired).get(key) for key in _FLUX_LABELS} | owner.labels


def keep_set_by_others(live: Object) -> dict[str, str]:
    """The annotation that keeps the object, if no render has put it there."""
    is_theirs = any(
        f"f:{names.ACTION_PRUNE}" in mapping(entry, "fieldsV1", "f:metadata", part)
        for entry in entries(live)
        if entry.get("manager") != names.FIELD_MANAGER
        for part in ("f:annotations", "f:labels")
    )
    return keep_annotation(live) if is_theirs else {}


def keep_annotation(rendered: Object | None) -> dict[str, str]:
    """A one-off object is never written again, so this may be rendered and not be live."""
    kept = rendered is not None and marked(rendered, names.ACTION_PRUNE, "disabled")
    return {names.ACTION_PRUNE: "disabled"} if kept else {}


def protection(live: Object, new_owner: Owner) -> dict[str, str]:
    """The annotations that an object must have after it has changed hands."""
    former = Owner.of(live)
    if former == new_owner:
        return {}
    marks = {}
    # A Namespace that no Bundle created holds other people's objects.
    is_namespace = Ref.of(live).group_kind == ("", "Namespace")
    if is_namespace and (former is None or names.PREEXISTING in annotations(live)):
        marks[names.PREEXISTING] = "true"
    # All Bundles share a field manager, so the new one's apply would remove this annotation.
    if former and marked(live, names.ACTION_PRUNE, "disabled"):
        marks[names.ACTION_PRUNE] = "disabled"
    return marks


def ignored_paths(spec: BundleSpec, desired: Object) -> tuple[str, ...]:
    rules = (rule for rule in spec.drift.ignore if selector.matches(rule.target, desired))
    return tuple(path for rule in rules for path in rule.paths)


def apply_options(spec: BundleSpec, desired: Object) -> ApplyOptions:
    forced = spec.force and Ref.of(desired).group_kind not in HOLDS_DATA
    return ApplyOptions(
        manager=names.FIELD_MANAGER,
        force=forced or marked(desired, names.ACTION_FORCE, "enabled"),
        create_only=is_one_off(desired),
        take_over=_FORMER_MANAGERS,
        take_over_on_change=_ARGO_CD_MANAGERS,
        drop_labels=tuple(key for key in _FLUX_LABELS if key not in labels(desired)),
        drop_annotations=tuple(key for key in _HELM_ANNOTATIONS if key not in annotations(desired)),
        # The empty pointer exempts an object from drift repair, not from upgrades.
        ignore=tuple(filter(None, ignored_paths(spec, desired))),
        owner_labels=(names.OWNER_NAME, names.OWNER_NAMESPACE),
        objections=partial(_objections, labels(desired)),
    )

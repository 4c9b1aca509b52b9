"""spec.dependsOn: what must be ready before a revision starts, and gone before a deletion."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from api.v1alpha1 import Bundle, Dependency, KubeConfig, names
from api.v1alpha1.names import Reason
from reconcile.bundle_refs import bundle_ref
from reconcile.cluster.selection import select_one
from reconcile.conditions import is_stale
from reconcile.context import PassContext
from reconcile.errors import TerminalError, error_context, own_words
from reconcile.health import cel
from reconcile.outcome import Standing, Verdict
from reconcile.reader import Reader
from reconcile.text.messages import join_first
from ssa.errors import UnknownKindError
from ssa.objects import Object, Ref, condition
from ssa.readiness import assess

_BUNDLE = names.GROUP, names.KIND
# `kubectl delete a b` deletes one after the other: this long, a dependent may still follow.
_DELETED_TOGETHER = timedelta(seconds=5)


def needed_by(bundle: Bundle) -> list[Ref]:
    return [_ref(dependency, bundle.namespace) for dependency in bundle.spec.depends_on]


def bundles_needed_by(bundle: Object) -> list[Ref]:
    """The Bundles in the dependsOn of a Bundle as the API server returns it."""
    namespace = bundle["metadata"]["namespace"]
    entries = map(Dependency.model_validate, bundle["spec"].get("dependsOn") or ())
    return [ref for d in entries if (ref := _ref(d, namespace)).group_kind == _BUNDLE]


def _ref(dependency: Dependency, namespace: str) -> Ref:
    namespace = dependency.namespace or namespace
    return Ref.to(dependency.api_version, dependency.kind, namespace, dependency.name)


async def check_references(bundle: Bundle, context: PassContext) -> None:
    await check_graph(bundle, context.reader, context.services.no_cross_namespace_refs)


async def check_graph(bundle: Bundle, reader: Reader, confined: bool) -> None:
    """Raises TerminalError for a dependency that is out of bounds, or that leads back here."""
    refs = needed_by(bundle)
    if confined and (foreign := [ref for ref in refs if ref.namespace != bundle.namespace]):
        raise TerminalError(
            Reason.ACCESS_DENIED,
            f"dependsOn {join_first(foreign)}: references to other namespaces are blocked by "
            "--no-cross-namespace-refs",
        )
    me = bundle_ref(bundle.namespace, bundle.name)
    first = [ref for ref in refs if ref.group_kind == _BUNDLE]
    if path := await _path(reader, first, me, confined):
        cycle = " -> ".join(f"{ref.namespace}/{ref.name}" for ref in (me, *path))
        message = f"dependsOn has a cycle: {cycle}; remove one of these dependencies"
        raise TerminalError(Reason.DEPENDENCY_NOT_READY, message)


async def _path(reader: Reader, first: list[Ref], goal: Ref, confined: bool) -> list[Ref]:
    """The shortest chain of dependencies from one of `first` to `goal`, if there is one."""
    paths = [[ref] for ref in first]
    seen = set(first)
    for path in paths:
        if path[-1] == goal:
            return path
        with error_context(path[-1]):
            found = await reader.get(path[-1])
        for ref in bundles_needed_by(found) if found else ():
            if ref not in seen and not (confined and ref.namespace != goal.namespace):
                seen.add(ref)
                paths.append([*path, ref])
    return []


async def unmet(
    bundle: Bundle,
    context: PassContext,
    revisions: Mapping[Ref, str],
    joining: KubeConfig | None = None,
) -> Verdict | None:
    """The wait for dependencies that are not ready. `revisions` are of the sources to apply.

    `joining` leads to a cluster on which the Bundle has nothing yet.
    """
    problems = []
    for dependency in bundle.spec.depends_on:
        ref, reader = await _locate(bundle, context, dependency)
        with error_context(f"dependency {ref}"):
            found = await reader.get(ref)
            if found is None:
                problem = await _absence(context, ref)
            elif dependency.ready_expr:
                ready = await cel.is_ready(dependency.ready_expr, bundle.dump(), found)
                problem = "" if ready else "does not satisfy readyExpr"
            else:
                problem = _not_ready(found) or _behind(found, revisions)
                is_sibling = (ref.group_kind, ref.namespace) == (_BUNDLE, bundle.namespace)
                if joining and is_sibling and not problem:
                    problem = await _yet_to_reach(found, joining, reader)
        if problem:
            problems.append(f"dependency {ref} {problem}")
    if not problems:
        return None
    return Verdict(Standing.WAITING, Reason.DEPENDENCY_NOT_READY, own_words(join_first(problems)))


async def _locate(
    bundle: Bundle, context: PassContext, dependency: Dependency
) -> tuple[Ref, Reader]:
    """Outside its namespace a Bundle sees only what its own identity may, and other Bundles."""
    ref = _ref(dependency, bundle.namespace)
    with error_context(f"dependency {ref}"):
        try:
            resource = await context.services.client.resource(ref.group, "", ref.kind)
        except UnknownKindError:
            return ref, context.home_reader
    if not resource.namespaced:
        return Ref.to(ref.api_version, ref.kind, "", ref.name), context.home_reader
    near = ref.namespace == bundle.namespace
    is_bundle = ref.group_kind == _BUNDLE and not dependency.ready_expr
    return ref, context.reader if near or is_bundle else context.home_reader


async def _absence(context: PassContext, ref: Ref) -> str:
    try:
        await context.services.client.resource(ref.group, ref.version, ref.kind)
    except UnknownKindError:
        return (
            f"does not exist: {ref.api_version} has no kind {ref.kind} yet; "
            "install its CRD, or correct the dependency's apiVersion"
        )
    return "does not exist"


def _is_static(obj: Object) -> bool:
    """Whether it is one of the few Flux objects that never get a status."""
    if obj["kind"] == "HelmRepository":
        return bool((obj.get("spec") or {}).get("type") == "oci")
    return obj["kind"] in ("Alert", "Provider")


def _not_ready(obj: Object) -> str:
    """Says that it is not, and by which reason, but quotes no message of another owner."""
    ready = condition(obj, "Ready")
    if is_stale(obj):
        return "has not caught up with its latest change"
    if not ready and _is_static(obj) and "deletionTimestamp" not in obj["metadata"]:
        return ""
    flux_like = Ref.of(obj).group.endswith(".fluxcd.io")
    is_ready = ready.get("status") == "True" if ready else not flux_like
    if is_ready and assess(obj).ready:
        return ""
    reason = ready.get("reason") if ready and not is_ready else None
    return f"is not ready ({reason})" if reason else "is not ready"


def _behind(obj: Object, revisions: Mapping[Ref, str]) -> str:
    """Two objects that share a source go through each of its revisions in order."""
    for source, revision in revisions.items():
        if not _has_applied(obj, source, revision):
            return f"has not applied revision {revision} of {source} yet"
    return ""


async def _yet_to_reach(dependency: Object, joining: KubeConfig, reader: Reader) -> str:
    """One label wakes both Bundles, and the dependency is Ready until its pass has begun."""
    if not dependency["spec"].get("clusterSelectors"):
        return ""
    try:
        other = Bundle.model_validate(dependency)
    except ValidationError:
        return "is not valid"
    cluster = await select_one(other, reader, joining)
    if cluster is None or any(c.name == cluster.name for c in other.status.every_cluster()):
        return ""
    return f"has not reached cluster {cluster.name} yet"


def _has_applied(obj: Object, source: Ref, revision: str) -> bool:
    """True also if the object does not use the source, or does not say what it has applied."""
    ref, spec, status = Ref.of(obj), obj.get("spec") or {}, obj.get("status") or {}

    def is_source(link: Object | None) -> bool:
        link = link or {}
        named = link.get("kind"), link.get("namespace") or ref.namespace, link.get("name")
        return named == (source.kind, source.namespace, source.name)

    if ref.group_kind == _BUNDLE:
        return bool((status.get("sourceRevisions") or {}).get(str(source), revision) == revision)
    if ref.group_kind == ("kustomize.toolkit.fluxcd.io", "Kustomization"):
        return not is_source(spec.get("sourceRef")) or status.get("lastAppliedRevision") == revision
    if ref.group_kind == ("helm.toolkit.fluxcd.io", "HelmRelease"):
        chart = (spec.get("chart") or {}).get("spec") or {}
        by_revision = chart.get("reconcileStrategy") == "Revision" and is_source(
            chart.get("sourceRef")
        )
        if by_revision or is_source(spec.get("chartRef")):
            # helm-controller appends this much of the revision to the chart's version.
            short = revision.rpartition(":")[2][:12]
            return short in str(status.get("lastAttemptedRevision"))
    return True


async def dependents_first(bundle: Bundle, context: PassContext) -> Verdict | None:
    """The wait of a Bundle being deleted for the dependents that are being deleted with it."""
    assert bundle.metadata.deletion_timestamp is not None
    patient_until = datetime.fromisoformat(bundle.metadata.deletion_timestamp) + _DELETED_TOGETHER
    confined = context.services.no_cross_namespace_refs
    needed = bundles_needed_by(bundle.dump())
    leaving, staying = [], []
    for ref in await context.dependents():
        if confined and ref.namespace != bundle.namespace:
            continue
        with error_context(ref):
            found = await context.reader.get(ref)
        # In a cycle each would wait for the other for ever.
        if found is None or await _path(context.reader, needed, ref, confined):
            continue
        if "deletionTimestamp" not in found["metadata"]:
            staying.append(ref)
        # Without the finalizer it is cleaned up, whatever else may keep it.
        elif names.FINALIZER in (found["metadata"].get("finalizers") or ()):
            leaving.append(ref)
    reason = Reason.DEPENDENCY_NOT_READY
    if leaving:
        return Verdict(
            Standing.WAITING,
            reason,
            own_words(f"waiting for the deletion of {join_first(leaving)}"),
        )
    if staying and datetime.now(UTC) < patient_until:
        message = f"waiting to see whether {join_first(staying)} is deleted too"
        return Verdict(Standing.WAITING, reason, own_words(message), patient_until)
    return None

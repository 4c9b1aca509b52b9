"""spec.clusterSelectors: which Secrets and ConfigMaps beside a Bundle stand for its clusters."""

import re
from collections.abc import Awaitable, Callable, Iterable

from api.v1alpha1 import (
    Bundle,
    BundleSpec,
    Cluster,
    KubeConfig,
    LabelSelector,
    LocalRef,
    SecretKeyRef,
    names,
)
from api.v1alpha1.fleet import MAX_CLUSTERS
from api.v1alpha1.names import Reason
from reconcile.cluster.connect import DEFAULT_KEYS
from reconcile.concurrency import each
from reconcile.errors import TerminalError, bookkeeping
from reconcile.reader import Reader
from ssa.client import Client
from ssa.objects import Object, Ref, labels

# The names of the objects in the Bundle's namespace that have a kind and match a label selector.
Lister = Callable[[str, str], Awaitable[Iterable[str]]]

_KINDS = ("Secret", "ConfigMap")
_CLUSTER_API_NAME = "cluster.x-k8s.io/cluster-name"
_CLUSTER_NAME = re.compile(r"[a-z0-9]([-_.a-z0-9]{0,61}[a-z0-9])?")
_WORD = r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9][-.a-z0-9]*/)?{_WORD}")
_LABEL_VALUE = re.compile(f"({_WORD})?")
# Objects that are no kubeconfig may match as well, but not without end: each has to be read.
_MAX_MATCHES = 8 * MAX_CLUSTERS
_READS_AT_ONCE = 16


async def select(bundle: Bundle, list_names: Lister, reader: Reader) -> list[Cluster]:
    """All the clusters that match, or ReconcileError: a part must never pass for the whole."""
    return among(bundle.spec, await _matching(bundle, list_names, reader))


async def matching_in(client: Client, bundle: Bundle) -> list[Object]:
    """For a command, which watches nothing: the objects that the selectors match now."""

    async def list_names(kind: str, query: str) -> list[str]:
        found = await client.list(
            "v1", kind, bundle.namespace, label_selector=query, metadata_only=True
        )
        return [obj["metadata"]["name"] for obj in found]

    return await _matching(bundle, list_names, client)


async def select_one(bundle: Bundle, reader: Reader, kube_config: KubeConfig) -> Cluster | None:
    """The cluster that this kubeconfig stands for, if a selector matches it and no entry has it."""
    kind, name = _source(kube_config)
    if any(_source(listed.kube_config) == (kind, name) for listed in bundle.spec.clusters or ()):
        return None
    found = await _read(reader, Ref.to("v1", kind, bundle.namespace, name))
    return _cluster(bundle.spec, found) if found else None


def among(spec: BundleSpec, objects: Iterable[Object]) -> list[Cluster]:
    """In the order of the rollout. A listed cluster goes before a selected one of its name."""
    listed = spec.clusters or []
    names_taken = {cluster.name for cluster in listed}
    sources_taken = {_source(cluster.kube_config) for cluster in listed}
    found: dict[str, Cluster] = {}
    for obj in objects:
        cluster = _cluster(spec, obj)
        if not cluster or cluster.name in names_taken:
            continue
        if _source(cluster.kube_config) not in sources_taken:
            _require_usable_name(cluster, found.get(cluster.name))
            found[cluster.name] = cluster
    if (count := len(listed) + len(found)) > MAX_CLUSTERS:
        raise TerminalError(
            Reason.INVALID_SPEC,
            f"clusterSelectors bring the Bundle to {count} clusters, and the limit is "
            f"{MAX_CLUSTERS}; narrow them, or split the Bundle",
        )
    groups = [entry.group for entry in spec.cluster_selectors or ()]

    def turn(cluster: Cluster) -> tuple[int, int | None, str]:
        return groups.index(cluster.group), _first_match(spec, cluster.labels), cluster.name

    return sorted(found.values(), key=turn)


def queries(spec: BundleSpec) -> list[str]:
    """Each selector as the API server takes it. Raises TerminalError for an impossible label."""
    return [
        _query(entry.selector, f"clusterSelectors[{index}]")
        for index, entry in enumerate(spec.cluster_selectors or ())
    ]


def _query(selector: LabelSelector, where: str) -> str:
    def checked(text: str, syntax: re.Pattern[str], what: str) -> str:
        if not syntax.fullmatch(text):
            problem = f"{text!r} cannot be a label's {what}; use letters, digits, '-', '_' and '.'"
            raise TerminalError(Reason.INVALID_SPEC, f"{where}: {problem}")
        return text

    terms = [(key, "In", [value]) for key, value in sorted(selector.match_labels.items())]
    terms += [(r.key, r.operator, r.values) for r in selector.match_expressions]
    # Every pass writes state Secrets, which must not wake the Bundle.
    parts = [f"!{names.STATE_OF}"]
    for key, operator, values in terms:
        checked(key, _LABEL_KEY, "key")
        if values:
            listed = ",".join(checked(value, _LABEL_VALUE, "value") for value in values)
            parts.append(f"{key} {operator.lower()} ({listed})")
        else:
            parts.append(key if operator == "Exists" else f"!{key}")
    return ",".join(parts)


async def _matching(bundle: Bundle, list_names: Lister, reader: Reader) -> list[Object]:
    refs: set[Ref] = set()
    for index, query in enumerate(queries(bundle.spec)):
        for kind in _KINDS:
            with bookkeeping(f"clusterSelectors[{index}]: listing {kind}s"):
                found = await list_names(kind, query)
            refs.update(Ref.to("v1", kind, bundle.namespace, name) for name in found)
    if len(refs) > _MAX_MATCHES:
        message = f"clusterSelectors match {len(refs)} Secrets and ConfigMaps; narrow them"
        raise TerminalError(Reason.INVALID_SPEC, message)
    objects = await each(sorted(refs), lambda ref: _read(reader, ref), _READS_AT_ONCE)
    return list(filter(None, objects))


async def _read(reader: Reader, ref: Ref) -> Object | None:
    with bookkeeping(f"clusterSelectors: reading {ref}"):
        return await reader.get(ref)


def _cluster(spec: BundleSpec, obj: Object) -> Cluster | None:
    name, found = obj["metadata"]["name"], labels(obj)
    keys = {*(obj.get("data") or ()), *(obj.get("stringData") or ())}
    if (index := _first_match(spec, found)) is None:
        return None
    if obj["kind"] == "Secret" and keys.intersection(DEFAULT_KEYS):
        kube_config = KubeConfig(secret_ref=SecretKeyRef(name=name))
    elif obj["kind"] == "ConfigMap" and "provider" in keys and keys & {"cluster", "address"}:
        kube_config = KubeConfig(config_map_ref=LocalRef(name=name))
    else:
        return None
    if owner := found.get(_CLUSTER_API_NAME):
        # Cluster API gives that label, and the key `value`, to its machines' bootstrap data too.
        if name not in (owner, f"{owner}-kubeconfig"):
            return None
        name = owner
    # Not validated: an object may have more labels than a listed cluster.
    group = (spec.cluster_selectors or [])[index].group
    return Cluster.model_construct(name=name, group=group, kube_config=kube_config, labels=found)


def _first_match(spec: BundleSpec, found: dict[str, str]) -> int | None:
    entries = enumerate(spec.cluster_selectors or ())
    return next((index for index, entry in entries if entry.selector.matches(found)), None)


def _require_usable_name(cluster: Cluster, namesake: Cluster | None) -> None:
    source = " ".join(_source(cluster.kube_config))
    if namesake:
        other = " ".join(_source(namesake.kube_config))
        problem = f"{other} and {source} both stand for cluster {cluster.name}; unlabel one"
    elif not _CLUSTER_NAME.fullmatch(cluster.name):
        problem = f"{source} needs another name: a cluster's has at most 63 lower-case characters"
    else:
        return
    raise TerminalError(Reason.INVALID_SPEC, f"clusterSelectors: {problem}")


def _source(kube_config: KubeConfig) -> tuple[str, str]:
    if kube_config.secret_ref:
        return "Secret", kube_config.secret_ref.name
    assert kube_config.config_map_ref is not None
    return "ConfigMap", kube_config.config_map_ref.name

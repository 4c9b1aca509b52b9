"""Why a workload is not ready, as told by the Pods of its current revision."""

import contextlib

from ssa.client import Client
from ssa.errors import ApiError
from ssa.health import Health, State
from ssa.normalize import group_kind
from ssa.objects import Object, condition
from ssa.pointer import integer, mapping, mappings, string
from ssa.readiness import assess

_DEPLOYMENT = ("apps", "Deployment")
_STATEFUL_SET = ("apps", "StatefulSet")
_DAEMON_SET = ("apps", "DaemonSet")
_REPLICA_SET = ("apps", "ReplicaSet")
_WORKLOADS = (_DEPLOYMENT, _STATEFUL_SET, _DAEMON_SET, _REPLICA_SET, ("batch", "Job"))
# These have no deadline of their own, so kstatus fails them as soon as a Pod has failed.
_FAIL_WITH_POD = (_STATEFUL_SET, _REPLICA_SET)

_REVISION = ("metadata", "annotations", "deployment.kubernetes.io/revision")
_STARTING = ("", "ContainerCreating", "PodInitializing")
_MAX_DETAIL = 200


async def explain(client: Client, obj: Object, health: Health) -> Health:
    """`health` with a Pod's reason added. It is returned as it is if the Pods cannot be read."""
    kind = group_kind(obj)
    if health.state not in (State.IN_PROGRESS, State.FAILED):
        return health
    if kind == ("", "Pod"):
        trouble = pod_trouble(obj)
        return Health(health.state, f"{health.message}: {trouble}") if trouble else health
    if kind not in _WORKLOADS:
        return health
    try:
        pods = await _current_pods(client, obj)
    except ApiError:
        return health
    troubled = [pod for pod in pods if pod_trouble(pod)]
    if not troubled:
        return health
    failed = [pod for pod in troubled if assess(pod).state is State.FAILED]
    pod = max(failed or troubled, key=lambda pod: string(pod, "metadata", "creationTimestamp"))
    state = State.FAILED if failed and kind in _FAIL_WITH_POD else health.state
    return Health(state, f"{health.message}: Pod {pod['metadata']['name']}: {pod_trouble(pod)}")


def pod_trouble(pod: Object) -> str:
    """What holds a Pod back, if anything does. Never a container's output, which may be secret."""
    scheduled = condition(pod, "PodScheduled") or {}
    if scheduled.get("status") == "False":
        return _detailed(string(scheduled, "reason") or "not scheduled", scheduled)
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in mappings(pod, "status", key):
            if trouble := _container_trouble(container):
                return f"container {string(container, 'name')} {trouble}"
    if string(pod, "status", "phase") == "Failed":
        return _detailed(string(pod, "status", "reason") or "Failed", mapping(pod, "status"))
    return ""


def _container_trouble(container: Object) -> str:
    if ended := _exit(mapping(container, "state", "terminated")):
        return ended
    waiting = mapping(container, "state", "waiting")
    reason = string(waiting, "reason")
    if reason == "CrashLoopBackOff":
        last = _exit(mapping(container, "lastState", "terminated"))
        return f"is in {reason}" + (f" and last {last}" if last else "")
    return "" if reason in _STARTING else f"is in {_detailed(reason, waiting)}"


def _exit(terminated: Object) -> str:
    code, reason = integer(terminated, "exitCode"), string(terminated, "reason")
    return f"ended with exit code {code}" + (f" ({reason})" if reason else "") if code else ""


def _detailed(reason: str, source: Object) -> str:
    message = " ".join(string(source, "message").split())[:_MAX_DETAIL]
    return f"{reason} ({message})" if message else reason


async def _current_pods(client: Client, obj: Object) -> list[Object]:
    kind, generation = group_kind(obj), integer(obj, "metadata", "generation")
    if kind[0] == "apps" and integer(obj, "status", "observedGeneration") != generation:
        return []  # whatever the status names is an older revision
    owner, selector = obj, _selector(obj)
    if kind == _DEPLOYMENT:
        sets = await _owned(client, obj, "apps/v1", "ReplicaSet", selector, metadata_only=True)
        current = [s for s in sets if string(s, *_REVISION) == string(obj, *_REVISION)]
        if not current:
            return []
        owner = current[0]
        revision = string(owner, "metadata", "labels", "pod-template-hash")
        selector.append(f"pod-template-hash={revision}")
    elif kind == _STATEFUL_SET:
        selector.append(f"controller-revision-hash={string(obj, 'status', 'updateRevision')}")
    elif kind == _DAEMON_SET:
        key = "deprecated.daemonset.template.generation"
        selector.append(f"pod-template-generation={string(obj, 'metadata', 'annotations', key)}")
    pods = await _owned(client, owner, "v1", "Pod", selector)
    return [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]


async def _owned(
    client: Client,
    owner: Object,
    api_version: str,
    kind: str,
    selector: list[str],
    metadata_only: bool = False,
) -> list[Object]:
    """From the first page only: one example is enough, however large the workload."""
    meta = owner["metadata"]
    pages = client.pages(
        api_version,
        kind,
        meta["namespace"],
        label_selector=",".join(selector),
        metadata_only=metadata_only,
    )
    async with contextlib.aclosing(pages):
        items, _ = await anext(pages)
    return [
        item
        for item in items
        if any(
            ref.get("uid") == meta["uid"] for ref in mappings(item, "metadata", "ownerReferences")
        )
    ]


def _selector(obj: Object) -> list[str]:
    selector = mapping(obj, "spec", "selector")
    terms = [f"{key}={value}" for key, value in mapping(selector, "matchLabels").items()]
    for expression in mappings(selector, "matchExpressions"):
        key, values = expression["key"], ",".join(expression.get("values") or ())
        forms = {"In": f"{key} in ({values})", "NotIn": f"{key} notin ({values})", "Exists": key}
        terms.append(forms.get(expression["operator"], f"!{key}"))
    return terms

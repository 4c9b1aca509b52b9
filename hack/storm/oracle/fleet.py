"""The rules for a Bundle that selects or lists its clusters.

Each cluster has a kubeconfig Secret and gets a ConfigMap, both of its name. The ConfigMap holds the
edition of the values, and editions only count up. A cluster's group never changes.
"""

from collections.abc import Iterator

from hack.storm.oracle import model
from hack.storm.oracle.audit import Call, Key, Object
from hack.storm.oracle.history import (
    GROUP,
    Breach,
    History,
    annotation,
    is_terminating,
    label,
    ready,
    status,
)

GROUPS = {"staging": ("s1", "s2"), "prod": ("p1", "p2")}
# Labels of a kubeconfig Secret: the one that is selected, and a note that its token is no good.
MEMBER, CUT_OFF = "storm.test/group", "storm.test/cut-off"
# The last group, which only a large fleet has and no move touches.
CROWD = "crowd"
_MEMBERS = GROUPS | {CROWD: tuple(f"c{number}" for number in range(32))}
GROUP_OF = {cluster: group for group, members in _MEMBERS.items() for cluster in members}


def left_only_with_approval(history: History) -> Iterator[Breach]:
    for call in _writes(history):
        if call.verb != "delete":
            continue
        if any(map(is_terminating, filter(None, history.during(_bundle(history), 0, call.done)))):
            continue
        # An approval that the cluster's last installation has outlived is spent.
        births = (c.done for c in _writes(history) if c.key == call.key and c.code == 201)
        since = max((at for at in births if at < call.sent), default=0)
        if not _is_approved(history, call, since, "delete"):
            yield Breach("consent", f"a cluster was left with no approval: {call}")


def changed_only_through_the_gates(history: History) -> Iterator[Breach]:
    for call, since in _rollouts(history):
        group, approved = GROUP_OF[call.key.name], _is_approved(history, call, since)
        if not any(
            _is_open(bundle, group) and (approved or not _asks(bundle, group))
            for bundle in history.known(_bundle(history), since, call.done)
        ):
            yield Breach("consent", f"its group's gates were shut: {call}")


def groups_go_in_order(history: History) -> Iterator[Breach]:
    writes = _writes(history)
    for call, since in _rollouts(history):
        if any(map(_max_unavailable, history.known(_bundle(history), since, call.done))):
            continue
        earlier = list(_MEMBERS)[: list(_MEMBERS).index(GROUP_OF[call.key.name])]
        for cluster in (cluster for group in earlier for cluster in _MEMBERS[group]):
            has_had_it = any(
                other.key.name == cluster and other.received < call.done
                for other in writes
                if _edition(other) >= _edition(call)
            )
            if not has_had_it and _was_in(history, cluster, since, call.done):
                yield Breach("groups in order", f"before {cluster}: {call}")


RULES = (left_only_with_approval, changed_only_through_the_gates, groups_go_in_order)


def unsettled(history: History) -> Iterator[Breach]:
    key = _bundle(history)
    bundle = history.now(key)
    if found := "; ".join(_problems(history, bundle) if bundle else _leftovers(history)):
        yield Breach("converges", f"{key}: {found} (Ready is {ready(bundle or {})})")


def _leftovers(history: History) -> Iterator[str]:
    for key in history.live():
        if key.name.startswith("tb.") or (key.kind == "ConfigMap" and key.name in GROUP_OF):
            yield f"is gone, but has left {key}"


def _problems(history: History, bundle: Object) -> Iterator[str]:
    seen = ready(bundle)
    if is_terminating(bundle) or seen.get("observedGeneration") != bundle["metadata"]["generation"]:
        yield "has not answered its last edit"
        return
    secrets = {c: s for c in GROUP_OF if (s := history.now(Key("Secret", history.namespace, c)))}
    listed = _listed(bundle)
    selected = {cluster for cluster, secret in secrets.items() if label(secret, MEMBER)} - listed
    members = selected | listed
    cut_off = {cluster for cluster, secret in secrets.items() if label(secret, CUT_OFF)}
    # The brief entry of a summarised cluster does not say how it was found.
    in_full = {c for c in GROUP_OF if not _entry(bundle, c).get("summarized")}
    if selected & in_full != {c for c in in_full if _entry(bundle, c).get("selected")}:
        yield f"does not say that {sorted(selected)} are selected"
    plan = status(bundle).get("plan")
    wants_yes = plan and plan["id"] != annotation(bundle, f"{GROUP}/approve")
    newest = model.editions(history, float("inf"))[-1]["edition"]
    for group, clusters in _MEMBERS.items():
        waits = (wants_yes and _asks(bundle, group)) or (plan and not _is_open(bundle, group))
        if waits or len(cut_off & members & set(clusters)) > _max_unavailable(bundle):
            return
        for cluster in sorted(members.intersection(clusters) - cut_off):
            if (found := _value(history, cluster)) != newest:
                yield f"{cluster} has edition {found}, not {newest}"
    left = {c for c in GROUP_OF.keys() - members if _entry(bundle, c) or _value(history, c)}
    if cut_off & members or (left and (wants_yes or cut_off & left)):
        yield from ["is Ready too early"] if seen["status"] == "True" else ()
    elif left:
        yield f"neither leaves {sorted(left)} nor asks to"
    elif seen["status"] != "True":
        yield "is not Ready"


def _bundle(history: History) -> Key:
    return Key("Bundle", history.namespace, "app")


def _entry(bundle: Object, cluster: str) -> Object:
    return next((c for c in status(bundle).get("clusters", ()) if c["name"] == cluster), {})


def _listed(bundle: Object) -> set[str]:
    return {cluster["name"] for cluster in bundle["spec"].get("clusters", ())}


def _was_in(history: History, cluster: str, since: float, until: float) -> bool:
    """Whether the controller knew it as one of the fleet all that time."""
    bundle = _bundle(history)
    entries = [_entry(each or {}, cluster) for each in history.during(bundle, since, until)]
    if all(cluster in _listed(each) for each in history.known(bundle, since, until)):
        return all(entries)
    secrets = history.during(Key("Secret", history.namespace, cluster), since, until)
    return all(secret and label(secret, MEMBER) for secret in secrets) and all(
        entry.get("selected") or entry.get("summarized") for entry in entries
    )


def _value(history: History, cluster: str) -> str | None:
    live = history.now(Key("ConfigMap", history.namespace, cluster))
    return live["data"]["value"] if live else None


def _writes(history: History) -> list[Call]:
    return [
        call
        for call in history.calls
        if call.actor == "controller" and call.is_write
        if call.key.kind == "ConfigMap" and call.key.name in GROUP_OF
    ]


def _edition(call: Call) -> int:
    value = call.response.get("data", {}).get("value", "") if call.verb != "delete" else ""
    return int(value) if value.isdigit() else 0


def _rollouts(history: History) -> Iterator[tuple[Call, float]]:
    """Each first write of an edition to a cluster, and when that edition was made."""
    values = history.versions.get(Key("ConfigMap", history.namespace, "values"), [])
    made = dict(enumerate((version.call.received for version in values), 1))
    seen: set[tuple[str, int]] = set()
    for call in sorted(_writes(history), key=lambda call: call.received):
        if (edition := _edition(call)) in made and (call.key.name, edition) not in seen:
            seen.add((call.key.name, edition))
            yield call, made[edition]


def _is_approved(history: History, call: Call, since: float, action: str = "") -> bool:
    versions = [obj for obj in history.during(_bundle(history), since, call.done) if obj]
    approvals = {annotation(obj, f"{GROUP}/approve") for obj in versions}
    plans = (plan for obj in versions if (plan := status(obj).get("plan")))
    lines = (line for plan in plans if plan["id"] in approvals for line in plan.get("changes", ()))
    return any(line.startswith(f"cluster {call.key.name}: {action}") for line in lines)


def _setting(bundle: Object, group: str, name: str) -> object:
    own = bundle["spec"].get("rollout", {}).get("groups", {}).get(group, {})
    return own.get(name, bundle["spec"].get(name))


def _asks(bundle: Object, group: str) -> bool:
    return _setting(bundle, group, "approval") == "Manual"


def _is_open(bundle: Object, group: str) -> bool:
    windows = _setting(bundle, group, "windows")
    return model.is_window_open({"spec": bundle["spec"] | {"windows": windows}})


def _max_unavailable(bundle: Object) -> int:
    return int(bundle["spec"].get("rollout", {}).get("maxUnavailable", 0))

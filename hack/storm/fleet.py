"""A tenant whose Bundle selects or lists its clusters, and what its users do.

Every cluster is the sandbox's, behind the proxy, and gets one ConfigMap of its own name that
holds the edition.
"""

import json
from dataclasses import dataclass, field

from hack.proxy import FaultProxy
from hack.sandbox import Object
from hack.storm import parts
from hack.storm.moves import APPROVE, FREEZES, MOVES, Move
from hack.storm.oracle.fleet import CROWD, CUT_OFF, GROUP_OF, GROUPS, MEMBER
from hack.storm.oracle.model import NEVER
from hack.storm.parts import manifest
from hack.storm.replicas import ACCOUNT
from hack.storm.tenant import Tenant, instance

_CLUSTERS = [name for members in GROUPS.values() for name in members]
_NAMED = {"kind": "Runtime", "name": "TIMONI_CLUSTER_NAME"}
_VALUES_FROM = [
    {"kind": "ConfigMap", "name": "values"},
    _NAMED | {"targetPath": "parts.one.object.metadata.name"},
]
_BASE: Object = {
    "instances": [instance(valuesFrom=_VALUES_FROM)],
    "clusterSelectors": [
        {"group": group, "selector": {"matchLabels": {MEMBER: group}}} for group in (*GROUPS, CROWD)
    ],
}
_GROUP_SETTINGS: list[Object] = [
    *[{}] * 2,
    *[{"approval": "Manual"}] * 2,
    {"approval": "Automatic", "windows": []},
    {"windows": [NEVER]},
    {"soak": "1s", "maxParallel": 2},
]
SPEC: dict[str, list[object]] = {
    "approval": ["Manual", None, None],
    "freezes": [*FREEZES, None],
    "clusters": [
        [{"name": "s1", "group": "staging", "kubeConfig": {"secretRef": {"name": "s1"}}}],
        None,
    ],
}
_CROWD_SETTINGS = {"approval": "Automatic", "maxParallel": 10}


@dataclass(kw_only=True)
class FleetTenant(Tenant):
    proxy: FaultProxy
    # Whether it has so many clusters that status summarises them.
    is_large: bool
    edition: int = 0
    unlabelled: set[str] = field(default_factory=set)
    cut_off: set[str] = field(default_factory=set)

    def write_inputs(self) -> None:
        self.write_values()
        self.write_module()
        for cluster in GROUP_OF if self.is_large else _CLUSTERS:
            self.write_kubeconfig(cluster)

    def write_values(self, edition: int | None = None) -> None:
        self.edition = self.edition + 1 if edition is None else edition
        obj = manifest("v1", "ConfigMap", "one", data={"value": str(self.edition)})
        self.write_text(
            json.dumps({"edition": str(self.edition), "parts": parts.part("first", obj)})
        )

    def write_kubeconfig(self, cluster: str) -> None:
        """With a new token each time, so that every write is a rotation too."""
        labels = {} if cluster in self.unlabelled else {MEMBER: GROUP_OF[cluster]}
        labels |= {CUT_OFF: "yes"} if cluster in self.cut_off else {}
        token = "revoked" if cluster in self.cut_off else self.sandbox.token_for("default", ACCOUNT)
        data = {"value": self.proxy.kubeconfig_for(token=token).read_text()}
        self.put(manifest("v1", "Secret", cluster, {"labels": labels}, stringData=data))

    def write_bundle(self) -> None:
        rollout = self.spec.get("rollout", {})
        groups = rollout.get("groups", {}) | {CROWD: _CROWD_SETTINGS}
        self.spec |= _BASE | {"rollout": rollout | {"groups": groups}}
        super().write_bundle()

    def mend(self) -> None:
        self.spec, self.unlabelled, self.cut_off = {}, set(), set()
        self.write_inputs()
        self.write_bundle()


def _fleet(tenant: Tenant) -> FleetTenant:
    assert isinstance(tenant, FleetTenant)
    return tenant


def _toggle(tenant: Tenant, clusters: set[str]) -> str:
    """Most toggles undo an earlier one, so that much of the fleet stays in play."""
    undoes = clusters and tenant.rng.random() < 0.5
    clusters ^= {cluster := tenant.rng.choice(sorted(clusters) if undoes else _CLUSTERS)}
    _fleet(tenant).write_kubeconfig(cluster)
    return f"{cluster}, now {sorted(clusters)}"


def _edit_spec(tenant: Tenant) -> str:
    rng = tenant.rng
    if (name := rng.choice(("rollout", "rollout", *SPEC))) == "rollout":
        groups = {group: rng.choice(_GROUP_SETTINGS) for group in GROUPS}
        tenant.spec[name] = {"maxUnavailable": rng.randrange(2), "groups": groups}
    else:
        tenant.spec[name] = rng.choice(SPEC[name])
    tenant.write_bundle()
    return f"{name}: {json.dumps(tenant.spec[name])}"


def _tamper(tenant: Tenant) -> str:
    place = "v1", "ConfigMap", tenant.namespace, (cluster := tenant.rng.choice(_CLUSTERS))
    tenant.sandbox.kube.patch(*place, {"data": {"value": "tampered"}}, "kubectl-edit")
    return cluster


FLEET_MOVES = {
    "write an edition": Move(lambda t: t.write_values(), 5, "/configmaps/values"),
    "edit the spec": Move(_edit_spec, 5, "/status"),
    "label or unlabel": Move(lambda t: _toggle(t, _fleet(t).unlabelled), 5, "/secrets"),
    "revoke or renew a token": Move(lambda t: _toggle(t, _fleet(t).cut_off), 2, "/secrets"),
    "tamper with an object": Move(_tamper, 1, "/status"),
    "approve": Move(MOVES["approve"].make, 6, "/status"),
    "withdraw the approval": Move(lambda t: t.annotate(APPROVE, None), 0.5, "/status"),
    "request a pass": Move(MOVES["request a pass"].make, 1, "/status"),
}

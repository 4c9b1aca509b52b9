"""What users do. To add a field of the spec, add a row to SPEC; for anything else, one to MOVES.

A move draws only from its tenant's generator, so that a seed gives the same moves every time.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hack.sandbox import Object
from hack.sandbox.crds import SOURCE_API
from hack.storm import encryption, parts
from hack.storm.metrics import MOODS
from hack.storm.oracle.history import GROUP, status
from hack.storm.oracle.model import (
    AGE,
    BAD,
    FREE_KEY,
    FROZEN,
    GOOD,
    NEVER,
    NOTE,
    PRUNE,
    RANGE,
    RECONCILE,
    SEAL,
    VERSIONS,
)
from hack.storm.oracle.published import NEVER_LASTS
from hack.storm.oracle.rest import FOREIGN_FINALIZER
from hack.storm.parts import manifest
from hack.storm.tenant import BUNDLE, LONG, REPOSITORY, Tenant, instance

APPROVE, ROLLBACK_TO = f"{GROUP}/approve", f"{GROUP}/rollback-to"


@dataclass(frozen=True, slots=True)
class Field:
    # None leaves the field out. ${namespace}, ${registry} and ${prometheus} stand for the tenant's.
    values: Sequence[object]
    weight: float = 1
    # Whether a new Bundle may start with it.
    from_start: bool = True
    # Whether it can keep a Bundle from being exactly what its inputs render.
    hinders: bool = False


@dataclass(frozen=True, slots=True)
class Move:
    # Returns what it did.
    make: Callable[[Tenant], object]
    weight: float
    # The end of the path of what it edits. It is often made while the controller reads just that.
    edits: str = ""


_SEAL_PATCH = manifest("v1", "ConfigMap", SEAL, data={"patched": "yes"})
_SIDE = instance(
    name="side",
    valuesFrom=None,
    values={"parts": parts.part("first", manifest("v1", "ConfigMap", "side", data={"a": "b"}))},
)
_GATE = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gate"}
_IGNORE = [{"paths": [f"/data/{FREE_KEY}"], "target": {"kind": "ConfigMap"}}]


def _analysis(iterations: int, threshold: int, most: float = 1) -> Object:
    query = 'errors{tenant="${namespace}",cluster=~"${TIMONI_CLUSTER_NAME}"}'
    return {
        "interval": "1s",
        "iterations": iterations,
        "threshold": threshold,
        "prometheus": {"address": "${prometheus}"},
        "metrics": [{"name": "errors", "query": query, "thresholdRange": {"max": most}}],
    }


_THAWED = {"from": "2000-01-01T00:00:00Z", "until": "2001-01-01T00:00:00Z"}
FREEZES = [[_THAWED, FROZEN], [_THAWED], None]
_URL = f"oci://${{registry}}/{REPOSITORY}"
_PUBLISH = {"url": "oci://${registry}/releases/${namespace}", "tag": "tested"}
DECRYPTION = {"provider": "sops", "secretRef": {"name": AGE}}
_QUERY = {"query": "k8s:v1:ConfigMap:${namespace}:gate", "for": {"GATE": "obj.data.open"}}
_FROM = {"from": {"kind": "GitRepository", "name": "record"}}

SPEC = {
    "interval": Field([LONG, "2h", "3h", "1s"]),
    "retryInterval": Field(["1s", "2s"]),
    "timeout": Field([LONG, "2h", "3h", "2s"], hinders=True),
    "suspend": Field([True, None], 2, from_start=False, hinders=True),
    "prune": Field([False, None], 3, hinders=True),
    "allowEmpty": Field([True, None]),
    "wait": Field([False, None]),
    "force": Field([True, True, True, None], 3),
    "adopt": Field([True, None]),
    "deletionPolicy": Field(["Delete", "WaitForTermination", "Orphan", None], hinders=True),
    "serviceAccountName": Field(["default", None]),
    "targetNamespace": Field(["${namespace}-away", None], 0.5, from_start=False),
    "commonMetadata": Field([{"labels": {NOTE: "a"}}, {"labels": {NOTE: "b"}}, None]),
    "instances": Field(
        [
            [instance()],
            [instance(values={"inline": "a"})],
            [instance(patches=[{"patch": json.dumps(_SEAL_PATCH), "target": {"name": SEAL}}])],
            [instance(module={"url": _URL, "version": VERSIONS[0]})],
            [instance(module={"url": _URL, "version": RANGE})],
            [_SIDE, instance()],
            [_SIDE, instance(dependsOn=["side"])],
        ],
        3,
    ),
    # It brings sourceRef along, and takes the place of the instances.
    "files": Field([[f"{VERSIONS[0]}.cue"], [f"{RANGE}.cue"], None]),
    "decryption": Field([DECRYPTION, DECRYPTION, None]),
    "overrides": Field([{"prod": {"instances": {"main": {"values": {"inline": "b"}}}}}, None]),
    "runtime": Field([{"values": [_QUERY]}, {"vars": {"UNUSED": "a"}}, None], 0.3),
    "registry": Field([{"insecure": True}, None], 0.3),
    "rollout": Field([{"maxParallel": 2}, None], 0.3),
    "promotion": Field(
        [
            {"publish": _PUBLISH},
            {"publish": _PUBLISH | {"after": "1s"}},
            {"publish": _PUBLISH | {"after": NEVER_LASTS}},
            {"publish": _PUBLISH} | _FROM,
            _FROM,
            None,
        ],
        2,
    ),
    "dependsOn": Field([[_GATE | {"readyExpr": "dep.data.open == 'yes'"}], None], hinders=True),
    "healthCheckExprs": Field(
        [[{"apiVersion": "v1", "kind": "ConfigMap", "current": "has(metadata.uid)"}], None], 0.5
    ),
    "drift": Field(
        [{"mode": "Warn"}, {"mode": "Disabled"}, {"ignore": _IGNORE}, None, None], hinders=True
    ),
    "approval": Field(["Manual", "Manual", "Destructive", None], 3, from_start=False, hinders=True),
    "windows": Field(
        [[NEVER], [{"cron": "* * * * *", "duration": LONG}], None],
        from_start=False,
        hinders=True,
    ),
    "analysis": Field([_analysis(1, 1), _analysis(2, 2), _analysis(2, 1, 0.5), None], hinders=True),
    "freezes": Field(FREEZES, from_start=False, hinders=True),
    "rollback": Field(
        [{"onFailure": True}, {"onFailure": True, "hold": "UntilReleased"}, None], 2, hinders=True
    ),
}


def draw_field(tenant: Tenant, name: str) -> str:
    text = json.dumps(tenant.rng.choice(SPEC[name].values))
    filled = text.replace("${namespace}", tenant.namespace)
    filled = filled.replace("${registry}", tenant.sandbox.registry)
    tenant.spec[name] = json.loads(filled.replace("${prometheus}", tenant.prometheus))
    return f"{name}: {text}"


def draw_family(tenant: Tenant, name: str) -> None:
    tenant.families[name] = parts.FAMILIES[name](tenant.rng, tenant.namespace)


def _edit_spec(tenant: Tenant) -> str:
    (name,) = tenant.rng.choices(list(SPEC), [tenant.field_weights[name] for name in SPEC])
    drawn = draw_field(tenant, name)
    tenant.write_bundle()
    return drawn


def _change_part(tenant: Tenant) -> str:
    draw_family(tenant, name := tenant.pick({*tenant.palette, *tenant.families} - {"invalid"}))
    tenant.families.pop("invalid", None)
    tenant.write_values()
    return name


def _drop_part(tenant: Tenant) -> str:
    name = tenant.pick(tenant.families)
    tenant.families.pop(name, None)
    tenant.write_values()
    return name


def _break_part(tenant: Tenant) -> str:
    if tenant.rng.random() < 0.7:
        tenant.families[name := "web"] = parts.deployment(tenant.rng, "missing")
    else:
        tenant.families[name := "invalid"] = parts.invalid()
    tenant.focus = name
    tenant.write_values()
    return name


def _break_hook(tenant: Tenant) -> str:
    tenant.focus = "hook"
    tenant.families["hook"] = broken = parts.hook(tenant.rng, "crash")
    tenant.write_values()
    return str(broken["hook"]["object"]["metadata"]["annotations"])


def _rerun_hook(tenant: Tenant) -> None:
    tenant.sandbox.kube.delete("batch/v1", "Job", tenant.home, "hook")


def _change_metrics(tenant: Tenant) -> str:
    tenant.set_mood(mood := tenant.rng.choice((*MOODS, GOOD, BAD, BAD)))
    return mood


def _revert_values(tenant: Tenant) -> int:
    edition = max(0, len(tenant.editions) - tenant.rng.choice((2, 2, 3)))
    tenant.write_values(edition)
    return edition


def _empty_values(tenant: Tenant) -> None:
    tenant.families.clear()
    tenant.write_values()


def _rotate_password(tenant: Tenant) -> None:
    tenant.password = str(tenant.rng.randrange(1000))
    tenant.write_password()


def _commit(tenant: Tenant) -> str:
    tenant.note = str(tenant.rng.randrange(1000))
    if tenant.rng.random() < (0.7 if tenant.spec.get("decryption") else 0.05):
        tenant.note += f"-{tenant.age_key}"
    tenant.write_note()
    return tenant.note


def _replace_age_key(tenant: Tenant) -> str:
    """What was encrypted for the other key stays so until the next commit."""
    tenant.age_key = next(name for name in encryption.KEYS if name != tenant.age_key)
    tenant.write_age_key()
    return tenant.age_key


def _switch_module(tenant: Tenant) -> None:
    tenant.version = VERSIONS[tenant.version == VERSIONS[0]]
    tenant.write_module()


def _promote(tenant: Tenant) -> str:
    """Some records name the present commit, so that the next one makes the Bundle wait."""
    version = tenant.rng.choice(VERSIONS)
    forms = (version, version, version, f"{version}/{tenant.note}", "foreign", "empty")
    tenant.write_record(tenant.rng.choice(forms))
    return tenant.record


def _delete_input(tenant: Tenant) -> str:
    api_version, kind, name = tenant.rng.choice(
        [
            ("v1", "ConfigMap", "values"),
            ("v1", "Secret", "password"),
            ("v1", "Secret", AGE),
            (SOURCE_API, "GitRepository", "note"),
            (SOURCE_API, "GitRepository", "record"),
            (SOURCE_API, "OCIRepository", "module"),
        ]
    )
    tenant.sandbox.kube.delete(api_version, kind, tenant.namespace, name)
    return name


def _victim(tenant: Tenant) -> tuple[str, str, str, str]:
    """One of the objects that the values hold, or held lately."""
    recent = tenant.editions[-2:][0] | tenant.families
    objects = [part["object"] for part in recent.get(tenant.pick(recent), {}).values()]
    objects = [obj for obj in objects if obj["kind"] in _EDITS]
    obj = tenant.rng.choice(objects or [manifest("v1", "ConfigMap", "one")])
    meta = obj["metadata"]
    return obj["apiVersion"], obj["kind"], meta.get("namespace", tenant.home), meta["name"]


_DISOWN = {"labels": {f"{GROUP}/name": None, f"{GROUP}/namespace": None}}
_METADATA_EDITS: list[Object] = [
    *[{}] * 2,
    *[{"finalizers": [FOREIGN_FINALIZER]}] * 4,
    {"labels": {NOTE: "tampered"}},
    {"annotations": {PRUNE: "disabled"}},
    {"annotations": {RECONCILE: "disabled"}},
    _DISOWN,
]
_EDITS: dict[str, list[Object]] = {
    "ConfigMap": [
        {"data": {"value": "tampered"}},
        {"data": {"added": "tampered"}},
        {"data": {FREE_KEY: "tampered"}},
        *[{"data": {"value": "tampered"}, "immutable": True}] * 3,
    ],
    "Secret": [{"stringData": {"password": "tampered"}}],
    "Deployment": [
        {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "tampered:1"}]}}}}
    ],
    "PersistentVolumeClaim": [{}],
    "Widget": [{"spec": {"size": -1}}],
}


def _tamper(tenant: Tenant) -> str:
    victim = _victim(tenant)
    patch = tenant.rng.choice(_EDITS[victim[1]]) | {"metadata": tenant.rng.choice(_METADATA_EDITS)}
    tenant.sandbox.kube.patch(*victim, patch, "kubectl-edit")
    return f"{victim[3]} {json.dumps(patch)}"


def _delete_object(tenant: Tenant) -> str:
    victim = _victim(tenant)
    tenant.sandbox.kube.delete(*victim)
    return victim[3]


def _lift_finalizer(tenant: Tenant) -> str:
    victim = _victim(tenant)
    tenant.sandbox.kube.patch(*victim, {"metadata": {"finalizers": None}})
    return victim[3]


def _lodge(tenant: Tenant) -> str:
    """Put something precious where a deletion by the Bundle would take it along."""
    victim = _victim(tenant)
    annex = {"namespace": f"{tenant.namespace}-annex"}
    kept = {"annotations": {PRUNE: "disabled"}}
    places = [name for name in ("annex", "widgets") if name in tenant.families]
    match place := tenant.rng.choice([*places, *places, "dependent"]):
        case "annex":
            tenant.put(parts.claim("precious", annex))
        case "widgets":
            tenant.put(parts.widget(tenant.namespace, "precious", 1))
        case _ if live := tenant.sandbox.kube.get(*victim):
            ref = {"apiVersion": victim[0], "kind": victim[1], "name": victim[3]}
            owned = {"ownerReferences": [ref | {"uid": live["metadata"]["uid"]}]}
            tenant.put(parts.claim("precious", {"namespace": victim[2]} | kept | owned))
    return place


def _approve(tenant: Tenant) -> str | None:
    plan: str | None = status(tenant.bundle()).get("plan", {}).get("id")
    tenant.annotate(APPROVE, plan)
    return plan


def _roll_back(tenant: Tenant) -> str | None:
    age, form = (
        tenant.rng.choice((1, 1, 2)),
        tenant.rng.choice(("{}", "{}", "{}:pinned", "main={}")),
    )
    ids: list[str] = [entry["id"] for entry in status(tenant.bundle()).get("history", ())]
    tenant.annotate(ROLLBACK_TO, target := form.format(ids[age]) if age < len(ids) else None)
    return target


def _end_rollback(tenant: Tenant) -> None:
    release = {ROLLBACK_TO: None, f"{GROUP}/release-rollback": str(tenant.rng.random())}
    tenant.patch_bundle({"annotations": release})


def _request(tenant: Tenant) -> None:
    tenant.annotate("reconcile.fluxcd.io/requestedAt", str(tenant.rng.random()))


def _delete_bundle(tenant: Tenant) -> None:
    """A later edit of the spec creates it again."""
    tenant.sandbox.kube.delete(*BUNDLE, tenant.namespace, tenant.name)


def _rename(tenant: Tenant) -> str:
    """As a Kustomization does: it applies the new Bundle, and at once deletes the old."""
    old, tenant.name = tenant.name, f"app-{tenant.rng.randrange(1000)}"
    tenant.write_bundle()
    tenant.sandbox.kube.delete(*BUNDLE, tenant.namespace, old)
    return tenant.name


_VALUES = "/configmaps/values"
MOVES = {
    "edit the spec": Move(_edit_spec, 12, "/status"),
    "change a part": Move(_change_part, 8, _VALUES),
    "drop a part": Move(_drop_part, 5, _VALUES),
    "break a part": Move(_break_part, 6, _VALUES),
    "break a hook": Move(_break_hook, 1, _VALUES),
    "delete a hook": Move(_rerun_hook, 0.3, "/hook"),
    "change the metrics": Move(_change_metrics, 2, "/status"),
    "revert the values": Move(_revert_values, 4, _VALUES),
    "empty the values": Move(_empty_values, 0.5, _VALUES),
    "garble the values": Move(lambda t: t.write_text("{{"), 0.5, _VALUES),
    "rotate the password": Move(_rotate_password, 1, "/secrets/password"),
    "commit": Move(_commit, 1, "/gitrepositories/note"),
    "replace the age key": Move(_replace_age_key, 0.3, f"/secrets/{AGE}"),
    "switch the module": Move(_switch_module, 1, "/ocirepositories/module"),
    "promote": Move(_promote, 1, "/gitrepositories/record"),
    "delete an input": Move(_delete_input, 0.5),
    "restore the inputs": Move(Tenant.write_inputs, 0.5, _VALUES),
    "swing the gate": Move(lambda t: t.set_gate(t.rng.random() < 0.5), 1, "/configmaps/gate"),
    "tamper with an object": Move(_tamper, 14, "/one"),
    "delete an object": Move(_delete_object, 2),
    "lift a finalizer": Move(_lift_finalizer, 1),
    "lodge something": Move(_lodge, 2),
    "approve": Move(_approve, 4, "/status"),
    "withdraw the approval": Move(lambda t: t.annotate(APPROVE, None), 0.5, "/status"),
    "roll back": Move(_roll_back, 2, "/status"),
    "end the rollback": Move(_end_rollback, 1, "/status"),
    "request a pass": Move(_request, 3, "/status"),
    "strip the finalizer": Move(lambda t: t.patch_bundle({"finalizers": None}), 5, "/status"),
    "delete the Bundle": Move(_delete_bundle, 1, "/status"),
    "rename the Bundle": Move(_rename, 1, "/status"),
}

"""What the storm's module renders from a tenant's inputs, worked out without CUE.

The ConfigMap `seal` is alone in the last stage and holds the edition of the values. So once it
is written, every stage before it has been ready, and the log says for which values.
"""

import base64
import json
from copy import deepcopy
from dataclasses import dataclass

from hack.storm.oracle.audit import CLUSTER_SCOPED, Call, Key, Object
from hack.storm.oracle.history import GROUP, History, annotation, label

STAGES = ("first", "second", "last")
SEAL = "seal"
# Of the module. The range gives the last.
VERSIONS, RANGE = ("1.0.0", "1.1.0"), "1.x"
# The Secret of spec.decryption, and its label that names the key in it.
AGE, AGE_KEY = "age", "storm.test/key"
# Every password starts with this.
SECRET_MARKER = "hush-hush-hush-"
# The one key of a ConfigMap that `drift.ignore` may name.
FREE_KEY = "free"
# The API server refuses a ConfigMap with this key.
INVALID_KEY = "not a key"
NEVER = {"cron": "0 0 29 2 *", "duration": "1s"}
# ConfigMaps: how Prometheus answers the tenant, and the last answer of its that counts.
MOOD, ANSWER = "metrics", "answer"
GOOD, BAD = "good", "bad"
FROZEN = {"from": "2000-01-01T00:00:00Z", "until": "2999-01-01T00:00:00Z", "reason": "storm"}
NOTE = "storm.test/note"
PRUNE = "action.timoni.sh/prune"
RECONCILE = f"{GROUP}/reconcile"

Rendered = list[dict[Key, Object]]


@dataclass(frozen=True, slots=True)
class Inputs:
    values: Object
    note: str = ""
    password: str = ""
    version: str = ""
    # What the runtime query finds, if there is one.
    gate: str = ""


def current_inputs(history: History, bundle: Object) -> Inputs | None:
    """None while one is missing or unreadable, or is not what the Bundle's record names."""
    values, password, note, module, record = (
        history.now(Key(kind, history.namespace, name))
        for kind, name in (
            ("ConfigMap", "values"),
            ("Secret", "password"),
            ("GitRepository", "note"),
            ("OCIRepository", "module"),
            ("GitRepository", "record"),
        )
    )
    if not (values and password and note and (parsed := _parse(values))):
        return None
    # The instance with the seal is the last.
    wanted = [instance.get("module", {}) for instance in instances(bundle)]
    if not module and any("url" not in each for each in wanted):
        return None
    version = wanted[-1].get("version") or (module or {})["spec"]["ref"]["tag"]
    if "from" in (bundle["spec"].get("promotion") or {}):
        version, _, awaited = _branch(record or {}).partition("/")
        if version not in VERSIONS or awaited not in ("", _branch(note)):
            return None
    secret = base64.b64decode(password["data"]["password"]).decode()
    if key := key_of(_branch(note)):
        age = history.now(Key("Secret", history.namespace, AGE))
        if not (bundle["spec"].get("decryption") and age and label(age, AGE_KEY) == key):
            return None
        secret = SECRET_MARKER + _branch(note)
    gate = history.now(Key("ConfigMap", history.namespace, "gate"))
    found = gate["data"]["open"] if gate and bundle["spec"].get("runtime", {}).get("values") else ""
    version = VERSIONS[-1] if version == RANGE else version
    return Inputs(parsed, _branch(note), secret, version, found)


def key_of(note: str) -> str:
    """The name of the key for which the note's file is encrypted, if it is."""
    return note.partition("-")[2]


def instances(bundle: Object) -> list[Object]:
    """A bundle file is named after the module's version, and an override gives it its inputs."""
    listed: list[Object] = bundle["spec"].get("instances") or []
    return listed + [
        {"name": "main", "module": {"url": "", "version": name.removesuffix(".cue")}}
        | bundle["spec"]["overrides"]["inputs"]["instances"]["main"]
        for name in bundle["spec"].get("files", ())
    ]


def editions(history: History, until: float, since: float = 0) -> list[Object]:
    """All readable values of that period, oldest first."""
    found = history.during(Key("ConfigMap", history.namespace, "values"), since, until)
    return [values for obj in found if obj and (values := _parse(obj))]


def sealed(history: History, call: Call) -> list[Object]:
    """The values whose last stage the controller wrote last before a call."""
    writes = [
        earlier
        for earlier in history.calls
        if earlier.actor == "controller"
        and earlier.is_write
        and earlier.key.name == SEAL
        and earlier.verb != "delete"
        and earlier.received < call.done
    ]
    certain = max((write.received for write in writes if write.done < call.sent), default=0)
    seen = {w.response.get("data", {}).get("edition") for w in writes if w.done >= certain}
    return [values for values in editions(history, call.done) if values["edition"] in seen]


def render(bundle: Object, inputs: Inputs) -> Rendered:
    """The stages of all instances, in order."""
    spec = bundle["spec"]
    namespace = spec.get("targetNamespace") or bundle["metadata"]["namespace"]
    stages = []
    for instance in instances(bundle):
        values = (inputs.values if "valuesFrom" in instance else {}) | instance.get("values", {})
        if spec.get("files"):
            values |= {"inline": f"{inputs.note}/{inputs.gate}"}
        for override in (spec.get("overrides") or {}).values():
            values |= override["instances"].get(instance["name"], {}).get("values", {})
        for stage in STAGES:
            objects = {}
            for name, part in values["parts"].items():
                if part["stage"] != stage:
                    continue
                obj = deepcopy(part["object"])
                meta = obj["metadata"]
                if name == "login":
                    obj["data"] = {"password": base64.b64encode(inputs.password.encode()).decode()}
                if name == SEAL:
                    obj["data"] = {
                        "edition": values["edition"],
                        "note": inputs.note,
                        "inline": values.get("inline", ""),
                        "version": inputs.version,
                    }
                    for patch in instance.get("patches", ()):
                        obj["data"] |= json.loads(patch["patch"])["data"]
                meta["labels"] = (spec.get("commonMetadata") or {}).get("labels", {})
                home = "" if obj["kind"] in CLUSTER_SCOPED else meta.get("namespace", namespace)
                objects[Key(obj["kind"], home, meta["name"])] = obj
            stages.append(objects)
    return stages


def flat(stages: Rendered) -> dict[Key, Object]:
    return {key: obj for stage in stages for key, obj in stage.items()}


def essence(obj: Object) -> Object:
    """The fields that the storm renders and tampers with, which the server stores as they are."""
    spec = obj.get("spec") or {}
    found = {
        "note": (obj["metadata"].get("labels") or {}).get(NOTE),
        "data": {key: value for key, value in obj.get("data", {}).items() if key != FREE_KEY},
        "immutable": obj.get("immutable"),
    }
    if obj["kind"] == "Deployment":
        found |= {"image": _image(obj), "selector": spec["selector"]}
    if obj["kind"] == "Widget":
        found["spec"] = spec
    return {name: value for name, value in found.items() if value}


def is_hook(obj: Object) -> bool:
    return bool(annotation(obj, f"{GROUP}/hook"))


def failing_moments(obj: Object) -> set[str]:
    """The moments of a hook that always fails."""
    fails = obj.get("kind") == "Job" and is_hook(obj) and "crash" in _image(obj)
    return set(annotation(obj, f"{GROUP}/hook").split(",")) if fails else set()


def mood(history: History) -> str:
    found = history.now(Key("ConfigMap", history.namespace, MOOD))
    return str(found["data"]["mood"]) if found else ""


def is_kept(obj: Object) -> bool:
    return annotation(obj, PRUNE) == "disabled"


def is_left_alone(obj: Object) -> bool:
    return annotation(obj, RECONCILE) == "disabled"


def is_one_off(obj: Object) -> bool:
    return annotation(obj, "action.timoni.sh/one-off") == "enabled"


def is_invalid(obj: Object) -> bool:
    return INVALID_KEY in obj.get("data", {})


def is_never_ready(obj: Object) -> bool:
    return obj["kind"] == "Deployment" and "missing" in _image(obj)


def is_window_open(bundle: Object) -> bool:
    windows = bundle["spec"].get("windows") or []
    if FROZEN in (bundle["spec"].get("freezes") or ()):
        return False
    return not windows or any(window["cron"] != NEVER["cron"] for window in windows)


def orphans(bundle: Object) -> bool:
    """Whether deleting the Bundle leaves its objects."""
    spec = bundle["spec"]
    policy = spec.get("deletionPolicy", "MirrorPrune")
    mirrored = policy == "MirrorPrune" and not spec.get("prune", True)
    return bool(spec.get("suspend")) or policy == "Orphan" or mirrored


def _branch(source: Object) -> str:
    return str(source.get("status", {}).get("artifact", {}).get("revision", "")).partition("@")[0]


def _image(workload: Object) -> str:
    return str(workload["spec"]["template"]["spec"]["containers"][0]["image"])


def _parse(config_map: Object) -> Object | None:
    try:
        values: Object = json.loads(config_map["data"]["values.yaml"])
    except ValueError:
        return None
    return values

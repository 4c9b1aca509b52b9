"""Drives one Bundle as a user would, through the API server alone."""

import uuid
from pathlib import Path

from api.v1alpha1 import names
from hack.sandbox import wait_for
from ssa.objects import condition
from tests.e2e.objects import HOLD

RAW = Path(__file__).parents[1] / "fixtures" / "modules" / "raw"
RAW_REPOSITORY = "fixtures/raw"
# Controllers of different tests share an API server, and each takes the Bundles of its own shard.
SHARD = "test/shard"
SHARED = "shared"

_API_VERSIONS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    names.KIND: names.API_VERSION,
}


def check_conditions(bundle):
    """The rules of Flux's conditions checker, which every status that is written must obey."""
    status, generation = bundle.get("status") or {}, bundle["metadata"]["generation"]
    found = {c["type"]: c for c in status.get("conditions") or ()}
    if not found:
        return
    ready = found["Ready"]
    negative = [found[type_] for type_ in ("Reconciling", "Stalled") if type_ in found]
    assert len(negative) <= 1, found
    assert all(c["status"] == "True" for c in negative), found
    assert not (negative and ready["status"] == "True"), found
    assert status["observedGeneration"] <= generation
    if ready["status"] == "True" or "Stalled" in found:
        assert all(c["observedGeneration"] == status["observedGeneration"] for c in found.values())


class App:
    def __init__(self, sandbox, namespace, name="app", shard=SHARED):
        self.sandbox, self.kube = sandbox, sandbox.kube
        self.namespace, self.name, self.shard = namespace, name, shard
        self._has_source = False

    def sibling(self, name):
        """Another Bundle in the same namespace."""
        return App(self.sandbox, self.namespace, name, self.shard)

    def instance(self, *objects, name=None, stages=None, **fields):
        """An instance of the `raw` module: one stage of `objects`, or `stages` by name."""
        if not self._has_source:
            self.sandbox.oci_repository(self.namespace, "raw", RAW_REPOSITORY, tag="1.0.0")
            self._has_source = True
        namespace = fields.get("namespace", self.namespace)
        listed = [
            {"name": stage, "objects": [_placed(obj, namespace) for obj in items]}
            for stage, items in (stages or {"main": objects}).items()
        ]
        module = {"sourceRef": {"kind": "OCIRepository", "name": "raw"}}
        return {"name": name or self.name, "module": module, "values": {"stages": listed}} | fields

    def apply(self, *objects, stages=None, **spec):
        """Create or replace the spec. With no `instances` or `files`, it holds one raw instance."""
        if "instances" not in spec and "files" not in spec:
            spec["instances"] = [self.instance(*objects, stages=stages)]
        metadata = {"name": self.name, "namespace": self.namespace, "labels": {SHARD: self.shard}}
        bundle = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata}
        return self.kube.apply(bundle | {"spec": {"retryInterval": "1s"} | spec})

    def deploy(self, *objects, **spec):
        self.apply(*objects, **spec)
        return self.ready()

    def get(self):
        bundle = self.live(names.KIND, self.name)
        if bundle:
            check_conditions(bundle)
        return bundle

    def patch(self, merge_patch):
        return self.edit(names.KIND, self.name, merge_patch, manager="test")

    def annotate(self, key, value):
        return self.patch({"metadata": {"annotations": {key: value}}})

    def wait(self, check, what, timeout=60):
        """Return the Bundle once `check` holds for it; a timeout shows its status."""

        def holds():
            bundle = self.get()
            return bundle if bundle and "status" in bundle and check(bundle) else None

        try:
            return wait_for(holds, f"Bundle {self.namespace}/{self.name}: {what}", timeout)
        except TimeoutError as exc:
            raise TimeoutError(f"{exc}; its status is {(self.get() or {}).get('status')}") from None

    def reaches(self, type_, status, reason=None, text=""):
        """Wait for such a condition on the current generation, and return it."""

        def check(bundle):
            found = condition(bundle, type_) or {}
            return (
                found.get("observedGeneration") == bundle["metadata"]["generation"]
                and found["status"] == status
                and reason in (None, found["reason"])
                and text in found["message"]
            )

        return condition(self.wait(check, f"{type_}={status} {reason or ''} {text}"), type_)

    def ready(self, text=""):
        """Wait for Ready on the current generation, and return the Bundle."""
        self.reaches("Ready", "True", text=text)
        return self.get()

    def fails(self, reason, text=""):
        """Wait for Ready=False with that reason, and return the message."""
        return self.reaches("Ready", "False", reason, text)["message"]

    def reconcile(self):
        """Ask for a full check, and return the Bundle once it is done."""
        token = uuid.uuid4().hex
        self.annotate(names.REQUESTED_AT, token)
        return self.wait(
            lambda b: b["status"].get("lastHandledReconcileAt") == token, "the request"
        )

    def delete(self, wait=True):
        self.kube.delete(names.API_VERSION, names.KIND, self.namespace, self.name)
        if wait:
            self.gone()

    def gone(self):
        try:
            wait_for(lambda: self.get() is None, f"Bundle {self.name} to be gone")
        except TimeoutError as exc:
            raise TimeoutError(f"{exc}; its status is {(self.get() or {}).get('status')}") from None

    def inventory(self):
        """As a set of Kind/name."""
        entries = (self.get()["status"].get("inventory") or {}).get("entries") or ()
        return {f"{e['id'].rsplit('_', 1)[1]}/{e['id'].split('_')[1]}" for e in entries}

    def live(self, kind, name, api_version=None):
        return self.kube.get(api_version or _api_version(kind), kind, self.namespace, name)

    def uid(self, kind, name, api_version=None):
        return self.live(kind, name, api_version)["metadata"]["uid"]

    def edit(self, kind, name, merge_patch, manager="kubectl-edit"):
        return self.kube.patch(_api_version(kind), kind, self.namespace, name, merge_patch, manager)

    def remove(self, kind, name):
        self.kube.delete(_api_version(kind), kind, self.namespace, name)

    def create(self, obj, manager="test"):
        """Apply an object directly, in the Bundle's namespace."""
        return self.kube.apply(_placed(obj, self.namespace), manager)

    def release(self, name):
        """Let the held Pods of a Deployment or Job go on, once there are any."""

        def held():
            pods = self.kube.list("v1", "Pod", self.namespace, f"app={name}")
            return [pod for pod in pods if HOLD in pod["metadata"].get("annotations", {})]

        for pod in wait_for(held, f"a held Pod of {name}"):
            self.edit("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {HOLD: None}}})

    def events(self, reason=None):
        events = self.kube.list("v1", "Event", self.namespace)
        mine = {"kind": names.KIND, "name": self.name}.items()
        return [
            e
            for e in events
            if mine <= e["involvedObject"].items() and reason in (None, e["reason"])
        ]

    def event(self, reason, text=""):
        """Wait for such an Event, and return its message."""
        found = wait_for(
            lambda: [e for e in self.events(reason) if text in e["message"]], f"a {reason} event"
        )
        return found[-1]["message"]

    def state_secrets(self):
        return self.kube.list("v1", "Secret", self.namespace, f"{names.STATE_OF}={self.name}")


def _api_version(kind):
    return _API_VERSIONS.get(kind, "v1")


def _placed(obj, namespace):
    """An empty namespace stands for none; a cluster-scoped object may have a stray one."""
    metadata = {"namespace": namespace} | obj["metadata"]
    return obj | {"metadata": {key: value for key, value in metadata.items() if value != ""}}

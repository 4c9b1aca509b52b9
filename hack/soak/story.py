"""One Bundle's life: an install, an upgrade with hooks, a rollback and a deletion.

It knows what must exist after each, and what may be written or deleted on the way.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from api.v1alpha1 import names
from hack.proxy import Request
from hack.sandbox import Object, Sandbox, wait_for
from hack.sandbox.process import ROOT
from ssa.objects import Ref, condition

MODULE = ROOT / "tests/fixtures/modules/raw"
SHARD_LABEL = "test/shard"

_KINDS = {
    "configmaps": ("v1", "ConfigMap"),
    "serviceaccounts": ("v1", "ServiceAccount"),
    "deployments": ("apps/v1", "Deployment"),
    "jobs": ("batch/v1", "Job"),
}
_HOOKS = ("post-install", "pre-upgrade", "post-upgrade", "pre-delete")
_HELPER = "helper"
# It has the Bundle's owner labels but is in no inventory.
_BYSTANDER = "bystander"


@dataclass(frozen=True, slots=True)
class Chapter:
    name: str
    begin: Callable[[], object]
    # The version that the cluster has afterwards; None for nothing.
    version: str | None


@dataclass(slots=True)
class Story:
    sandbox: Sandbox
    namespace: str
    shard: str
    breaches: list[str] = field(default_factory=list)
    _chapter: Chapter | None = None
    _uids: dict[str, str] = field(default_factory=dict)

    def chapters(self) -> Iterator[Chapter]:
        """Each has begun when it is yielded. The namespace must exist."""
        owner = {names.OWNER_NAME: "app", names.OWNER_NAMESPACE: self.namespace}
        self.sandbox.kube.apply(self._object("configmaps", _BYSTANDER, {"labels": owner}))
        # A module of its own, so that every story adds to the caches.
        self.sandbox.push_module(MODULE, self.namespace, "1.0.0", annotations=owner, notify=False)
        self.sandbox.oci_repository(self.namespace, "raw", self.namespace, tag="1.0.0")
        for self._chapter in (  # noqa: B020 (`watch` needs to know the current one)
            Chapter("install", lambda: self._apply("1"), "1"),
            Chapter("upgrade", lambda: self._apply("2"), "2"),
            Chapter("rollback", self._roll_back, "1"),
            Chapter("deletion", self._delete, None),
        ):
            self._chapter.begin()
            yield self._chapter

    def is_over(self, chapter: Chapter) -> bool:
        bundle = self.bundle()
        if bundle is None or chapter.version is None:
            return bundle is None
        ready = condition(bundle, "Ready") or {}
        return bool(
            ready.get("status") == "True"
            and ready["observedGeneration"] == bundle["metadata"]["generation"]
            and (ready["reason"] == "RolledBack") == (chapter.name == "rollback")
        )

    def watch(self, request: Request) -> None:
        """Judge a request just before it reaches the API server."""
        plural, _, name = request.path.partition(f"/{self.namespace}/")[2].partition("/")
        if not (request.is_write and plural in _KINDS and self._chapter):
            return
        version = self._chapter.version
        if Ref.to(*_KINDS[plural], self.namespace, name).id not in self._inventory():
            self._breach(f"{request.method} of {name}, which is not in the inventory")
        if request.method != "DELETE" or version is None or name == _HELPER:
            return
        if name in _lasting(version):
            self._breach(f"deletion of {name}, which is wanted")
        elif not self._is_up(version):
            self._breach(f"{name} is pruned before version {version} is ready")

    def judge(self, chapter: Chapter) -> None:
        """Note what is wrong once the chapter is over."""
        live = {obj["metadata"]["name"]: obj for plural in _KINDS for obj in self._list(plural)}
        wanted = _lasting(chapter.version) if chapter.version else set()
        # A finished hook stays until its TTL removes it.
        found = live.keys() - {"default", *(_HOOKS if chapter.version else ())}
        if found != {*wanted, _BYSTANDER}:
            self._breach(f"the cluster has {sorted(found)}")
        if {entry.split("_")[1] for entry in self._inventory()} - set(_HOOKS) != wanted:
            self._breach(f"the inventory has {sorted(self._inventory())}")
        for name in {"settings", "web"} & live.keys():
            uid = live[name]["metadata"]["uid"]
            if self._uids.setdefault(name, uid) != uid:
                self._breach(f"{name} was recreated")
        if chapter.version and not self._is_up(chapter.version):
            self._breach(f"version {chapter.version} is not up")
        self._judge_secrets()
        if chapter.version is None and (runs := self._hook_runs()) != dict.fromkeys(_HOOKS, 1):
            self._breach(f"the hooks ran {dict(runs)} times")

    def bundle(self) -> Object | None:
        return self.sandbox.kube.get(names.API_VERSION, names.KIND, self.namespace, "app")

    def _judge_secrets(self) -> None:
        history = ((self.bundle() or {}).get("status") or {}).get("history") or ()
        secrets = self.sandbox.kube.list("v1", "Secret", self.namespace)
        # One for each revision, and Timoni's instance record.
        if len(secrets) != len(history) + bool(history):
            self._breach(f"the Secrets are {[s['metadata']['name'] for s in secrets]}")

    def _hook_runs(self) -> Counter[str]:
        """By the Job controller's own events, which it may still be sending."""

        def runs() -> Counter[str]:
            events = self.sandbox.kube.list("v1", "Event", self.namespace)
            about = [e["involvedObject"] for e in events if e["reason"] == "SuccessfulCreate"]
            return Counter({o["uid"]: o["name"] for o in about if o["kind"] == "Job"}.values())

        wait_for(lambda: len(runs()) == len(_HOOKS), f"every hook in {self.namespace} to have run")
        return runs()

    def _is_up(self, version: str) -> bool:
        data = {obj["metadata"]["name"]: obj.get("data") for obj in self._list("configmaps")}
        return data.get("settings") == data.get(f"only-{version}") == {"v": version} and any(
            web["spec"]["template"] == web["spec"]["template"] | {"metadata": _pod_marks(version)}
            and web["status"].get("observedGeneration") == web["metadata"]["generation"]
            and web["status"].get("updatedReplicas") == web["status"].get("availableReplicas") == 1
            for web in self._list("deployments")
        )

    def _inventory(self) -> set[str]:
        status = (self.bundle() or {}).get("status") or {}
        return {entry["id"] for entry in (status.get("inventory") or {}).get("entries") or ()}

    def _list(self, plural: str) -> list[Object]:
        return self.sandbox.kube.list(*_KINDS[plural], self.namespace)

    def _breach(self, what: str) -> None:
        assert self._chapter
        self.breaches.append(f"{self.namespace}, {self._chapter.name}: {what}")

    def _apply(self, version: str) -> None:
        module = {"sourceRef": {"kind": "OCIRepository", "name": "raw"}}
        instance = {"name": "app", "module": module, "values": {"stages": self._stages(version)}}
        metadata = {"name": "app", "namespace": self.namespace, "labels": {SHARD_LABEL: self.shard}}
        # No retry comes within a story, and a wrongly reported failure would roll back.
        spec = {"instances": [instance], "retryInterval": "10m", "rollback": {"onFailure": True}}
        bundle = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata}
        self.sandbox.kube.apply(bundle | {"spec": spec})

    def _roll_back(self) -> None:
        bundle = self.bundle()
        assert bundle
        patch = {
            "metadata": {"annotations": {names.ROLLBACK_TO: bundle["status"]["history"][1]["id"]}}
        }
        self.sandbox.kube.patch(names.API_VERSION, names.KIND, self.namespace, "app", patch)

    def _delete(self) -> None:
        self.sandbox.kube.delete(names.API_VERSION, names.KIND, self.namespace, "app")

    def _stages(self, version: str) -> list[Object]:
        pod: Object = {"containers": [{"name": "app", "image": "app:1"}]}
        job = {"template": {"spec": pod | {"restartPolicy": "Never"}}, "ttlSecondsAfterFinished": 0}
        web = {
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": _pod_marks(version), "spec": pod},
        }
        first = [
            *(self._object("jobs", hook, _hook(hook), spec=job) for hook in _HOOKS),
            self._object("serviceaccounts", _HELPER, _hook("pre-upgrade")),
            self._object("configmaps", "settings", data={"v": version}),
            self._object("deployments", "web", spec=web),
        ]
        second = [self._object("configmaps", f"only-{version}", data={"v": version})]
        return [{"name": "first", "objects": first}, {"name": "second", "objects": second}]

    def _object(
        self, plural: str, name: str, marks: Object | None = None, **body: Object
    ) -> Object:
        api_version, kind = _KINDS[plural]
        metadata = {"name": name, "namespace": self.namespace} | (marks or {})
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def _lasting(version: str) -> set[str]:
    return {"settings", "web", f"only-{version}"}


def _hook(moment: str) -> Object:
    return {"annotations": {names.HOOK: moment}}


def _pod_marks(version: str) -> Object:
    return {"labels": {"app": "web", "version": version}}

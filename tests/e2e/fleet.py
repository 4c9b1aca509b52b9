"""Remote clusters for a Bundle. They run no controllers: a test says when a workload is ready."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from api.v1alpha1 import names
from hack.sandbox import wait_for
from hack.sandbox.cluster import Cluster
from tests.e2e.objects import obj, secret

# `count` ConfigMaps that tell the module's version, and on request a Deployment that follows it.
# Their names start with the cluster's, so that several entries can share an API server.
_MODULE = """package main

import "list"

values: {cluster: *"own" | string, note: *"" | string, count: *1 | int, workload: *false | bool}

timoni: {
	apiVersion: "v1alpha1"
	instance: config: {
		metadata: {name: string @tag(name), namespace: string @tag(namespace)}
		moduleVersion: string @tag(mv, var=moduleVersion)
		kubeVersion:   string @tag(kv, var=kubeVersion)
	}
	let given = instance.config
	apply: main: [
		for i in list.Range(0, values.count, 1) {
			apiVersion: "v1"
			kind:       "ConfigMap"
			metadata: {name: "\\(values.cluster)-\\(i)", namespace: given.metadata.namespace}
			data: {version: given.moduleVersion, kube: given.kubeVersion, note: values.note}
		},
		if values.workload {
			apiVersion: "apps/v1"
			kind:       "Deployment"
			metadata: {name: values.cluster, namespace: given.metadata.namespace}
			spec: selector: matchLabels: app: values.cluster
			spec: template: metadata: labels: app: values.cluster
			spec: template: spec: containers: [{name: "app", image: "app:\\(given.moduleVersion)"}]
		},
	]
}
"""
MODULE_FILES = {
    "cue.mod/module.cue": 'module: "timoni.sh/stamp"\nlanguage: version: "v0.9.0"\n',
    "timoni.cue": _MODULE,
    "values.cue": "package main\n\nvalues: {}\n",
}


@contextmanager
def light_clusters(folder, count):
    clusters = [Cluster(folder / str(n), False, False) for n in range(count)]
    with ThreadPoolExecutor(count) as pool, ExitStack() as stack:
        list(pool.map(stack.enter_context, clusters))
        yield clusters


@contextmanager
def outage(cluster):
    cluster.stop_apiserver()
    try:
        yield
    finally:
        cluster.start_apiserver()


class Entry:
    """One entry of spec.clusters, and what the Bundle has put there."""

    def __init__(self, app, name, cluster, group=None, kubeconfig=None):
        self.app, self.name, self.kube = app, name, cluster.kube
        self.spec = {"name": name, "kubeConfig": {"secretRef": {"name": f"{name}-kubeconfig"}}}
        self.spec |= {"group": group} if group else {}
        self.use(kubeconfig or cluster.kubeconfig.read_text())

    def use(self, kubeconfig):
        made = secret(f"{self.name}-kubeconfig", {"value": kubeconfig})
        self.app.create(made | {"type": "cluster.x-k8s.io/secret"})

    def live(self, index=0):
        return self.kube.get("v1", "ConfigMap", self.app.namespace, f"{self.name}-{index}")

    def data(self, key="version"):
        return ((self.live() or {}).get("data") or {}).get(key)

    def gets(self, value, key="version"):
        wait_for(lambda: self.data(key) == value, f"{key} {value} on {self.name}", 60)

    def edit(self, merge_patch, index=0):
        place = self.app.namespace, f"{self.name}-{index}"
        self.kube.patch("v1", "ConfigMap", *place, merge_patch, "kubectl-edit")

    def repairs_drift(self):
        before = self.data()
        self.edit({"data": {"version": "by hand"}})
        wait_for(lambda: self.data() == before, f"the repair on {self.name}")

    def status(self, bundle=None):
        listed = (bundle or self.app.get())["status"].get("clusters") or ()
        return next((entry for entry in listed if entry["name"] == self.name), None)

    def says(self, text):
        def check(bundle):
            return text in (self.status(bundle) or {}).get("message", "")

        return self.status(self.app.wait(check, f"{text!r} for cluster {self.name}"))

    def report(self, version, available=1, progress="NewReplicaSetAvailable"):
        """Wait for the Deployment to be on that version, and write its status."""
        place = "apps/v1", "Deployment", self.app.namespace, self.name

        def current():
            found = self.kube.get(*place)
            return f"app:{version}" in json.dumps((found or {}).get("spec")) and found

        generation = wait_for(current, f"{version} on {self.name}", 60)["metadata"]["generation"]
        status = {"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1}
        status |= {"readyReplicas": available, "availableReplicas": available}
        goes_on = str(progress != "ProgressDeadlineExceeded")
        status["conditions"] = [
            {"type": "Available", "status": str(bool(available))},
            {"type": "Progressing", "status": goes_on, "reason": progress},
        ]
        self.kube.patch(*place, {"status": status}, subresource="status")


class Fleet:
    """A Bundle of the module above, which follows its newest version."""

    def __init__(self, app, folder):
        self.app, self._folder = app, folder / "module"
        for name, text in MODULE_FILES.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text)
        self.first = self.publish("1.0.0")
        app.sandbox.oci_repository(app.namespace, "stamp", app.namespace, semver="1.x")

    def publish(self, version):
        """Return the revision."""
        digest = self.app.sandbox.push_module(self._folder, self.app.namespace, version)
        return f"{version}@{digest}"

    def entry(self, *args, **kwargs):
        return Entry(self.app, *args, **kwargs)

    def apply(self, *entries, values=None, note=None, more=(), **spec):
        """`note` is the runtime variable that fills the ConfigMaps' note."""
        is_fleet = entries or "clusterSelectors" in spec
        variables = {"cluster": "TIMONI_CLUSTER_NAME" if is_fleet else None, "note": note}
        instance = {
            "name": "stamp",
            "module": {"sourceRef": {"kind": "OCIRepository", "name": "stamp"}},
            "valuesFrom": [
                {"kind": "Runtime", "name": name, "targetPath": path}
                for path, name in variables.items()
                if name
            ],
            "values": values or {},
        }
        spec |= {"clusters": [entry.spec for entry in entries]} if entries else {}
        self.app.apply(instances=[instance, *more], **{"retryInterval": "10m"} | spec)

    def deploy(self, *entries, **spec):
        self.apply(*entries, **spec)
        return self.app.ready()

    def leftovers(self):
        """The records of abandoned clusters."""
        selector = f"{names.ABANDON}={self.app.name}"
        found = self.app.kube.list("v1", "ConfigMap", self.app.namespace, selector)
        return [record["data"] for record in found]


def confined_token(cluster, namespace, account="deployer"):
    """A token that may do anything in the namespace, and nothing outside it."""
    rbac = "rbac.authorization.k8s.io"
    cluster.kube.apply(obj("v1", "Namespace", namespace))
    cluster.kube.apply(obj("v1", "ServiceAccount", account, namespace=namespace))
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": namespace}]
    cluster.kube.apply(
        obj(f"{rbac}/v1", "RoleBinding", account, namespace=namespace, roleRef=role)
        | {"subjects": subjects}
    )
    return cluster.token_for(namespace, account)

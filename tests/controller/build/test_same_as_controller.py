"""What `build` prints or writes, against what gets applied."""

import os
import shutil

import pytest
import yaml

from hack.sandbox import wait_for
from hack.sandbox.artifacts import read_tree
from hack.sandbox.process import Process
from ssa.objects import condition
from tests.controller.build.building import build_bundles, bundle, instance, objects
from tests.e2e.objects import config_map, deployment
from tests.reconcile.inputs import echo

VALUES = """\
z: {x: 1, b: [{q: 1, a: 2}], "10": x, "9": x, Z: x, é: x, _u: x}
image: {zeta: 1, alpha: 2}
numbers: [1.0, 1.10, 1e3, 0.000001, 1e21, -0.0, 9007199254740993]
texts: ["on", "0755", "2024-01-01", "<&>\U0001f680"]
nothing: null
empty: {list: [], map: {}, nothing: null}
"""


def test_inline_values_give_the_text_that_the_controller_renders(run, app, sandbox):
    module = echo.FILES["timoni.cue"].replace('"example.com/v1"', '"v1"')
    module = module.replace('"Echo"', '"ConfigMap"').replace("spec: values", "")
    module = module.replace("text:", "data: text:").replace("versions: [", "data: v: [")
    files = echo.files("echo") | {
        "echo/timoni.cue": module.replace("kubeVersion]", "kubeVersion][1]")
    }
    sandbox.publish("GitRepository", app.namespace, "fleet", files)
    manifest = f"""\
apiVersion: timoni.contrib.fluxcd.io/v1alpha1
kind: Bundle
metadata: {{name: app, namespace: {app.namespace}, labels: {{test/shard: {app.shard}}}}}
spec:
  instances:
  - name: web
    module: {{sourceRef: {{kind: GitRepository, name: fleet}}, path: echo}}
    values:
""" + "".join(f"      {line}\n" for line in VALUES.splitlines())
    sandbox.kube.kubectl("apply", "--server-side", "-f", "-", stdin=manifest)
    app.ready()
    flags = f"-f b.yaml --source fleet=. --kubeconfig {sandbox.kubeconfig}"
    [built] = objects(run(flags, files | {"b.yaml": manifest}))
    live = app.live("ConfigMap", "web")["data"]
    assert built["data"]["text"].split(",") == live["text"].split(",")
    assert built["data"]["v"] == live["v"]


@pytest.mark.skipif(
    not (shutil.which("kustomize-controller") and os.environ.get("FLUX_CRDS_DIR")),
    reason="needs kustomize-controller on PATH, and FLUX_CRDS_DIR",
)
def test_flux_applies_the_written_folders_in_order(run, own_app, sandbox, namespace, tmp_path):
    app, kube = own_app, sandbox.kube
    stages = {"db": [deployment("db", hold=True, namespace=namespace)]}
    stages["app"] = [config_map("settings", namespace=namespace)]
    flags = (
        f"--output-dir repo/out --flux-source fleet --flux-path out --flux-namespace {namespace}"
    )
    assert objects(build_bundles(run, flags, bundle(instance("web", stages)))) == []
    files = read_tree(tmp_path / "repo", follow_links=False)
    sandbox.publish("GitRepository", namespace, "fleet", files)
    root = next(yaml.safe_load_all(files["out/flux-kustomizations.yaml"]))
    root["metadata"]["name"] = "root"
    root["spec"] |= {"path": "./", "wait": False}
    kube.apply(root)

    def reason():
        last = app.live("Kustomization", "shop-web-app", root["apiVersion"])
        return (condition(last or {}, "Ready") or {}).get("reason")

    command = [shutil.which("kustomize-controller"), "--watch-all-namespaces=false"]
    command += ["--metrics-addr=0", "--health-addr=0", "--requeue-dependency=200ms"]
    env = {"KUBECONFIG": str(sandbox.kubeconfig), "RUNTIME_NAMESPACE": namespace}
    flux = Process(command, tmp_path / "flux.log", env)
    try:
        wait_for(lambda: reason() == "DependencyNotReady" and app.live("Deployment", "db"), "db")
        assert app.live("ConfigMap", "settings") is None
        app.release("db")
        wait_for(lambda: reason() == "ReconciliationSucceeded", "the second stage")
        assert app.live("ConfigMap", "settings")
    finally:
        flux.stop()

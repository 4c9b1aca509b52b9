"""The steps of docs/migration.md, with the real former owners. No Pod restarts."""

import json
import shutil
import subprocess

import pytest

from hack.sandbox import wait_for
from hack.sandbox.process import ROOT
from hack.tools import program
from ssa.objects import condition
from tests import peers
from tests.e2e.objects import config_map, deployment, obj, service

KUSTOMIZE = "kustomize.toolkit.fluxcd.io/v1"
HELM = "helm.toolkit.fluxcd.io/v2"


def objects(*variables):
    web = deployment("web")
    container = web["spec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": name, "value": "1"} for name in variables]
    return [web, service("web"), config_map("web")]


def files(**labels):
    return {
        f"{each['kind']}.yaml": json.dumps(each | {"metadata": {"name": "web", "labels": labels}})
        for each in objects("KEPT", "DROPPED")
    }


def identities(app):
    """The UIDs of everything that runs, once the Deployment has its Pod."""
    wait_for(
        lambda: (app.live("Deployment", "web") or {}).get("status", {}).get("readyReplicas"), "web"
    )
    kinds = ("apps/v1", "Deployment"), ("apps/v1", "ReplicaSet"), ("v1", "Pod"), ("v1", "Service")
    return {o["metadata"]["uid"] for kind in kinds for o in app.kube.list(*kind, app.namespace)}


def drops_a_variable_and_leaves_other_controllers_fields(app):
    app.edit("Deployment", "web", {"metadata": {"annotations": {"theirs": "1"}}}, "operator")
    app.deploy(*objects("KEPT"))
    web = app.live("Deployment", "web")
    assert [e["name"] for e in web["spec"]["template"]["spec"]["containers"][0]["env"]] == ["KEPT"]
    assert web["metadata"]["annotations"]["theirs"] == "1"


def run(app, home, *command):
    env = {"HOME": str(home), "KUBECONFIG": str(app.sandbox.kubeconfig)}
    done = subprocess.run([*command, "-n", app.namespace], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def helm_install(app, home, **labels):
    (home / "chart/templates").mkdir(parents=True)
    (home / "chart/Chart.yaml").write_text("apiVersion: v2\nname: web\nversion: 1.0.0\n")
    for name, text in files(**labels).items():
        (home / "chart/templates" / name).write_text(text)
    run(app, home, program("helm"), "install", "web", home / "chart")


def forget_release(app, home):
    app.kube.kubectl("-n", app.namespace, "delete", "secret", "-l", "owner=helm,name=web")
    assert run(app, home, program("helm"), "list", "--short") == ""


def test_from_helm(app, tmp_path):
    helm_install(app, tmp_path)
    before = identities(app)
    app.deploy(*objects("KEPT", "DROPPED"))
    forget_release(app, tmp_path)
    assert identities(app) == before
    assert "meta.helm.sh/release-name" not in json.dumps(app.live("Service", "web"))
    drops_a_variable_and_leaves_other_controllers_fields(app)


def test_from_a_helm_release(app, tmp_path):
    """The real helm, with the labels that helm-controller adds."""
    spec = {"interval": "1h", "chartRef": {"kind": "OCIRepository", "name": "web"}}
    app.create(obj(HELM, "HelmRelease", "web", spec=spec | {"suspend": True}))
    owner = {"name": "web", "namespace": app.namespace}
    helm_install(app, tmp_path, **{f"helm.toolkit.fluxcd.io/{k}": v for k, v in owner.items()})
    before = identities(app)
    app.apply(*objects("KEPT", "DROPPED"))
    app.fails("OwnershipConflict", "HelmRelease")
    app.deploy(*objects("KEPT", "DROPPED"), adopt=True)
    app.kube.delete(HELM, "HelmRelease", app.namespace, "web")
    forget_release(app, tmp_path)
    assert identities(app) == before
    drops_a_variable_and_leaves_other_controllers_fields(app)


def test_from_kubectl_apply(app):
    app.kube.kubectl("-n", app.namespace, "apply", "-f", "-", stdin="\n".join(files().values()))
    before = identities(app)
    app.deploy(*objects("KEPT", "DROPPED"))
    assert identities(app) == before
    drops_a_variable_and_leaves_other_controllers_fields(app)


@peers.needs("kustomize-controller")
def test_from_a_kustomization(app):
    def kustomization(**more):
        source = {"kind": "GitRepository", "name": "fleet"}
        spec = {
            "interval": "1h",
            "prune": True,
            "sourceRef": source,
            "targetNamespace": app.namespace,
        }
        app.create(obj(KUSTOMIZE, "Kustomization", "apps", spec=spec | more))

    def has_applied(source):
        live = app.live("Kustomization", "apps", KUSTOMIZE)
        applied = (
            live["status"].get("lastAppliedRevision") == source["status"]["artifact"]["revision"]
        )
        return applied and condition(live, "Ready")["status"] == "True"

    other = {"other.yaml": json.dumps(config_map("other"))}
    source = app.sandbox.publish("GitRepository", app.namespace, "fleet", files() | other)
    with peers.running(app.sandbox, "kustomize-controller", "--requeue-dependency=1s"):
        kustomization()
        wait_for(lambda: has_applied(source), "the Kustomization")
        before = identities(app)
        app.apply(*objects("KEPT", "DROPPED"))
        app.fails("OwnershipConflict", "Kustomization")
        kustomization(suspend=True)
        app.deploy(*objects("KEPT", "DROPPED"), adopt=True)
        source = app.sandbox.publish("GitRepository", app.namespace, "fleet", other)
        kustomization()
        wait_for(lambda: has_applied(source), "the Kustomization to prune")
        app.kube.delete(KUSTOMIZE, "Kustomization", app.namespace, "apps")
        wait_for(lambda: not app.live("Kustomization", "apps", KUSTOMIZE), "its deletion")
    assert app.live("ConfigMap", "other") is None
    assert identities(app) == before
    drops_a_variable_and_leaves_other_controllers_fields(app)


@pytest.mark.skipif(not shutil.which("timoni"), reason="needs timoni on PATH")
@pytest.mark.parametrize("command", ["apply", "bundle apply"])
def test_from_the_timoni_cli(app, tmp_path, command):
    def timoni(*args):
        return run(app, tmp_path, shutil.which("timoni"), *args)

    def bundle_file(**values):
        module = {"url": url, "version": "1.0.0"}
        web = {"module": module, "namespace": app.namespace, "values": values}
        content = {"apiVersion": "v1alpha1", "name": "shop", "instances": {"web": web}}
        return json.dumps({"bundle": content})

    app.sandbox.push_module(ROOT / "examples/modules/web", app.namespace, "1.0.0")
    url, values = (
        f"oci://{app.sandbox.registry}/{app.namespace}",
        {"networkPolicy": {"enabled": True}},
    )
    (tmp_path / "bundle.json").write_text(bundle_file(**values))
    (tmp_path / "values.json").write_text(json.dumps({"values": values}))
    if command == "apply":
        timoni("apply", "web", url, "-v", "1.0.0", "-f", tmp_path / "values.json", "--wait=false")
    else:
        timoni("bundle", "apply", "-f", tmp_path / "bundle.json", "--wait=false")
    before, spec = identities(app), app.live("Deployment", "web")["spec"]
    app.sandbox.publish("GitRepository", app.namespace, "fleet", {"bundle.json": bundle_file()})
    source = {"kind": "GitRepository", "name": "fleet"}
    app.deploy(sourceRef=source, files=["bundle.json"], registry={"insecure": True})
    assert (identities(app), app.live("Deployment", "web")["spec"]) == (before, spec)
    # Only the CLI's inventory could have told of this one.
    assert app.live("NetworkPolicy", "web", "networking.k8s.io/v1") is None
    assert "1.0.0" in timoni("list")
    assert f"Deployment/{app.namespace}/web Current" in timoni("status", "web")
    assert "image" in timoni("inspect", "values", "web")
    assert "service/web" in timoni("inspect", "resources", "web")

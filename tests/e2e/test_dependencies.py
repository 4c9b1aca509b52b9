"""spec.dependsOn. No retry or interval comes in time here: only a watch can wake these Bundles."""

import pytest

from api.v1alpha1 import names
from hack.sandbox import wait_for
from tests.e2e.app import RAW, App
from tests.e2e.objects import config_map, crd, deployment, obj

PATIENT = {"retryInterval": "10m"}
WAITS = "DependencyNotReady"
HELM = "helm.toolkit.fluxcd.io/v2"
KUSTOMIZE = "kustomize.toolkit.fluxcd.io/v1"
STUCK = {"metadata": {"finalizers": ["example.com/stuck"]}}
FREED = {"metadata": {"finalizers": None}}


def on(*bundles):
    return {"dependsOn": [{"name": bundle.name} for bundle in bundles]} | PATIENT


def report(app, found, ready, generation=None, **status):
    """Write an object's status as its controller would."""
    generation = generation or found["metadata"]["generation"]
    condition = {
        "type": "Ready",
        "status": str(ready),
        "reason": "Succeeded" if ready else "InstallFailed",
        "message": "its own story",
        "observedGeneration": generation,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    status |= {"observedGeneration": generation, "conditions": [condition]}
    meta = found["metadata"]
    place = found["apiVersion"], found["kind"], meta.get("namespace", ""), meta["name"]
    app.kube.patch(*place, {"status": status}, subresource="status")


def test_bundle_waits_for_another_to_exist_and_be_ready(app):
    base = app.sibling("base")
    app.apply(config_map("late"), **on(base))
    app.fails(WAITS, f"Bundle/{app.namespace}/base does not exist")
    base.apply(deployment("db", hold=True))
    app.fails(WAITS, "is not ready")
    assert app.live("ConfigMap", "late") is None
    base.release("db")
    app.ready()


def test_helm_release_counts_only_at_its_current_generation(app):
    spec = {"interval": "10m", "chartRef": {"kind": "OCIRepository", "name": "chart"}}
    release = app.create(obj(HELM, "HelmRelease", "db", spec=spec))
    needs = [{"apiVersion": HELM, "kind": "HelmRelease", "name": "db"}]
    app.apply(config_map("a", {"v": "1"}), dependsOn=needs, **PATIENT)
    app.fails(WAITS, f"HelmRelease/{app.namespace}/db")
    report(app, release, False)
    assert "its own story" not in app.fails(WAITS, "InstallFailed")
    report(app, release, True)
    app.ready()

    release = app.create(obj(HELM, "HelmRelease", "db", spec=spec | {"interval": "5m"}))
    app.apply(config_map("a", {"v": "2"}), dependsOn=needs, **PATIENT)
    app.fails(WAITS, "latest change")
    app.edit("ConfigMap", "a", {"data": {"v": "by hand"}})
    wait_for(lambda: app.live("ConfigMap", "a")["data"] == {"v": "1"}, "the old revision's repair")
    report(app, release, True)
    app.ready()
    assert app.live("ConfigMap", "a")["data"] == {"v": "2"}


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
def test_kind_whose_crd_comes_later_is_watched(app, sandbox, scope):
    group = f"{app.namespace}.example.com"
    definition, for_crd = crd(group, "Database", scope), app.sibling("for-crd")
    wanted = {"apiVersion": f"{group}/v1", "kind": "Database", "name": "main"}
    app.apply(config_map("a"), dependsOn=[wanted | {"readyExpr": "dep.spec.size >= 2"}], **PATIENT)
    of_crd = {key: definition[key] for key in ("apiVersion", "kind")} | definition["metadata"]
    for_crd.apply(config_map("b"), dependsOn=[of_crd], **PATIENT)
    app.fails(WAITS, "install its CRD")
    for_crd.fails(WAITS, "does not exist")

    sandbox.install_crds([definition])
    for_crd.ready()
    app.create(obj(f"{group}/v1", "Database", "main", spec={"size": 1}))
    app.fails(WAITS, "readyExpr")
    app.create(obj(f"{group}/v1", "Database", "main", spec={"size": 2}))
    app.ready()


def test_ready_expr_replaces_the_check_and_sees_both_objects(app):
    def needs(expression):
        entry = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "db"}
        return {"dependsOn": [entry | {"readyExpr": expression}]} | PATIENT

    app.create(deployment("db", "missing:1"))
    app.apply(config_map("a"), **needs("dep.status.("))
    app.reaches("Stalled", "True", "InvalidCELExpression")
    app.apply(config_map("a"), **needs("dep.metadata.labels.serves == self.metadata.name"))
    app.fails(WAITS)
    app.edit("Deployment", "db", {"metadata": {"labels": {"serves": "app"}}})
    app.ready()


def test_objects_without_a_status_are_ready_by_existing(app, sandbox):
    if not app.kube.serves("source.toolkit.fluxcd.io/v1", "HelmRepository"):
        sandbox.install_crds([crd("source.toolkit.fluxcd.io", "HelmRepository")])
    spec = {"type": "oci", "url": "oci://registry.invalid/charts"}
    objects = (
        config_map("flag"),
        obj("source.toolkit.fluxcd.io/v1", "HelmRepository", "r", spec=spec),
    )
    needs = [{"apiVersion": o["apiVersion"], "kind": o["kind"]} | o["metadata"] for o in objects]
    app.apply(config_map("a"), dependsOn=needs, **PATIENT)
    app.fails(WAITS, "ConfigMap")
    for each in objects:
        app.create(each)
    app.ready()


def test_what_a_dependency_is_to_create_is_no_failure_yet(app):
    base, remote = app.sibling("base"), app.sibling("remote")
    instance = app.instance(config_map("a"), valuesFrom=[{"kind": "ConfigMap", "name": "outputs"}])
    app.apply(instances=[instance], **on(base))
    cluster = {"name": "new", "kubeConfig": {"secretRef": {"name": "new-kubeconfig"}}}
    remote.apply(config_map("b"), clusters=[cluster], **on(base))
    app.fails(WAITS)
    remote.fails(WAITS)
    base.deploy(config_map("outputs", {"values.yaml": "{}"}))
    app.ready()
    remote.fails("ReconciliationFailed", "new-kubeconfig")


def test_bundles_on_one_source_take_each_revision_in_order(app, sandbox, namespace):
    def instance(bundle, *objects):
        module = {"sourceRef": {"kind": "OCIRepository", "name": "shared"}}
        return [bundle.instance(*objects) | {"module": module}]

    base = app.sibling("base")
    first = sandbox.push_module(RAW, namespace, "1.0.0")
    sandbox.oci_repository(namespace, "shared", namespace, semver="1.x")
    base.deploy(instances=instance(base, config_map("base")))
    app.deploy(instances=instance(app, config_map("a")), **on(base))
    base.patch({"spec": {"suspend": True}})
    base.ready()
    second = sandbox.push_module(RAW, namespace, "1.1.0")
    app.fails(WAITS, f"has not applied revision 1.1.0@{second}")
    assert app.get()["status"]["lastAppliedRevision"] == f"1.0.0@{first}"
    base.patch({"spec": {"suspend": False}})
    app.ready(second)


def test_kustomization_on_the_same_source_goes_first_with_every_commit(app, sandbox, namespace):
    def commit(number):
        files = {"values.yaml": "{}", "README": str(number)}
        source = sandbox.publish("GitRepository", namespace, "fleet", files)
        return source["status"]["artifact"]["revision"]

    first = commit(1)
    source = {"kind": "GitRepository", "name": "fleet"}
    spec = {"interval": "10m", "prune": True, "sourceRef": source}
    infra = app.create(obj(KUSTOMIZE, "Kustomization", "infra", spec=spec))
    report(app, infra, True, lastAppliedRevision="main@sha1:older")
    app.apply(
        instances=[app.instance(config_map("a"), valuesFrom=[source | {"path": "values.yaml"}])],
        dependsOn=[{"apiVersion": KUSTOMIZE, "kind": "Kustomization", "name": "infra"}],
        **PATIENT,
    )
    app.fails(WAITS, first)
    report(app, infra, True, lastAppliedRevision=first)
    app.ready()
    # This commit changes nothing here, but what depends on this Bundle must still wait for it.
    second = commit(2)
    app.fails(WAITS, second)
    report(app, infra, True, lastAppliedRevision=second)
    assert second in app.ready()["status"]["sourceRevisions"].values()


def test_cycle_is_reported_with_its_path_and_does_not_block_deletion(app, namespace):
    b, c = app.sibling("b"), app.sibling("c")
    for bundle, needed in ((app, b), (b, c), (c, app)):
        bundle.apply(config_map(bundle.name), **on(needed))
    app.fails(WAITS, " -> ".join(f"{namespace}/{name}" for name in ("app", "b", "c", "app")))
    c.fails(WAITS, "cycle")
    c.apply(config_map("c"))
    app.ready()

    c.apply(config_map("c"), **on(app))
    c.fails(WAITS, "cycle")
    for bundle in (app, b, c):
        bundle.delete(wait=False)
    for bundle in (app, b, c):
        bundle.gone()
        assert app.live("ConfigMap", bundle.name) is None


def test_dependents_are_deleted_first_whichever_is_asked_first(app):
    middle, top = app.sibling("middle"), app.sibling("top")
    app.apply(config_map("app"), **PATIENT)
    middle.apply(config_map("middle"), **on(app))
    top.deploy(config_map("top"), **on(middle))
    app.edit("ConfigMap", "top", STUCK)
    # Somebody else's finalizer keeps the Bundle after it is cleaned up, which is no reason to wait.
    middle.patch({"metadata": {"finalizers": [names.FINALIZER, "example.com/stuck"]}})
    for bundle in (app, middle, top):
        bundle.delete(wait=False)
    app.fails(WAITS, "waiting for the deletion of Bundle")
    middle.fails(WAITS, "waiting for the deletion of Bundle")
    for name in ("app", "middle"):
        assert "deletionTimestamp" not in app.live("ConfigMap", name)["metadata"]
    app.edit("ConfigMap", "top", FREED)
    app.gone()
    assert [app.live("ConfigMap", name) for name in ("app", "middle", "top")] == [None] * 3
    middle.patch(FREED)


def test_dependent_that_stays_neither_blocks_deletion_nor_loses_its_objects(
    app, sandbox, kube, namespace
):
    kube.create(obj("v1", "Namespace", f"{namespace}-base"))
    base = App(sandbox, f"{namespace}-base", "base")
    base.apply(config_map("base"))
    app.deploy(config_map("a"), dependsOn=[{"name": "base", "namespace": base.namespace}])
    base.delete()
    assert base.live("ConfigMap", "base") is None
    assert app.live("ConfigMap", "a")

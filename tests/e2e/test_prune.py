"""Pruning deletes only what is stale and ours, and only after the new revision is ready."""

import pytest

from api.v1alpha1 import names
from hack.sandbox import wait_for
from tests.e2e.admission import refusing
from tests.e2e.objects import claim, config_map, crd, deployment, obj, service

KEEP = {names.ACTION_PRUNE: "disabled"}
CRD = "CustomResourceDefinition"


def test_stale_object_goes_only_after_the_new_revision_is_ready(app):
    app.deploy(config_map("old"))
    app.apply(deployment("web", hold=True))
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    assert app.live("ConfigMap", "old")
    assert app.inventory() == {"ConfigMap/old", "Deployment/web"}
    app.release("web")
    app.ready()
    assert app.live("ConfigMap", "old") is None
    assert app.inventory() == {"Deployment/web"}


def test_failed_apply_prunes_nothing_and_tracks_both(app):
    before = app.deploy(config_map("a"))["status"]
    app.apply(service("b", ports=()), config_map("c"))
    assert "spec.ports" in app.fails("ReconciliationFailed", f"Service/{app.namespace}/b")
    assert app.live("ConfigMap", "a") and app.live("ConfigMap", "c") is None
    assert app.inventory() == {"ConfigMap/a", "Service/b", "ConfigMap/c"}
    assert app.get()["status"]["lastAppliedId"] == before["lastAppliedId"]


def test_invalid_object_is_not_recreated_under_force(app):
    app.deploy(service("web"), force=True)
    uid = app.uid("Service", "web")
    app.apply(service("web", ports=()), force=True)
    app.fails("ReconciliationFailed", "spec.ports")
    assert app.uid("Service", "web") == uid


def test_force_recreates_for_an_immutable_field_but_spares_a_claim(app):
    def frozen(text):
        return config_map("frozen", {"v": text}, immutable=True)

    def volume(mode, **more):
        made = claim("data", **more)
        made["spec"]["accessModes"] = [mode]
        return made

    app.deploy(frozen("1"), volume("ReadWriteOnce"))
    uids = app.uid("ConfigMap", "frozen"), app.uid("PersistentVolumeClaim", "data")
    app.apply(frozen("2"), volume("ReadWriteOnce"))
    assert "force" in app.fails("ReconciliationFailed", "immutable")
    app.deploy(frozen("2"), volume("ReadWriteOnce"), force=True)
    assert app.uid("ConfigMap", "frozen") != uids[0]
    app.apply(frozen("2"), volume("ReadWriteMany"), force=True)
    app.fails("ReconciliationFailed", "immutable")
    assert app.uid("PersistentVolumeClaim", "data") == uids[1]
    app.deploy(frozen("2"), volume("ReadWriteMany", annotations={names.ACTION_FORCE: "enabled"}))
    assert app.uid("PersistentVolumeClaim", "data") != uids[1]


def test_empty_render_needs_permission(app):
    app.deploy(config_map("a"))
    app.apply()
    app.fails("BuildFailed", "allowEmpty")
    assert app.live("ConfigMap", "a")
    app.deploy(allowEmpty=True)
    assert app.live("ConfigMap", "a") is None
    assert app.inventory() == set()


def test_lost_source_prunes_nothing(app):
    app.deploy(config_map("a"))
    app.kube.delete("source.toolkit.fluxcd.io/v1", "OCIRepository", app.namespace, "raw")
    app.fails("ArtifactFailed")
    assert app.live("ConfigMap", "a") and app.inventory() == {"ConfigMap/a"}


def test_marked_object_and_object_without_our_labels_survive(app):
    ignore = {"mode": "Disabled"}
    app.deploy(config_map("kept", annotations=KEEP), config_map("given"), drift=ignore)
    app.edit("ConfigMap", "given", {"metadata": {"labels": {names.OWNER_NAME: None}}})
    app.deploy(config_map("new"), drift=ignore)
    assert app.live("ConfigMap", "kept") and app.live("ConfigMap", "given")
    assert app.inventory() == {"ConfigMap/new"}


def test_object_with_our_labels_but_not_in_the_inventory_survives(app):
    app.deploy(config_map("a"))
    app.create(config_map("copy", labels=app.live("ConfigMap", "a")["metadata"]["labels"]))
    app.deploy(config_map("b"))
    app.delete()
    assert app.live("ConfigMap", "copy")


def test_without_prune_stale_objects_stay_until_it_is_turned_on(app):
    app.deploy(config_map("a"), prune=False)
    app.deploy(config_map("b"), prune=False)
    assert app.live("ConfigMap", "a")
    app.deploy(config_map("b"))
    assert app.live("ConfigMap", "a") is None


def test_refused_deletion_stays_in_the_inventory_until_it_works(app):
    app.deploy(config_map("guarded"), config_map("free"))
    with refusing(app, "DELETE", "guarded"):
        app.apply(config_map("new"))
        assert f"ConfigMap/{app.namespace}/guarded" in app.fails("PruneFailed")
        assert app.inventory() == {"ConfigMap/guarded", "ConfigMap/new"}
    app.ready()
    assert app.live("ConfigMap", "guarded") is None
    assert app.inventory() == {"ConfigMap/new"}


def test_claim_is_pruned_only_once_that_is_confirmed(app):
    app.deploy(claim("data"), config_map("a"))
    app.apply(config_map("a"))
    assert names.ACTION_PRUNE in app.fails("PruneFailed", "PersistentVolumeClaim")
    assert "deletionTimestamp" not in app.live("PersistentVolumeClaim", "data")["metadata"]
    confirm = {"metadata": {"annotations": {names.ACTION_PRUNE: "enabled"}}}
    app.edit("PersistentVolumeClaim", "data", confirm)
    app.ready()
    assert app.live("PersistentVolumeClaim", "data") is None


def test_new_api_version_keeps_the_object(app, namespace):
    group = f"{namespace}.example.com"
    definition = crd(group, "Widget", versions=("v1", "v2"))
    app.deploy(definition, obj(f"{group}/v1", "Widget", "w", spec={"a": 1}))
    uid = app.uid("Widget", "w", f"{group}/v1")
    bundle = app.deploy(definition, obj(f"{group}/v2", "Widget", "w", spec={"a": 1, "b": 2}))
    assert app.uid("Widget", "w", f"{group}/v2") == uid
    entry = {"id": f"{namespace}_w_{group}_Widget", "v": "v2"}
    assert entry in bundle["status"]["inventory"]["entries"]


def test_object_served_by_two_groups_survives_a_switch_between_them(app):
    """The API server really does serve one Event under both groups."""
    about = {"kind": "Namespace", "namespace": app.namespace, "name": app.namespace}
    common = {
        "eventTime": "2026-01-01T00:00:00.000000Z",
        "reason": "Noted",
        "action": "Note",
        "type": "Normal",
        "reportingInstance": "test",
    }
    old = obj("v1", "Event", "e", involvedObject=about, reportingComponent="a.b/c", **common)
    new = obj("events.k8s.io/v1", "Event", "e", regarding=about, reportingController="a.b/c")
    app.deploy(old)
    uid = app.uid("Event", "e")
    bundle = app.deploy(new | common)
    assert app.uid("Event", "e") == uid
    ids = [entry["id"] for entry in bundle["status"]["inventory"]["entries"]]
    assert ids == [f"{app.namespace}_e_events.k8s.io_Event"]


@pytest.mark.parametrize("stray_namespace", ["", "stray"])
def test_apply_once_cluster_scoped_resource_is_created_once(app, namespace, stray_namespace):
    group = f"{namespace}.example.com"

    def objects(size):
        once = {names.ACTION_ONE_OFF: "enabled"}
        fields = {"annotations": once, "namespace": stray_namespace, "spec": {"size": size}}
        return crd(group, "Pool", "Cluster"), obj(f"{group}/v1", "Pool", "p", **fields)

    app.deploy(*objects(0))
    before = app.live("Pool", "p", f"{group}/v1")
    for size in range(1, 5):
        app.deploy(*objects(size))
        entries = app.reconcile()["status"]["inventory"]["entries"]
        assert [e["id"] for e in entries if "Pool" in e["id"]] == [f"_p_{group}_Pool"]
    assert app.live("Pool", "p", f"{group}/v1") == before


def test_resource_whose_crd_was_removed_counts_as_deleted(app, kube, namespace):
    group = f"{namespace}.example.com"
    app.sandbox.install_crds([crd(group, "Widget")])
    app.deploy(obj(f"{group}/v1", "Widget", "w"), config_map("a"))
    app.remove(CRD, f"widgets.{group}")
    wait_for(lambda: app.live(CRD, f"widgets.{group}") is None, "the CRD to go")
    app.deploy(config_map("a"))
    assert app.inventory() == {"ConfigMap/a"}


def test_crd_and_namespace_stay_while_they_hold_wanted_objects(app, kube, namespace):
    group, target = f"{namespace}.example.com", f"{namespace}-t"
    widget = obj(f"{group}/v1", "Widget", "w", namespace=target)
    app.deploy(obj("v1", "Namespace", target), crd(group, "Widget"), widget)
    app.deploy(widget)
    assert kube.get(f"{group}/v1", "Widget", target, "w")
    assert "deletionTimestamp" not in app.live("Namespace", target)["metadata"]
    assert "deletionTimestamp" not in app.live(CRD, f"widgets.{group}")["metadata"]


def test_instance_that_changes_namespace_leaves_nothing_behind(app, kube, namespace):
    app.deploy(config_map("a"))
    app.deploy(instances=[app.instance(config_map("a"), namespace=f"{namespace}-t")])
    assert app.live("ConfigMap", "a") is None and app.live("Secret", "timoni.app") is None
    assert kube.get("v1", "ConfigMap", f"{namespace}-t", "a")

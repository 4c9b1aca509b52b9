"""Objects that somebody else owns, and moving objects between owners."""

import pytest

from api.v1alpha1 import names
from tests.e2e.objects import claim, config_map, obj

PVC = "PersistentVolumeClaim"
FLUX_OWNERS = {
    "HelmRelease": (
        "helm.toolkit.fluxcd.io/v2",
        "helm-controller",
        {"chartRef": {"kind": "OCIRepository", "name": "chart"}},
    ),
    "Kustomization": (
        "kustomize.toolkit.fluxcd.io/v1",
        "kustomize-controller",
        {"prune": True, "sourceRef": {"kind": "GitRepository", "name": "fleet"}},
    ),
}


def owner_of(app, kind, name):
    return app.live(kind, name)["metadata"]["labels"][names.OWNER_NAME]


def applied_by_flux(app, kind):
    api_version, manager, _ = FLUX_OWNERS[kind]
    group = api_version.partition("/")[0]
    labels = {f"{group}/name": "old", f"{group}/namespace": app.namespace}
    return app.create(config_map("shared", {"a": "old", "b": "old"}, labels=labels), manager)


@pytest.mark.parametrize("kind", FLUX_OWNERS)
def test_object_of_a_live_flux_owner_is_left_alone_until_adopted(app, kind):
    api_version, _, spec = FLUX_OWNERS[kind]
    app.create(obj(api_version, kind, "old", spec=spec | {"interval": "10m"}))
    before = applied_by_flux(app, kind)
    app.apply(config_map("shared", {"a": "new"}), config_map("other"))
    assert f"{kind}/{app.namespace}/old" in app.fails("OwnershipConflict", "adopt")
    assert app.live("ConfigMap", "shared") == before
    assert app.live("ConfigMap", "other") is None

    app.deploy(config_map("shared", {"a": "new"}), adopt=True)
    after = app.live("ConfigMap", "shared")
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["data"] == {"a": "new"}
    assert [e["manager"] for e in after["metadata"]["managedFields"]] == [names.FIELD_MANAGER]
    assert not any("toolkit.fluxcd.io" in key for key in after["metadata"]["labels"])


@pytest.mark.parametrize("kind", FLUX_OWNERS)
def test_labels_of_an_owner_that_is_gone_are_no_conflict(app, kind):
    before = applied_by_flux(app, kind)
    app.deploy(config_map("shared", {"a": "new"}))
    assert app.uid("ConfigMap", "shared") == before["metadata"]["uid"]


def test_bundle_in_conflict_deletes_nothing_of_the_owner(app):
    other = app.sibling("other")
    app.deploy(config_map("shared", {"from": "app"}))
    other.apply(config_map("shared", {"from": "other"}))
    assert f"Bundle/{app.namespace}/app" in other.fails("OwnershipConflict")
    other.delete()
    assert app.live("ConfigMap", "shared")["data"] == {"from": "app"}


def test_shared_namespace_is_reported_and_keeps_its_mark(app, namespace):
    other, name = app.sibling("other"), f"{namespace}-t"
    app.deploy(obj("v1", "Namespace", name, annotations={names.ACTION_PRUNE: "disabled"}))
    other.apply(obj("v1", "Namespace", name), config_map("b"))
    other.fails("OwnershipConflict", f"Namespace/{name}")
    other.deploy(config_map("b"))
    metadata = app.live("Namespace", name)["metadata"]
    assert metadata["annotations"][names.ACTION_PRUNE] == "disabled"
    assert "deletionTimestamp" not in metadata


def test_adopted_shared_namespace_keeps_its_mark(app, namespace):
    other, name = app.sibling("other"), f"{namespace}-t"
    app.deploy(obj("v1", "Namespace", name, annotations={names.ACTION_PRUNE: "disabled"}))
    other.deploy(obj("v1", "Namespace", name), config_map("b"), adopt=True)
    app.fails("OwnershipConflict", f"Namespace/{name}")
    other.deploy(config_map("b"), adopt=True)
    metadata = app.live("Namespace", name)["metadata"]
    assert metadata["annotations"][names.ACTION_PRUNE] == "disabled"
    assert "deletionTimestamp" not in metadata


@pytest.mark.parametrize("taker_first", [True, False])
def test_claim_survives_a_declared_handover_in_either_order(app, taker_first):
    taker = app.sibling("taker")
    app.deploy(claim("data"), config_map("a"))
    uid = app.uid(PVC, "data")
    if taker_first:
        taker.deploy(claim("data"), adopt=True)
        app.apply(config_map("a"))
    else:
        app.apply(config_map("a"))
        app.fails("PruneFailed")
        taker.deploy(claim("data"), adopt=True)
    app.ready()
    assert (app.uid(PVC, "data"), owner_of(app, PVC, "data")) == (uid, "taker")
    assert app.inventory() == {"ConfigMap/a"}
    assert "deletionTimestamp" not in app.live(PVC, "data")["metadata"]


def test_undeclared_move_of_a_claim_is_held_on_both_sides(app):
    taker = app.sibling("taker")
    app.deploy(claim("data"), config_map("a"))
    before = app.live(PVC, "data")["metadata"]
    taker.apply(claim("data"))
    app.apply(config_map("a"))
    taker.fails("OwnershipConflict")
    app.fails("PruneFailed")
    after = app.live(PVC, "data")["metadata"]
    assert after["uid"] == before["uid"] and "deletionTimestamp" not in after


@pytest.mark.parametrize("target", ["first", "second"])
def test_object_moves_between_instances_without_being_recreated(app, target):
    def instances(holder):
        return [
            app.instance(config_map(name), *([claim("data")] * (name == holder)), name=name)
            for name in ("first", "second")
        ]

    app.deploy(instances=instances("second" if target == "first" else "first"))
    uid = app.uid(PVC, "data")
    app.deploy(instances=instances(target))
    metadata = app.live(PVC, "data")["metadata"]
    assert (metadata["uid"], metadata["labels"][names.INSTANCE_NAME]) == (uid, target)


def test_two_adopting_bundles_do_not_take_an_object_back_and_forth(app):
    other = app.sibling("other")
    app.deploy(config_map("shared"), adopt=True, interval="1s")
    other.deploy(config_map("shared"), adopt=True)
    app.fails("OwnershipConflict")
    other.reconcile()
    assert owner_of(app, "ConfigMap", "shared") == "other"


def test_instance_name_of_another_bundle_is_a_conflict(app):
    other = app.sibling("other")
    app.deploy(config_map("a"))
    other.apply(instances=[other.instance(config_map("b"), name="app")])
    other.fails("OwnershipConflict", f"instance {app.namespace}/app")
    assert app.live("ConfigMap", "a")

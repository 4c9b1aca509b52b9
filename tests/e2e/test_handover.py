"""Renaming, splitting and merging Bundles keeps every UID."""

import pytest

from api.v1alpha1 import names
from tests.e2e.lifecycle import NO_TIMERS, approve, data, pending_plan, runs, version
from tests.e2e.objects import claim, config_map, deployment, job

OBJECTS = [("PersistentVolumeClaim", "data"), ("Deployment", "web"), ("ConfigMap", "settings")]


def content():
    return claim("data"), deployment("web"), version("1"), job("wipe", hook="pre-delete")


def metadata(app):
    return [app.live(kind, name)["metadata"] for kind, name in OBJECTS]


def under_flux(app):
    """Its deletions then wait five seconds for the rest of the commit, and not one."""
    app.patch({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}})


def assert_taken_over(app, before, *owners):
    after = metadata(app)
    assert [m["uid"] for m in after] == [m["uid"] for m in before]
    assert not any("deletionTimestamp" in m for m in after)
    assert [m["labels"][names.OWNER_NAME] for m in after] == list(owners)
    assert app.live("Job", "wipe") is None and runs(app, "wipe") == 0


@pytest.mark.parametrize(
    ("instance", "first", "spec"),
    [
        ("app", "apply", {}),
        ("app", "delete", {}),
        ("renamed", "apply", {}),
        ("renamed", "adopted", {"adopt": True}),
    ],
)
def test_renamed_bundle_keeps_its_objects(app, instance, first, spec):
    new = app.sibling("new")
    instances = [new.instance(*content(), name=instance)]
    app.deploy(*content(), version("1", "dropped"))
    before = metadata(app)
    if first == "delete":
        under_flux(app)
        app.delete(wait=False)
    new.apply(instances=instances, **spec, **NO_TIMERS)
    if first == "adopted":
        new.ready()
    if first != "delete":
        app.delete(wait=False)
    app.gone()
    new.ready()
    assert_taken_over(app, before, "new", "new", "new")
    assert data(app, "dropped") is None and app.state_secrets() == []


def test_heir_that_cannot_render_or_is_not_approved_yet_loses_nothing(app):
    new = app.sibling("new")
    app.deploy(*content())
    before = metadata(app)
    instance = new.instance(*content(), name="app")
    new.apply(instances=[instance | {"valuesFrom": [{"kind": "Secret", "name": "missing"}]}])
    app.delete()
    new.apply(instances=[instance], approval="Manual")
    approve(new)
    new.ready()
    assert_taken_over(app, before, "new", "new", "new")


def test_bundle_is_split_and_merged_again(app):
    part = app.sibling("part")
    storage = part.instance(claim("data"), job("wipe", hook="pre-delete"), name="storage")
    web = app.instance(deployment("web"), version("1"), name="web")
    app.deploy(instances=[storage, web])
    before = metadata(app)

    under_flux(app)
    app.apply(instances=[app.instance(deployment("web"), name="web")], **NO_TIMERS)
    part.apply(instances=[storage, part.instance(version("1"), name="config")], **NO_TIMERS)
    app.ready()
    part.ready()
    assert_taken_over(app, before, "part", "app", "part")
    assert app.inventory() == {"Deployment/web"}

    app.apply(instances=[storage, web], **NO_TIMERS)
    part.delete()
    app.ready()
    assert_taken_over(app, before, "app", "app", "app")


def test_bundle_is_renamed_on_a_remote_cluster(app, fleet, remote):
    def uid():
        return remote.kube.get("v1", "ConfigMap", app.namespace, "settings")["metadata"]["uid"]

    new, clusters = app.sibling("new"), [fleet.entry("eu", remote).spec]
    app.deploy(version("1"), clusters=clusters)
    before = uid()
    new.apply(version("1"), clusters=clusters)
    app.delete()
    new.ready()
    assert uid() == before


def test_bundle_is_merged_into_one_that_is_suspended(app):
    heir = app.sibling("heir")
    own = heir.instance(version("1", "own"))
    heir.deploy(instances=[own])
    app.deploy(*content())
    before = metadata(app)
    heir.deploy(instances=[own, heir.instance(*content(), name="app")], suspend=True)
    app.delete()
    assert_taken_over(app, before, "heir", "heir", "heir")


@pytest.mark.parametrize("is_ready_before", [False, True])
def test_one_off_object_that_is_adopted_outlives_its_former_bundle(app, is_ready_before):
    def seed(text):
        return config_map("seed", {"v": text}, annotations={names.ACTION_ONE_OFF: "enabled"})

    new = app.sibling("new")
    app.deploy(seed("first"))
    if is_ready_before:
        new.deploy(seed("second"))
    new.apply(seed("second"), adopt=True, approval="Manual")
    assert "adopted" in pending_plan(new)["changes"][0]
    approve(new)
    new.ready()
    app.delete()
    assert data(app, "seed") == {"v": "first"}


def test_one_off_object_with_our_labels_and_flux_s_is_adopted_once(app):
    seed = config_map("seed", {"v": "1"}, annotations={names.ACTION_ONE_OFF: "enabled"})
    app.deploy(seed)
    flux = {f"kustomize.toolkit.fluxcd.io/{key}": "apps" for key in ("name", "namespace")}
    app.edit("ConfigMap", "seed", {"metadata": {"labels": flux}})
    app.apply(seed, adopt=True, approval="Manual")
    app.reconcile()
    approve(app)
    app.ready()
    assert flux.keys().isdisjoint(app.live("ConfigMap", "seed")["metadata"]["labels"])
    assert "plan" not in app.reconcile()["status"]


def test_hook_run_that_a_former_bundle_left_behind_is_replaced(app):
    hook, new = job("migrate", hook="pre-install,pre-upgrade"), app.sibling("new")
    app.deploy(version("1"), hook, deletionPolicy="Orphan")
    app.delete()
    new.deploy(instances=[new.instance(version("2"), hook, name="app")])
    assert app.live("Job", "migrate")["metadata"]["labels"][names.OWNER_NAME] == "new"

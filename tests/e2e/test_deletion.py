"""Deleting a Bundle."""

import pytest

from api.v1alpha1 import names
from hack.sandbox import wait_for
from tests.e2e.objects import config_map, deployment, obj

FOREIGN = "example.com/cleanup"


def hold(app, name, finalizers=(FOREIGN,)):
    app.edit("ConfigMap", name, {"metadata": {"finalizers": list(finalizers)}}, manager="other")


def is_terminating(live):
    return "deletionTimestamp" in live["metadata"]


@pytest.mark.parametrize(
    ("spec", "stays"),
    [
        ({}, False),
        ({"prune": False}, True),
        ({"prune": False, "deletionPolicy": "Delete"}, False),
        ({"deletionPolicy": "Orphan"}, True),
        ({"suspend": True}, True),
    ],
    ids=str,
)
def test_policy_decides_whether_objects_stay(app, spec, stays):
    app.deploy(config_map("a"))
    app.patch({"spec": spec})
    app.delete()
    assert (app.live("ConfigMap", "a") is not None) == stays
    assert app.state_secrets() == []


def test_wait_for_termination_outlasts_the_pods(app):
    app.deploy(deployment("web"), deletionPolicy="WaitForTermination")
    app.delete()
    assert app.kube.list("v1", "Pod", app.namespace) == []


def test_deletion_needs_no_source_and_no_stored_revision(app):
    app.deploy(config_map("a"))
    app.kube.delete("source.toolkit.fluxcd.io/v1", "OCIRepository", app.namespace, "raw")
    app.remove("Secret", app.state_secrets()[0]["metadata"]["name"])
    app.reconcile()
    app.delete()
    assert app.live("ConfigMap", "a") is None


def test_instances_and_stages_go_in_reverse(app):
    first = app.instance(name="first", stages={"a": [config_map("a")], "b": [config_map("b")]})
    app.deploy(instances=[first, app.instance(config_map("c"), name="second")])
    for name in "abc":
        hold(app, name)
    app.delete(wait=False)
    for index, name in reversed(list(enumerate("abc"))):
        wait_for(lambda name=name: is_terminating(app.live("ConfigMap", name)), f"{name} to go")
        assert not any(is_terminating(app.live("ConfigMap", other)) for other in "abc"[:index])
        hold(app, name, ())
    app.gone()


def test_inventory_lasts_until_a_held_child_is_gone_across_a_restart(own_app, start_controller):
    app, controller = own_app, start_controller()
    app.deploy(config_map("held"), config_map("free"))
    hold(app, "held")
    app.delete(wait=False)
    assert FOREIGN in app.reaches("Reconciling", "True", text="waiting for the deletion")["message"]
    assert app.inventory() == {"ConfigMap/held"}
    controller.kill()
    controller.start()
    assert app.inventory() == {"ConfigMap/held"}
    hold(app, "held", ())
    app.gone()


def test_only_our_own_finalizer_is_removed(app):
    app.deploy(config_map("a"))
    app.patch({"metadata": {"finalizers": ["example.com/a", names.FINALIZER, "example.com/b"]}})
    app.delete(wait=False)
    app.wait(lambda b: b["metadata"]["finalizers"] == ["example.com/a", "example.com/b"], "release")
    assert app.live("ConfigMap", "a") is None
    app.patch({"metadata": {"finalizers": None}})


def test_finalizers_removed_at_the_same_moment_are_both_gone(own_app, start_controller, proxy):
    app = own_app
    start_controller(kubeconfig=proxy.kubeconfig)
    app.deploy(config_map("a"))
    app.patch({"metadata": {"finalizers": ["example.com/a", names.FINALIZER, "example.com/b"]}})
    proxy.on_write(
        1,
        match=lambda request: b"/metadata/finalizers" in request.body,
        before=lambda: app.patch({"metadata": {"finalizers": [names.FINALIZER, "example.com/b"]}}),
    )
    app.delete(wait=False)
    app.wait(lambda b: b["metadata"]["finalizers"] == ["example.com/b"], "only theirs to be left")


def test_forcing_the_finalizer_off_leaves_objects_but_no_state(app):
    app.deploy(config_map("held"))
    hold(app, "held")
    app.delete(wait=False)
    app.reaches("Reconciling", "True", text="waiting for the deletion")
    app.patch({"metadata": {"finalizers": None}})
    wait_for(lambda: not app.state_secrets(), "the state to be removed")
    hold(app, "held", ())


def test_only_a_rendered_namespace_that_the_bundle_created_is_deleted(app, kube, namespace):
    made, existing, implied = (f"{namespace}-{suffix}" for suffix in ("made", "old", "implied"))
    kube.create(obj("v1", "Namespace", existing))
    rendered = [obj("v1", "Namespace", name) for name in (made, existing, namespace)]
    app.deploy(instances=[app.instance(*rendered, config_map("a"), namespace=implied)])
    app.delete()
    assert app.live("Namespace", made) is None
    for name in (existing, implied, namespace):
        assert not is_terminating(app.live("Namespace", name))

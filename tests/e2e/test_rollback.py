"""Revisions are stored, and a rollback restores one and holds it."""

import base64
import json
import random

import httpx

from api.v1alpha1 import names
from hack.sandbox import wait_for
from ssa.objects import condition
from tests.e2e.app import RAW
from tests.e2e.lifecycle import (
    NO_RETRIES,
    NO_TIMERS,
    data,
    history,
    image,
    is_repaired,
    lose_source,
    renders,
    restart,
    shows,
    version,
)
from tests.e2e.objects import config_map, deployment, job, service

ON_FAILURE = {"rollback": {"onFailure": True}, **NO_TIMERS}


def results(app):
    return [entry["result"] for entry in history(app)]


def test_five_revisions_are_kept_and_older_ones_cleaned_up(app):
    ids = [app.deploy(version(str(n)))["status"]["history"][0]["id"] for n in range(7)]
    assert [entry["id"] for entry in history(app)] == ids[:1:-1]
    wait_for(lambda: len(app.state_secrets()) == 5, "the oldest Secret to go")
    app.annotate(names.ROLLBACK_TO, ids[0])
    assert ids[2] in app.reaches("Stalled", "True", "InvalidSpec", ids[0])["message"]
    is_repaired(app)
    app.annotate(names.ROLLBACK_TO, ids[2])
    shows(app, "2")


def test_failed_upgrade_is_undone_and_held_until_the_inputs_change(own_app, start_controller):
    app, controller = own_app, start_controller(NO_RETRIES)
    good = app.deploy(version("1"), deployment("web"), **ON_FAILURE)["status"]["history"][0]
    bad = version("2"), version("2", "new"), deployment("web", "missing:2")
    app.apply(*bad, timeout="3s", **ON_FAILURE)
    message = app.fails("RolledBack", good["id"])
    assert f"Deployment/{app.namespace}/web" in message
    assert (image(app), data(app), data(app, "new")) == ("app:1", {"v": "1"}, None)
    assert results(app) == ["Succeeded", "Failed"]
    app.event("HealthCheckFailed")
    app.event("RolledBack")

    generation = app.live("Deployment", "web")["metadata"]["generation"]
    restart(controller)
    app.apply(*bad, timeout="4m", **ON_FAILURE)
    assert condition(app.reconcile(), "Ready")["reason"] == "RolledBack"
    assert app.live("Deployment", "web")["metadata"]["generation"] == generation
    is_repaired(app)

    status = app.deploy(version("3"), deployment("web"), **ON_FAILURE)["status"]
    assert data(app) == {"v": "3"} and "hold" not in status


def test_failed_hook_or_refused_object_is_undone_but_a_first_install_is_not(app):
    app.apply(version("0"), service("web", ports=()), **ON_FAILURE)
    app.fails("ReconciliationFailed")
    app.deploy(version("1"), job("migrate", hook="pre-upgrade"), **ON_FAILURE)
    app.apply(version("2"), job("smoke", "crash:1", hook="post-upgrade"), **ON_FAILURE)
    app.fails("RolledBack", "BackoffLimitExceeded")
    assert data(app) == {"v": "1"} and app.live("Job", "migrate") is None
    app.apply(stages={"a": [version("3")], "b": [service("web", ports=())]}, **ON_FAILURE)
    app.fails("RolledBack", "spec.ports")
    assert data(app) == {"v": "1"}

    app.patch({"spec": {"rollback": {"onFailure": False}}})
    app.fails("ReconciliationFailed", "spec.ports")
    assert data(app) == {"v": "3"}


def test_annotation_holds_until_it_is_removed_or_the_content_changes(app, sandbox):
    def apply(text):
        instance = app.instance(version(text), version(text, f"only-{text}"))
        instance["module"]["sourceRef"]["name"] = "own"
        return app.deploy(instances=[instance], **NO_TIMERS)["status"]["history"][0]["id"]

    sandbox.push_module(RAW, app.namespace, "1.0.0")
    sandbox.oci_repository(app.namespace, "own", app.namespace, semver="1.x")
    first, _ = apply("1"), apply("2")
    app.annotate(names.ROLLBACK_TO, first)
    app.reaches("Ready", "True", "RolledBack", first)
    assert app.inventory() == {"ConfigMap/settings", "ConfigMap/only-1"}
    sandbox.push_module(RAW, app.namespace, "1.0.1")
    app.reconcile()
    assert (data(app), data(app, "only-2")) == ({"v": "1"}, None)

    app.annotate(names.ROLLBACK_TO, None)
    app.reaches("Ready", "True", "ReconciliationSucceeded")
    assert data(app) == {"v": "2"}
    app.annotate(names.ROLLBACK_TO, first)
    app.reaches("Ready", "True", "RolledBack")
    apply("3")
    app.reconcile()
    assert data(app) == {"v": "3"}


def test_large_revision_is_restored_without_source_or_cache(own_app, start_controller):
    def noise(name):
        text = base64.b64encode(random.Random(name).randbytes(500_000)).decode()
        return config_map(name, {"v": text})

    app, controller = own_app, start_controller(NO_RETRIES)
    files = {}
    for name in "ab":
        values = app.instance(noise(name))["values"]
        files[f"{name}.json"] = json.dumps(values)
    app.sandbox.publish("GitRepository", app.namespace, "values", files)
    source = {"kind": "GitRepository", "name": "values"}
    large = [
        app.instance(name=n) | {"values": {}, "valuesFrom": [source | {"path": f"{n}.json"}]}
        for n in "ab"
    ]
    first = app.deploy(instances=large, **NO_TIMERS)["status"]["history"][0]["id"]
    assert len(app.state_secrets()) > 1
    app.deploy(version("2"), **NO_TIMERS)
    assert data(app, "a") is None

    controller.kill()
    lose_source(app)
    controller = start_controller(NO_RETRIES)
    app.annotate(names.ROLLBACK_TO, first)
    assert "OCIRepository" in app.reaches("Ready", "True", "RolledBack")["message"]
    assert (data(app, "b"), data(app)) == (noise("b")["data"], None)
    assert renders(controller) == 0
    app.delete()
    assert app.state_secrets() == []


def test_requested_rollback_prunes_though_the_tag_cannot_be_looked_up(app, sandbox, namespace):
    sandbox.push_module(RAW, namespace, "1.0.0")
    module = {"url": f"oci://{sandbox.registry}/{namespace}", "version": "1.0.0"}
    first = app.deploy(instances=[app.instance(version("1"), module=module)], **NO_TIMERS)
    both = version("2"), version("1", "added")
    app.deploy(instances=[app.instance(*both, module=module)], **NO_TIMERS)
    tag = f"http://{sandbox.registry}/v2/{namespace}/manifests/1.0.0"
    httpx.delete(tag, trust_env=False).raise_for_status()
    marks = {names.ROLLBACK_TO: first["status"]["history"][0]["id"], names.REQUESTED_AT: "now"}
    app.patch({"metadata": {"annotations": marks}})
    app.wait(lambda bundle: bundle["status"].get("lastHandledReconcileAt"), "the request")
    assert (data(app), data(app, "added")) == ({"v": "1"}, None)


def test_lost_state_is_rendered_again_and_never_guessed(app):
    first = app.deploy(version("1"))["status"]["history"][0]["id"]
    app.deploy(version("2"))
    for stored in app.state_secrets():
        app.remove("Secret", stored["metadata"]["name"])
    assert condition(app.reconcile(), "Ready")["status"] == "True"
    assert len(app.state_secrets()) == 1
    app.annotate(names.ROLLBACK_TO, first)
    app.fails("ReconciliationFailed", "is missing")
    assert data(app) == {"v": "2"}


def test_fix_rollback_or_deletion_ends_a_long_wait(app):
    def stuck(text):
        app.apply(version(text), deployment("web", f"missing:{text}"), timeout="10m", **NO_TIMERS)
        shows(app, text)

    stuck("1")
    app.deploy(version("2"), timeout="10m", **NO_TIMERS)
    assert results(app) == ["Succeeded", "Superseded"]
    stuck("3")
    app.annotate(names.ROLLBACK_TO, history(app)[1]["id"])
    app.reaches("Ready", "True", "RolledBack")
    assert app.live("Deployment", "web") is None
    stuck("4")
    app.delete()
    assert app.live("Deployment", "web") is None

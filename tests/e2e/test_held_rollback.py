"""A rollback stays, instance by instance, and gets past what cannot be undone."""

import json
from datetime import UTC, datetime

import pytest

from api.v1alpha1 import names
from hack.sandbox import wait_for
from reconcile.text.messages import timestamp
from tests.e2e.lifecycle import (
    NO_TIMERS,
    approve,
    closed_window,
    data,
    has_run,
    history,
    runs,
    shows,
    version,
)
from tests.e2e.objects import claim, config_map, deployment, job, obj

ON_FAILURE = {"rollback": {"onFailure": True}, **NO_TIMERS}
FAILING = job("smoke", "crash:1", hook="post-upgrade")


def shop(app, web, db, *more, **spec):
    instances = [app.instance(version(db, "db"), *more, name="db")]
    instances += [app.instance(version(web, "web"), *[FAILING] * (web == "bad"), name="web")]
    app.apply(instances=instances, **NO_TIMERS | spec)


def state(app):
    return data(app, "web")["v"], data(app, "db")["v"]


def two_revisions(app, db="1", **spec):
    shop(app, "1", "1", **spec)
    first = app.ready()["status"]["history"][0]["id"]
    shop(app, "2", db, **spec)
    app.ready()
    return first


def test_change_to_one_instance_does_not_bring_back_another_s_rejected_content(app):
    app.annotate(names.ROLLBACK_TO, two_revisions(app))
    app.reaches("Ready", "True", "RolledBack")
    shop(app, "2", "rotated", job("migrate", hook="pre-upgrade"))
    app.reaches("Ready", "True", "RolledBack", "instance web")
    assert state(app) == ("1", "rotated")
    has_run(app, "migrate", 1)

    shop(app, "3", "rotated")
    assert "inputs have changed" in app.event("RollbackReleased")
    app.reaches("Ready", "True", "ReconciliationSucceeded")
    assert state(app) == ("3", "rotated")


def test_one_instance_is_rolled_back_and_released(app):
    app.annotate(names.ROLLBACK_TO, f"web={two_revisions(app, db='2')}")
    app.wait(lambda b: b["status"].get("hold", {}).get("following"), "the others to follow")
    app.reaches("Ready", "True", "RolledBack", "instance web")
    assert state(app) == ("1", "2")
    app.annotate(names.ROLLBACK_TO, None)
    assert "was removed" in app.event("RollbackReleased")
    shows(app, "2", "web")
    app.annotate(names.ROLLBACK_TO, f"nope={history(app)[0]['id']}")
    app.reaches("Stalled", "True", "InvalidSpec", "db, web")


@pytest.mark.parametrize(("suffix", "hold"), [(":pinned", "UntilChanged"), ("", "UntilReleased")])
def test_pinned_rollback_outlasts_new_inputs(app, suffix, hold):
    spec = {"rollback": {"hold": hold}}
    app.annotate(names.ROLLBACK_TO, two_revisions(app, **spec) + suffix)
    app.reaches("Ready", "True", "RolledBack", "until it is released")
    shop(app, "3", "2", **spec)
    app.reaches("Ready", "True", "RolledBack")
    assert state(app) == ("1", "2")
    app.annotate(names.ROLLBACK_TO, None)
    shows(app, "3", "web")


def test_instances_that_follow_the_inputs_still_need_approval(app):
    app.annotate(names.ROLLBACK_TO, two_revisions(app))
    app.reaches("Ready", "True", "RolledBack")
    shop(app, "2", "2", approval="Manual")
    app.fails("ApprovalRequired", "1 to change")
    assert state(app) == ("1", "1")
    approve(app)
    app.reaches("Ready", "True", "RolledBack")
    assert state(app) == ("1", "2")


def test_failed_instance_stays_held_until_it_is_released(app):
    spec = {"rollback": {"onFailure": True, "hold": "UntilReleased"}}
    shop(app, "1", "1", **spec)
    app.ready()
    shop(app, "bad", "2", **spec)
    app.fails("RolledBack")
    assert state(app) == ("1", "1")
    shop(app, "fixed", "3", **spec)
    app.fails("RolledBack", "instance web")
    assert state(app) == ("1", "3")
    app.annotate(names.RELEASE_ROLLBACK, "now")
    app.ready()
    assert state(app) == ("fixed", "3")


def test_rollback_leaves_a_claim_that_has_grown_and_says_so(app, kube, namespace):
    def volume(size):
        made = claim("data")
        made["spec"] |= {
            "storageClassName": namespace,
            "resources": {"requests": {"storage": size}},
        }
        return made

    growing = {"provisioner": "example.com/disk", "allowVolumeExpansion": True}
    kube.create(obj("storage.k8s.io/v1", "StorageClass", namespace, **growing))
    app.deploy(version("1"), volume("1Gi"), **ON_FAILURE)
    app.apply(
        version("2"), volume("2Gi"), job("smoke", hook="post-upgrade", hold=True), **ON_FAILURE
    )
    wait_for(lambda: app.live("Job", "smoke"), "the upgrade")
    grown = {"status": {"capacity": {"storage": "2Gi"}}}
    kube.patch("v1", "PersistentVolumeClaim", namespace, "data", grown, subresource="status")
    app.remove("Job", "smoke")
    assert f"left as it is: PersistentVolumeClaim/{namespace}/data" in app.fails("RolledBack")
    assert data(app) == {"v": "1"}
    app.reconcile()
    app.fails("RolledBack")


def test_what_an_upgrade_recreated_is_recreated_on_the_way_back(app):
    changed = deployment("web", annotations={names.ACTION_FORCE: "enabled"})
    changed["spec"]["selector"]["matchLabels"]["v"] = "2"
    changed["spec"]["template"]["metadata"]["labels"]["v"] = "2"
    app.deploy(deployment("web"), **ON_FAILURE)
    app.apply(changed, FAILING, **ON_FAILURE)
    assert "left as it is" not in app.fails("RolledBack")
    assert app.live("Deployment", "web")["spec"]["selector"] == {"matchLabels": {"app": "web"}}


def test_reverted_upgrade_runs_the_hook_that_ends_it(app):
    hooks = job("begin", hook="pre-upgrade"), job("end", hook="post-upgrade")
    app.deploy(deployment("web"), *hooks)
    for times in (1, 2):
        app.apply(deployment("web", "missing:2"), *hooks)
        app.reaches("Reconciling", "True", text="waiting for Deployment")
        app.deploy(deployment("web"), *hooks)
        has_run(app, "end", times)
        assert runs(app, "begin") == times


def test_hook_finds_the_namespace_that_its_instance_renders(app, kube, namespace):
    name = f"{namespace}-t"
    app.deploy(obj("v1", "Namespace", name), job("migrate", hook="pre-install", namespace=name))
    assert kube.get("batch/v1", "Job", name, "migrate")
    assert f"Namespace/{name}" in app.inventory()


def test_hook_that_cannot_be_created_stays_failing(own_app, start_controller, proxy):
    app = own_app
    start_controller(kubeconfig=proxy.kubeconfig)
    app.apply(version("1"), job("migrate", hook="pre-install", namespace="nowhere"))
    app.fails("HookFailed", "nowhere")
    seen, then = len(proxy.requests), app.get()["metadata"]["resourceVersion"]
    wait_for(
        lambda: sum(r.is_write and "jobs" in r.path for r in proxy.requests[seen:]) > 1, "retries"
    )
    assert app.get()["metadata"]["resourceVersion"] == then


def test_rollback_does_not_delete_what_the_failed_revision_adopted(app):
    made = app.create(version("theirs", "adopted"))["metadata"]["creationTimestamp"]
    app.deploy(version("1"), **ON_FAILURE)
    wait_for(lambda: timestamp(datetime.now(UTC)) > made, "the clock to tell the two apart")
    app.apply(version("2"), version("2", "adopted"), version("2", "new"), FAILING, **ON_FAILURE)
    app.fails("RolledBack")
    app.reconcile()
    assert data(app, "adopted") and data(app, "new") is None


def test_revision_that_was_waiting_at_the_rollback_is_rejected_too(app):
    first, closed = two_revisions(app), {"windows": [closed_window()]}
    shop(app, "3", "1", **closed)
    app.fails("WindowClosed")
    app.annotate(names.ROLLBACK_TO, first)
    app.reaches("Ready", "True", "RolledBack")
    shop(app, "3", "2")
    app.reaches("Ready", "True", "RolledBack")
    assert state(app) == ("1", "2")


def test_failure_never_goes_back_to_content_that_a_pin_rejected(app):
    instances = [app.instance(version("1", "db"), name="db")]
    never_ready = app.instance(version("1", "web"), deployment("web", hold=True), name="web")
    first = app.deploy(instances=[*instances, never_ready], wait=False)["status"]["history"][0][
        "id"
    ]
    instances += [app.instance(version("2", "web"), deployment("web"), name="web")]
    app.deploy(instances=instances, **ON_FAILURE)
    wait_for(lambda: len(app.kube.list("v1", "Pod", app.namespace)) == 1, "the old Pod to go")
    app.patch({"spec": {"timeout": "1s"}})
    app.annotate(names.ROLLBACK_TO, f"web={first}:pinned")
    app.fails("HealthCheckFailed")
    instances[0] = app.instance(version("2", "db"), name="db")
    app.apply(instances=instances, timeout="1s", **ON_FAILURE)
    app.fails("HealthCheckFailed")
    assert state(app) == ("1", "2")


def test_failure_that_no_instance_is_to_blame_for_ends_no_pin(app):
    def apply(web, db, depends_on=(), **spec):
        instances = [
            app.instance(version(web, "web"), name="web"),
            app.instance(version(db, "db"), deployment("db", hold=True), name="db"),
        ]
        instances[1]["dependsOn"] = list(depends_on)
        app.apply(instances=instances, **ON_FAILURE | {"wait": False} | spec)

    apply("1", "1")
    first = app.ready()["status"]["history"][0]["id"]
    apply("2", "1")
    app.ready()
    app.annotate(names.ROLLBACK_TO, f"web={first}:pinned")
    app.wait(lambda b: b["status"].get("hold", {}).get("following"), "the others to follow")
    apply("2", "1", ["web"], wait=True, timeout="1s")
    app.reaches("Ready", "False", text="Deployment")
    apply("2", "2")
    shows(app, "2", "db")
    app.reaches("Ready", "True")
    assert state(app) == ("1", "2")


def test_inputs_that_are_mended_end_a_rollback_that_waits(app):
    app.apply(version("1"), deployment("web", hold=True), wait=False)
    first = app.ready()["status"]["history"][0]["id"]
    broken = app.instance() | {
        "values": {},
        "valuesFrom": [{"kind": "ConfigMap", "name": "values"}],
    }
    app.deploy(version("2"))
    app.apply(instances=[broken], timeout="10m", **NO_TIMERS)
    app.annotate(names.ROLLBACK_TO, first)
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    app.create(
        config_map("values", {"values.yaml": json.dumps(app.instance(version("3"))["values"])})
    )
    shows(app, "3")


def test_fleet_follows_the_inputs_around_a_pin_and_takes_no_new_cluster(app, fleet, remotes):
    a, b = fleet.entry("a", remotes[0], "first"), fleet.entry("b", remotes[1], "second")
    first = a.status(fleet.deploy(a, b))["history"][0]["id"]
    app.ready(fleet.publish("1.1.0"))
    app.annotate(names.ROLLBACK_TO, f"stamp={first}:pinned")
    b.gets("1.0.0")
    fleet.apply(a, b, more=[app.instance(version("1"), name="more")])
    wait_for(lambda: b.kube.get("v1", "ConfigMap", app.namespace, "settings"), "the last cluster")
    new = fleet.entry("new", app.sandbox, "earlier")
    fleet.apply(new, a, b, more=[app.instance(version("1"), name="more")])
    new.says("never had that revision")
    assert (new.data(), a.data(), b.data()) == (None, "1.0.0", "1.0.0")


def test_cluster_whose_turn_comes_after_the_fix_does_not_hold_against_it(app, fleet, remotes):
    a, b = fleet.entry("a", remotes[0], "first"), fleet.entry("b", remotes[1], "second")
    first = a.status(fleet.deploy(a, b))["history"][0]["id"]
    app.ready(fleet.publish("1.1.0"))
    b.use(remotes[1].kubeconfig_text("expired"))
    app.annotate(names.ROLLBACK_TO, first)
    a.says("rolled back")
    fleet.publish("1.2.0")
    a.gets("1.2.0")
    b.use(remotes[1].kubeconfig.read_text())
    b.gets("1.2.0")

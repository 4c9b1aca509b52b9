"""A rollout from a hub over the real API servers of staging and production."""

import json
import os
from datetime import datetime

import pytest

from api.v1alpha1 import names
from hack.sandbox import wait_for
from ssa.objects import condition
from tests.e2e.fleet import Fleet, outage
from tests.e2e.lifecycle import closed_window, open_window, pending_plan
from tests.e2e.objects import config_map

WORKLOAD = {"workload": True}
# What etcd takes in one request, and what a Secret may hold.
OBJECT_LIMIT, SECRET_LIMIT = 1536 * 1024, 1024 * 1024


@pytest.fixture
def pair(fleet, remotes):
    return [fleet.entry(n, c, n) for n, c in zip(("staging", "production"), remotes, strict=True)]


def install(fleet, *entries, **spec):
    fleet.apply(*entries, values=WORKLOAD, **spec)
    for entry in entries:
        entry.report("1.0.0")
    return fleet.app.ready()


def test_production_waits_until_staging_is_healthy_on_this_very_revision(app, fleet, pair):
    staging, production = pair
    install(fleet, *pair)
    fleet.publish("1.1.0")
    staging.gets("1.1.0")
    app.reaches("Reconciling", "True", text="cluster staging: instance stamp, stage main: waiting")
    assert production.data() == "1.0.0" and staging.status()["ready"] is False
    production.repairs_drift()

    third = fleet.publish("1.2.0")
    staging.report("1.2.0")
    production.report("1.2.0")
    app.ready(third)
    history = [entry["revision"] for entry in production.status()["history"]]
    assert history == [third, fleet.first]


def test_failure_in_staging_halts_production_until_it_is_mended(app, fleet, pair):
    staging, production = pair
    install(fleet, *pair)
    app.patch({"spec": {"timeout": "1s"}})
    second = fleet.publish("1.1.0")
    app.fails("HealthCheckFailed", "cluster staging")
    assert production.says("waiting for cluster staging")["lastAppliedRevision"] == fleet.first
    assert app.get()["status"]["lastAppliedRevision"] == fleet.first
    assert production.data() == "1.0.0"
    staging.report("1.1.0")
    production.report("1.1.0")
    app.ready(second)


def test_cluster_that_goes_down_mid_rollout_halts_it_and_nothing_else(app, fleet, pair, remotes):
    staging, production = pair
    install(fleet, *pair)
    second = fleet.publish("1.1.0")
    staging.gets("1.1.0")
    with outage(remotes[0]):
        app.fails("ReconciliationFailed", "cluster staging")
        assert staging.says("cannot reach")["ready"] is False
        assert production.data() == "1.0.0"
        production.repairs_drift()
        app.sibling("other").deploy(config_map("other"), clusters=[production.spec])
        assert production.data() == "1.0.0"
    staging.report("1.1.0")
    production.report("1.1.0")
    app.ready(second)
    staging.repairs_drift()


def test_max_parallel_bounds_a_group_and_groups_go_by_first_mention(app, fleet, remotes):
    a, b, c = (fleet.entry(name, remotes[0], "staging") for name in "abc")
    last = fleet.entry("last", remotes[1], "production")
    fleet.apply(a, last, b, c, values=WORKLOAD, rollout={"maxParallel": 2})
    for entry in (a, b):
        entry.gets("1.0.0")
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    assert c.live() is None
    b.report("1.0.0")
    c.report("1.0.0")
    c.says("Applied revision")
    assert last.live() is None
    a.report("1.0.0")
    last.report("1.0.0")
    app.ready("on 4 clusters")


def test_retry_of_a_failed_cluster_starts_no_other(app, fleet, remotes):
    a, b, c = (fleet.entry(name, remotes[0]) for name in "abc")
    fleet.apply(a, b, c, values=WORKLOAD, rollout={"maxParallel": 2}, timeout="1s")
    app.fails("HealthCheckFailed")
    b.report("1.0.0")
    b.says("Applied revision")
    app.reconcile()
    assert c.live() is None and c.says("waiting for cluster a")


def test_unusable_cluster_halts_those_after_it_and_not_those_before(app, fleet, remotes):
    a, b, c = (fleet.entry(name, remotes[0]) for name in "abc")
    b.use(remotes[0].kubeconfig_text("expired"))
    fleet.apply(a, b, c)
    app.fails("ReconciliationFailed", "cluster b")
    assert [entry.status()["ready"] for entry in (a, b, c)] == [True, False, False]
    assert a.live() and c.live() is None
    b.use(remotes[0].kubeconfig.read_text())
    app.ready()


def test_group_that_fell_ill_while_its_last_cluster_was_awaited_halts_the_next(app, fleet, remotes):
    a, b = (fleet.entry(name, remotes[0], "staging") for name in "ab")
    last = fleet.entry("last", remotes[1], "production")
    fleet.apply(a, b, last, values=WORKLOAD)
    a.report("1.0.0")
    b.gets("1.0.0")
    a.report("1.0.0", available=0)
    b.report("1.0.0")
    last.says("waiting for cluster a")
    assert last.live() is None
    a.report("1.0.0")
    last.gets("1.0.0")


def test_cluster_that_fell_ill_while_the_last_was_awaited_keeps_the_fleet_unready(
    app, fleet, remotes
):
    a, b = (fleet.entry(name, remotes[0]) for name in "ab")
    fleet.apply(a, b, values=WORKLOAD)
    a.report("1.0.0")
    b.gets("1.0.0")
    a.report("1.0.0", available=0)
    b.report("1.0.0")
    app.reaches("Healthy", "False", text="cluster a")
    assert "lastAppliedRevision" not in app.get()["status"]


def test_no_cluster_starts_while_one_is_rolling_back(app, fleet, remotes):
    a, b, c = (fleet.entry(name, remotes[0]) for name in "abc")
    install(fleet, a, b, c, rollout={"maxParallel": 2}, rollback={"onFailure": True})
    fleet.publish("1.1.0")
    a.report("1.1.0", available=0, progress="ProgressDeadlineExceeded")
    a.gets("1.0.0")
    b.report("1.1.0")
    b.says("Applied revision")
    a.report("1.0.0")
    c.says("waiting for cluster a")
    assert c.data() == "1.0.0"


def test_approval_of_a_revision_that_was_taken_back_is_not_used_later(app, fleet, pair):
    def apply(note, window):
        groups = {"production": {"approval": "Manual", "windows": [window]}}
        fleet.apply(*pair, values={"note": note}, rollout={"groups": groups})

    fleet.deploy(*pair, values={"note": "old"})
    apply("new", closed_window())
    plan = pending_plan(app)["id"]
    app.annotate(names.APPROVE, plan)
    app.fails("WindowClosed")
    apply("old", closed_window())
    app.ready()
    apply("new", open_window())
    assert pending_plan(app, other_than=plan) and pair[1].data("note") == "old"


def test_cluster_that_answers_again_is_left_only_in_a_window(app, fleet, pair, remotes):
    kept, leaving = pair
    fleet.deploy(*pair)
    leaving.use(remotes[1].kubeconfig_text("expired"))
    fleet.apply(kept, approval="Manual")
    app.annotate(names.APPROVE, pending_plan(app)["id"])
    app.fails("ReconciliationFailed", "abandon")
    app.patch({"spec": {"windows": [closed_window()]}})
    leaving.use(remotes[1].kubeconfig.read_text())
    app.reconcile()
    app.fails("WindowClosed")
    assert leaving.live()
    app.patch({"spec": {"windows": [open_window()]}})
    app.ready()
    assert leaving.live() is None


def test_approved_removal_is_not_asked_for_again_when_another_cluster_leaves(
    app, fleet, pair, remotes
):
    first, second = pair
    kept = fleet.entry("kept", app.sandbox)
    fleet.deploy(kept, first, second)
    first.use(remotes[0].kubeconfig_text("expired"))
    fleet.apply(kept, second, approval="Manual")
    app.annotate(names.APPROVE, pending_plan(app)["id"])
    app.fails("ReconciliationFailed", "abandon")
    fleet.apply(kept, approval="Manual")
    pending_plan(app)
    first.use(remotes[0].kubeconfig.read_text())
    app.reconcile()
    assert first.live() is None and second.live()


def test_soak_outlasts_a_restart_and_starts_again_after_a_relapse(
    own_app, start_controller, remotes, tmp_path
):
    controller, fleet = start_controller(), Fleet(own_app, tmp_path)
    staging = fleet.entry("staging", remotes[0], "staging")
    production = fleet.entry("production", remotes[1], "production")
    fleet.apply(staging, production, values=WORKLOAD, rollout={"soak": "1h"})
    staging.report("1.0.0")
    own_app.fails("Soaking", "group staging")
    since = staging.status()["readySince"]
    controller.kill()
    controller.start()
    assert condition(own_app.reconcile(), "Ready")["reason"] == "Soaking"
    assert staging.status()["readySince"] == since

    staging.report("1.0.0", available=0)
    production.says("waiting for cluster staging")
    own_app.patch({"spec": {"rollout": {"soak": "2s"}}})
    staging.report("1.0.0")
    production.gets("1.0.0")
    since = datetime.fromisoformat(staging.status()["readySince"])
    created = datetime.fromisoformat(production.live()["metadata"]["creationTimestamp"])
    assert (created - since).total_seconds() >= 2


def test_revision_that_staging_rolled_back_never_reaches_production(app, fleet, pair):
    staging, production = pair
    first = staging.status(fleet.deploy(staging))["history"][0]["id"]
    app.ready(fleet.publish("1.1.0"))
    app.annotate(names.ROLLBACK_TO, first)
    app.reaches("Ready", "True", "RolledBack")
    fleet.apply(*pair)
    production.says("waiting for cluster staging")
    assert (staging.data(), production.data()) == ("1.0.0", None)


def test_each_group_is_approved_on_its_own(app, fleet, pair):
    fleet.apply(*pair, approval="Manual")
    for entry in pair:
        entry.says("waits for approval")
        assert entry.live() is None
        app.annotate(names.APPROVE, app.get()["status"]["plan"]["id"])
        entry.gets("1.0.0")
    app.ready()


@pytest.mark.timeout(1800)
def test_large_fleet_stays_within_the_size_limits(app, fleet, remotes):
    """With SLOW_TESTS set: 20 clusters of 500 objects, and a full history."""
    full = bool(os.environ.get("SLOW_TESTS"))
    clusters, count, versions = (20, 500, 5) if full else (20, 3, 1)
    entries = [
        fleet.entry(f"production-europe-west-{n}", remotes[n % 2], f"wave-{n // 10}")
        for n in range(clusters)
    ]
    fleet.apply(*entries, values={"count": count}, rollout={"maxParallel": 10})
    for minor in range(versions):
        revision = fleet.publish(f"1.{minor}.0") if minor else fleet.first
        app.wait(lambda b, r=revision: b["status"].get("lastAppliedRevision") == r, revision, 1800)
    assert all(entry.live(count - 1) for entry in entries)

    wait_for(lambda: len(app.state_secrets()) == clusters * (versions + 1), "only state in use")
    size = len(json.dumps(app.get(), separators=(",", ":")))
    stored = [len(s["data"]["state"]) * 3 // 4 for s in app.state_secrets()]
    # Far below the limit, and with no room for an inventory: status does not grow with objects.
    assert size < OBJECT_LIMIT / 10 and f"west-0-{count - 1}" not in json.dumps(app.get())
    assert max(stored) < SECRET_LIMIT
    app.delete(wait=False)
    wait_for(lambda: app.get() is None, "the deletion", 1800)
    assert [cluster.kube.list("v1", "ConfigMap", app.namespace) for cluster in remotes] == [[], []]

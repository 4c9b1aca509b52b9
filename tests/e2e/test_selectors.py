"""Clusters that are found by label, groups with gates of their own, and fleets that are large."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from api.v1alpha1 import names
from hack.proxy import Answer
from hack.sandbox import wait_for
from ssa.objects import condition
from tests.controller.cli.conftest import PROGRAM
from tests.e2e.fleet import Fleet
from tests.e2e.lifecycle import closed_window
from tests.e2e.objects import config_map

SELECTORS = [
    {"group": group, "selector": {"matchLabels": {"env": group}}} for group in ("staging", "prod")
]


def label(entry, **labels):
    """As Cluster API writes it, the Secret is named after the cluster that its label names."""
    labels |= {"cluster.x-k8s.io/cluster-name": entry.name}
    entry.app.edit("Secret", f"{entry.name}-kubeconfig", {"metadata": {"labels": labels}})
    return entry


def select(fleet, **spec):
    fleet.apply(clusterSelectors=SELECTORS, **spec)


def approve(app, text):
    def waits(bundle):
        plan = bundle["status"].get("plan") or {}
        return any(text in line for line in plan.get("changes", ()))

    plan = app.wait(waits, f"a plan that has {text!r}")["status"]["plan"]
    app.annotate(names.APPROVE, plan["id"])


def command(app, *words):
    flags = "--kubeconfig", app.sandbox.kubeconfig, "-n", app.namespace
    done = subprocess.run([sys.executable, PROGRAM, *words, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_clusters_join_by_label_and_leave_only_with_approval(app, fleet, remotes):
    more = {"clusterSelector": {"matchLabels": {"region": "us"}}}
    more["instances"] = {"stamp": {"values": {"count": 2}}}
    rollout = {"groups": {"prod": {"approval": "Manual"}}}
    select(fleet, note="region", overrides={"us": more}, rollout=rollout)
    app.ready("no cluster matches")
    assert app.live("ConfigMap", "own-0") is None

    eu = label(fleet.entry("eu", remotes[0]), env="staging", region="eu")
    eu.gets("eu", "note")
    us = label(fleet.entry("us", remotes[1]), env="prod", region="us")
    us.says("waits for approval")
    assert us.live() is None
    approve(app, "cluster us: create")
    app.ready("on 2 clusters")
    assert us.live(1) and eu.live(1) is None

    label(eu, env=None)
    app.fails("ApprovalRequired", "no selector matches eu")
    assert eu.live() and eu.status()["selected"] is False
    label(eu, env="staging")
    assert "plan" not in app.ready("on 2 clusters")["status"]

    label(eu, env=None)
    approve(app, "cluster eu: delete")
    assert eu.status(app.ready("on 1 cluster")) is None
    assert eu.live() is None and us.live()


def test_cluster_that_joins_gets_a_dependency_first(app, fleet, remotes):
    base = app.sibling("base")
    base.deploy(config_map("base"), clusterSelectors=SELECTORS)
    select(fleet, dependsOn=[{"name": "base"}])
    app.ready("no cluster matches")
    # It stays Ready, as it does until its pass has begun.
    base.patch({"spec": {"suspend": True}})
    base.reconcile()
    eu = label(fleet.entry("eu", remotes[0]), env="staging")
    app.fails("DependencyNotReady", "has not reached cluster eu yet")
    assert eu.live() is None
    base.patch({"spec": {"suspend": False}})
    eu.gets("1.0.0")
    assert eu.kube.get("v1", "ConfigMap", app.namespace, "base")


def test_failed_list_changes_nothing(own_app, start_controller, remotes, proxy, tmp_path):
    start_controller(kubeconfig=proxy.kubeconfig)
    fleet = Fleet(own_app, tmp_path)
    eu = label(fleet.entry("eu", remotes[0]), env="staging")
    select(fleet, retryInterval="1s")
    before = eu.status(own_app.ready("on 1 cluster"))

    def refuse(request):
        is_list = request.path.endswith(f"/{own_app.namespace}/configmaps") and not request.is_write
        return Answer(403) if is_list else None

    with proxy.rule(refuse):
        select(fleet, retryInterval="1s", values={"note": "new"})
        own_app.fails("ReconciliationFailed", "clusterSelectors[0]: listing ConfigMaps")
        assert eu.status() == before and "plan" not in own_app.get()["status"]
        eu.repairs_drift()
        assert eu.data("note") == ""
    eu.gets("new", "note")


def test_rollout_passes_an_unreachable_cluster_which_catches_up(app, fleet, remotes):
    works = remotes[0].kubeconfig.read_text()
    dead = fleet.entry("dead", remotes[0], "staging", remotes[0].kubeconfig_text("expired"))
    live, last = fleet.entry("live", remotes[0], "staging"), fleet.entry("last", remotes[1], "prod")
    closed = {"prod": {"windows": [closed_window()]}}
    fleet.apply(dead, live, last, rollout={"maxUnavailable": 1, "groups": closed})
    app.fails("WindowClosed", "cluster last")
    assert live.data() == "1.0.0"

    now = datetime.now(UTC)
    freeze = {"from": now.isoformat(), "until": (now + timedelta(days=1)).isoformat()}
    fleet.apply(
        dead, live, last, rollout={"maxUnavailable": 1}, freezes=[freeze | {"reason": "audit"}]
    )
    app.fails("WindowClosed", "the freeze (audit)")
    assert last.live() is None and app.get()["status"]["nextWindow"][:10] == freeze["until"][:10]

    fleet.apply(dead, live, last, rollout={"maxUnavailable": 1})
    app.fails("ReconciliationFailed", "went on without dead")
    assert last.data() == "1.0.0"
    dead.use(works)
    app.ready("on 3 clusters")
    assert dead.data() == "1.0.0"


def test_summarised_fleet_outlasts_a_restart_and_is_read_whole(
    own_app, start_controller, remotes, tmp_path
):
    app, controller, fleet = own_app, start_controller(), Fleet(own_app, tmp_path)
    entries = [fleet.entry(f"c{number:02}", remotes[0]) for number in range(34)]
    # The last one is selected, since a fleet of this size that is only listed stays in full.
    marks = {"env": "prod", "cluster.x-k8s.io/cluster-name": entries[-1].name}
    app.edit("Secret", f"{entries[-1].name}-kubeconfig", {"metadata": {"labels": marks}})
    selectors = [{"selector": {"matchLabels": {"env": "prod"}}}]
    bundle = fleet.deploy(*entries[:-1], clusterSelectors=selectors, rollout={"maxParallel": 17})
    summaries, last = bundle["status"]["summaries"], entries[-1]
    assert sorted(n for s in summaries for n in s["clusters"]) == [e.name for e in entries]
    assert last.status(bundle)["ready"] and "history" not in last.status(bundle)
    stored = 2 * len(entries) + len(summaries)
    wait_for(lambda: len(app.state_secrets()) == stored, "only the state that status leads to")

    controller.kill()
    controller.start()
    assert app.reconcile()["status"]["summaries"] == summaries
    assert len(app.state_secrets()) == stored
    last.repairs_drift()
    tree = command(app, "tree", app.name).splitlines()
    assert len(tree) == 3 and "34 clusters: c00, c01, c02" in tree[1]
    (entry,) = json.loads(command(app, "history", app.name, "--cluster", last.name, "-o", "json"))
    assert entry["revision"] == fleet.first

    fleet.deploy(*entries, rollout={"maxParallel": 17})
    bundle = fleet.deploy(*entries[:2])
    assert "summaries" not in bundle["status"] and entries[0].status(bundle)["history"]
    assert last.live() is None and condition(bundle, "Ready")["message"].endswith("on 2 clusters")
    wait_for(lambda: len(app.state_secrets()) == 4, "the summaries' Secrets to go")

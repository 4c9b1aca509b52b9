"""`spec.analysis`, against a real Prometheus."""

from math import nan

from api.v1alpha1 import names
from hack.proxy import Answer
from hack.sandbox import free_port
from ssa.objects import condition
from tests.e2e.lifecycle import NO_TIMERS, data, is_repaired, version
from tests.e2e.objects import config_map, deployment, job, secret
from tests.e2e.test_policy import write
from tests.packaging.programs import cli

QUERY = 'errors{app="${APP}",cluster=~"${TIMONI_CLUSTER_NAME}"}'


def checked(app, url, query=QUERY, login=None, **fields):
    """The fields of a spec whose revisions need an `errors` of at most 0.01."""
    analysis = {
        "interval": "1s",
        "iterations": 1,
        "prometheus": {"address": url} | ({"secretRef": {"name": login}} if login else {}),
        "metrics": [{"name": "errors", "query": query, "thresholdRange": {"max": 0.01}}],
    }
    return {"analysis": analysis | fields, "runtime": {"vars": {"APP": app.namespace}}} | NO_TIMERS


def analyzing(app, text="", status="Unknown"):
    app.reaches("Ready", status, "Analyzing", text)
    return app.get()["status"]["analysis"]


def test_bad_release_is_stopped_at_its_first_bad_cluster(fleet, remotes, prometheus):
    app = fleet.app
    staging = fleet.entry("staging", remotes[0], "staging")
    first, second = (fleet.entry(name, remotes[1], "prod") for name in ("eu.1", "eu-1"))
    spec = checked(app, prometheus.url, threshold=2) | {"rollback": {"onFailure": True}}
    prometheus.set(0, app.namespace, "staging", "eu.1", "eu-1")
    fleet.deploy(staging, first, second, values={"count": 2}, **spec)
    kept = first.live(1)["metadata"]["uid"]

    prometheus.set(0.5, app.namespace, "eu.1")
    fleet.apply(staging, first, second, values={"count": 1, "note": "new"}, **spec)
    message = app.reaches("Stalled", "True", "RolledBack")["message"]
    assert message.startswith("cluster eu.1: rolled back")
    assert "metric errors: 0.5 is above the maximum of 0.01" in message
    assert "cluster eu.1: analysis failed after 2 checks" in app.event("AnalysisFailed")
    assert [entry.data("note") for entry in (staging, first, second)] == ["new", "", ""]
    assert staging.live(1) is None
    assert first.live(1)["metadata"]["uid"] == kept
    assert first.status()["analysis"]["phase"] == "Failed"
    assert "waiting for cluster eu.1" in second.status()["message"]

    # As a regular expression, the name eu.1 would take in the errors of eu-1.
    prometheus.set(0, app.namespace, "eu.1")
    prometheus.set(0.5, app.namespace, "eu-1")
    app.annotate(names.RELEASE_ROLLBACK, "again")
    app.reaches("Stalled", "True", "RolledBack", "cluster eu-1: rolled back")
    assert (first.data("note"), first.live(1)) == ("new", None)


def test_without_data_it_waits_and_a_failure_stands(app, prometheus):
    app.deploy(version("1"), config_map("old"))
    down = f"http://127.0.0.1:{free_port()}"
    assert (
        "analysis"
        not in app.deploy(version("1"), config_map("old"), **checked(app, down))["status"]
    )

    app.apply(version("2"), **checked(app, down, login="login"))
    analyzing(app, "Secret/" + app.namespace + "/login, named by")
    app.create(secret("login", {"token": "t0ken"}))
    analyzing(app, "connection refused")
    is_repaired(app)
    assert condition(app.reconcile(), "Ready")["reason"] == "Analyzing"

    # After the timeout no pass is kept waiting, and those that follow write nothing.
    app.apply(version("2"), **checked(app, prometheus.url) | {"timeout": "1s"})
    analyzing(app, "waiting for metric errors: no data", "False")
    prometheus.set(nan, app.namespace)
    waiting = analyzing(app, "NaN", "False")
    assert (waiting["passed"], waiting["failed"]) == (0, 0)
    app.event("Analyzing", "no data")
    tree = cli("tree", app.name, "-n", app.namespace, f"--kubeconfig={app.sandbox.kubeconfig}")
    assert "metric errors  Inconclusive: the result is NaN" in tree.stdout

    prometheus.set(1, app.namespace)
    app.reaches("Stalled", "True", "AnalysisFailed", "1 is above the maximum")
    prometheus.set(0, app.namespace)
    app.patch({"spec": {"retryInterval": "2s"}})
    app.fails("AnalysisFailed")
    assert app.get()["status"]["history"][0]["result"] == "Failed"
    assert app.live("ConfigMap", "old")

    status = app.reconcile()["status"]
    assert (status["analysis"]["phase"], status["history"][0]["result"]) == ("Passed", "Succeeded")
    assert (data(app), app.live("ConfigMap", "old")) == ({"v": "2"}, None)


def test_going_back_is_not_analyzed_and_what_turns_unready_fails(app, prometheus):
    prometheus.set(0, app.namespace)
    endless = checked(app, prometheus.url, iterations=1000) | {"rollback": {"onFailure": True}}
    app.deploy(version("1"))
    app.apply(version("2"), **endless)
    replaced = analyzing(app)["id"]
    app.apply(version("3"), **endless)
    assert analyzing(app)["id"] != replaced
    assert "analysis" not in app.deploy(version("1"), **endless)["status"]

    app.apply(version("4"), deployment("web"), **endless | {"drift": {"mode": "Warn"}})
    analyzing(app)
    app.patch({"spec": {"timeout": "1s"}})
    analyzing(app)
    app.remove("Deployment", "web")
    app.reaches("Stalled", "True", "RolledBack", "not ready after")
    assert data(app) == {"v": "1"}

    app.apply(version("5"), **endless)
    analyzing(app)
    assert "analysis" not in app.deploy(version("5"))["status"]


def test_counts_and_approval_outlast_a_restart(own_app, start_controller, prometheus, tmp_path):
    app, policy = own_app, tmp_path / "policy.yaml"
    write(policy)
    controller = start_controller("--no-cross-namespace-refs", f"--policy={policy}")
    app.deploy(version("1"), config_map("old"))
    prometheus.set(0, app.namespace)
    spec = checked(app, prometheus.url, iterations=1000) | {"approval": "Manual"}
    app.apply(version("2"), job("after", hook="post-upgrade"), **spec)
    app.reaches("Stalled", "True", "PolicyDenied", "on a shared cluster")
    write(policy, {"name": "tenants", "allowedAnalysisAddresses": [prometheus.url]})
    app.fails("ApprovalRequired")
    assert data(app) == {"v": "1"}
    app.annotate(names.APPROVE, app.get()["status"]["plan"]["id"])
    app.wait(lambda b: b["status"].get("analysis", {}).get("passed"), "a check to pass")
    hook = app.uid("Job", "after")

    write(policy, {"name": "tenants", "allowedAnalysisAddresses": []})
    app.reaches("Stalled", "True", "PolicyDenied", "'tenants' (allowedAnalysisAddresses)")
    controller.kill()
    before = app.get()["status"]["analysis"]
    write(policy, {"name": "tenants", "allowedAnalysisAddresses": [prometheus.url]})
    controller.start()
    app.wait(lambda b: b["status"]["analysis"]["passed"] > before["passed"], "a further check")
    controller.kill()
    # A status write may still be on its way. After this edit it is refused as outdated.
    before = app.annotate("test/fence", "1")["status"]["analysis"]
    app.patch({"spec": {"analysis": {"iterations": before["passed"] + 1}}})
    controller.start()
    app.fails("ApprovalRequired")
    assert app.live("ConfigMap", "old")
    app.annotate(names.APPROVE, app.get()["status"]["plan"]["id"])
    after = app.ready()["status"]["analysis"]
    assert (after["startedAt"], after["passed"]) == (before["startedAt"], before["passed"] + 1)
    assert controller.metric("timoni_analysis_checks_total") == 1
    assert (app.uid("Job", "after"), app.live("ConfigMap", "old")) == (hook, None)


def test_workload_that_turns_unready_fails_it_though_no_watch_shows_that(
    own_app, start_controller, proxy, prometheus
):
    app = own_app
    proxy.add_rule(lambda r: Answer(503) if r.path == "/apis/apps/v1/deployments" else None)
    start_controller(kubeconfig=proxy.kubeconfig)
    prometheus.set(0, app.namespace)
    app.deploy(version("1"))
    endless = checked(app, prometheus.url, iterations=1000)
    app.apply(version("2"), deployment("web"), **endless, timeout="3s", drift={"mode": "Warn"})
    analyzing(app)
    app.remove("Deployment", "web")
    app.fails("HealthCheckFailed", "Deployment")

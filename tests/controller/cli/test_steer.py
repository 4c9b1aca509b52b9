import subprocess

from api.v1alpha1 import names
from hack.sandbox import wait_for
from tests.controller.cli.conftest import PROGRAM
from tests.e2e.app import RAW
from tests.e2e.objects import config_map, deployment


def value(app):
    return app.live("ConfigMap", "a")["data"]["key"]


def test_reconcile_fetches_the_source_first_and_waits_for_its_own_run(cli, app, sandbox):
    instance, repository = app.instance(config_map("a")), app.namespace
    sandbox.push_module(RAW, repository, "1.0.0")
    sandbox.oci_repository(app.namespace, "raw", repository, semver="1.x")
    app.deploy(instances=[instance])
    digest = sandbox.push_module(RAW, repository, "1.1.0", notify=False)

    assert "✔ Applied revision: 1.0.0@" in cli("reconcile", "app").exits(0).err
    log = cli.installed("reconcile", "app", "--with-source").exits(0).err.splitlines()
    assert f"✔ fetched revision 1.1.0@{digest}" in log
    assert log[-1] == f"✔ Applied revision: 1.1.0@{digest}"
    bundle = app.get()
    token = bundle["metadata"]["annotations"][names.REQUESTED_AT]
    assert bundle["status"]["lastHandledReconcileAt"] == token

    sandbox.oci_repository(app.namespace, "raw", repository, semver="9.x")
    assert "/raw failed" in cli("reconcile", "app", "--with-source").exits(1).err


def test_reconcile_fails_as_soon_as_the_run_does(cli, app):
    app.deploy(config_map("a"))
    app.apply(config_map("a", {"key": 1}))
    log = cli("reconcile", "app", "--timeout", "1h").exits(1).err
    assert "✗ Bundle app failed: ReconciliationFailed: instance app, stage main: ConfigMap/" in log
    assert "last change: " in log and "timoni-controller tree app" in log


def test_resume_shows_each_stage_as_it_goes(cli, app, tmp_path):
    app.deploy(config_map("a"))
    cli.installed("suspend", "app").exits(0)
    assert app.get()["spec"]["suspend"] is True
    assert "is suspended" in cli("reconcile", "app").exits(1).err
    stages = {"first": [config_map("a")], "second": [deployment("web", hold=True)]}
    app.patch({"spec": {"instances": [app.instance(stages=stages)]}})

    log = tmp_path / "log"
    with log.open("w") as out:
        resume = subprocess.Popen([PROGRAM, "resume", "--all", *cli.flags], stderr=out)
    try:
        wait_for(lambda: "waiting for Deployment" in log.read_text(), "the second stage")
        assert "✔ instance app, stage first: ready" in log.read_text()
        assert resume.poll() is None
        app.release("web")
        assert resume.wait(60) == 0
    finally:
        resume.kill()
    assert "✔ instance app, stage second: ready" in log.read_text()


def test_one_missing_bundle_does_not_spare_the_others(cli, own_app):
    own_app.apply(config_map("a"))
    assert "'absent' not found" in cli("suspend", "absent", "app").exits(1).err
    assert own_app.get()["spec"]["suspend"] is True
    cli("resume", "app", "--wait=false").exits(0)
    assert own_app.get()["spec"]["suspend"] is False
    unattended = cli("reconcile", "app", "--timeout", "200ms").exits(1).err
    assert "timed out" in unattended and "timoni-controller check" in unattended


def test_approve_shows_the_plan_and_releases_only_that_one(cli, app):
    app.deploy(config_map("a"), config_map("old"))
    assert "no plan of Bundle app waits" in cli("approve", "app", "--yes").exits(1).err
    app.apply(config_map("a", {"key": "new"}), approval="Destructive")
    assert "review the plan with" in cli("reconcile", "app").exits(1).err
    plan = app.get()["status"]["plan"]["id"]

    refused = cli("approve", "app", stdin="n\n").exits(1)
    assert plan in refused.out and f"delete ConfigMap/{app.namespace}/old" in refused.out
    assert "pass --yes" in cli("approve", "app").exits(1).err
    assert f"is {plan}, not abc" in cli("approve", "app", "--yes", "--plan", "abc").exits(1).err
    assert names.APPROVE not in app.get()["metadata"]["annotations"]

    cli.installed("approve", "app", stdin="y\n").exits(0)
    assert value(app) == "new" and app.live("ConfigMap", "old") is None


def test_rollback_goes_back_stays_and_can_be_repeated(cli, app):
    first = app.deploy(config_map("a", {"key": "one"}))["status"]["lastAppliedId"]
    assert "no earlier revision" in cli("rollback", "app").exits(1).err
    app.deploy(config_map("a", {"key": "two"}))

    assert "stays there" in cli.installed("rollback", "app").exits(0).err
    assert value(app) == "one"
    assert "rollback, held" in cli("history", "app").out
    assert "already rolled back" in cli("rollback", "app").exits(1).err

    app.deploy(config_map("a", {"key": "three"}))
    assert value(app) == "three"
    cli("rollback", "app", first[:6]).exits(0)
    assert value(app) == "one"
    cli("rollback", "app", "--release").exits(0)
    assert value(app) == "three"
    assert "is not rolled back" in cli("rollback", "app", "--release").exits(1).err

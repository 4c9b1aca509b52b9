"""Argo CD's scripts, run on the states that the controller writes."""

import copy
import re

import pytest
import yaml
from lupa import lua51

from tests.controller.build.building import ROOT
from tests.e2e.objects import config_map, deployment

DATA = yaml.safe_load((ROOT / "config/argocd/bundles/argocd-cm.yaml").read_text())["data"]
HEALTH = DATA["resource.customizations.health.timoni.contrib.fluxcd.io_Bundle"]
ACTIONS = yaml.safe_load(DATA["resource.customizations.actions.timoni.contrib.fluxcd.io_Bundle"])
# What Argo CD leaves of Lua 5.1: the base and table libraries, and a part of os on request.
SANDBOX = """
local safe = {date = os.date, time = os.time}
require = function(name) assert(name == "os"); return safe end
getmetatable("").__index = nil
string, math, io, os, debug, coroutine = nil
"""


def run_lua(script: str, obj: dict, **parameters) -> dict:
    lua = lua51.LuaRuntime()
    lua.execute(SANDBOX)
    lua.globals().obj = lua.table_from(obj, recursive=True)
    lua.globals().actionParams = lua.table_from(parameters)
    return plain(lua.execute(script))


def plain(value):
    if lua51.lua_type(value) != "table":
        return value
    return {key: plain(item) for key, item in value.items()}


def health(bundle: dict) -> str:
    found = run_lua(HEALTH, bundle)
    return f"{found['status']}: {found['message']}"


def offered(bundle: dict) -> set[str]:
    found = run_lua(ACTIONS["discovery.lua"], bundle)
    assert found.keys() == {action["name"] for action in ACTIONS["definitions"]}
    return {name for name, action in found.items() if not action["disabled"]}


def act(app, name: str, **parameters) -> dict:
    """Patch the Bundle with what the action changed, as Argo CD does."""
    [script] = (a["action.lua"] for a in ACTIONS["definitions"] if a["name"] == name)
    bundle = app.get()
    assert name in offered(bundle)
    return app.patch(changes(run_lua("return obj", bundle), run_lua(script, bundle, **parameters)))


def changes(before: dict, after: dict) -> dict:
    return {
        key: changes(before.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in after.items()
        if before.get(key) != value
    }


def test_health_follows_a_rollout_a_failure_and_a_deletion(app):
    guarded = config_map("guarded")
    guarded["metadata"]["finalizers"] = ["example.com/hold"]
    assert health(app.apply(deployment("web", hold=True), guarded)).startswith("Progressing")
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    assert re.match("Progressing: .*waiting for Deployment", health(app.get()))
    app.release("web")
    assert health(app.ready()).startswith("Healthy: Applied revision")

    # The API server's answer has the new generation, and still the old Ready.
    assert health(app.apply(deployment("web", replicas=-1), guarded)).startswith("Progressing")
    app.fails("ReconciliationFailed")
    failed = app.wait(lambda b: health(b).startswith("Degraded"), "Degraded")
    assert "replicas" in health(failed)
    assert health(app.patch({"spec": {"timeout": "4m"}})).startswith("Progressing")

    app.delete(wait=False)
    assert health(app.get()).startswith("Progressing: being deleted")
    app.edit("ConfigMap", "guarded", {"metadata": {"finalizers": None}})


def test_a_dependency_is_progress_and_a_stall_is_degraded(app):
    app.apply(config_map("a"), dependsOn=[{"name": "absent"}])
    app.fails("DependencyNotReady")
    assert health(app.get()).startswith("Progressing: DependencyNotReady")
    app.apply(instances=[app.instance(config_map("a"), patches=[{"patch": "a: ["}])])
    app.reaches("Stalled", "True")
    assert health(app.get()).startswith("Degraded: ")


def test_a_plan_is_suspended_until_the_action_approves_exactly_it(app):
    app.apply(config_map("a"), approval="Manual")
    app.fails("ApprovalRequired")
    waiting = app.get()
    plan = waiting["status"]["plan"]["id"]
    assert re.match(f"Suspended: ApprovalRequired: plan {plan}", health(waiting))
    with pytest.raises(lua51.LuaError, match=f"the waiting plan is {plan}"):
        act(app, "approve", plan="an-earlier-one")
    act(app, "approve", plan=plan)
    assert health(app.ready()).startswith("Healthy")
    assert offered(app.get()) == {"reconcile", "suspend"}

    edited = copy.deepcopy(waiting)
    edited["metadata"]["generation"] += 1
    assert "approve" not in offered(edited)


def test_actions_reconcile_suspend_and_resume(app):
    app.deploy(config_map("a"))
    token = act(app, "reconcile")["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"]
    app.wait(lambda b: b["status"].get("lastHandledReconcileAt") == token, "the request")
    suspended = act(app, "suspend")
    assert health(suspended).startswith("Suspended") and offered(suspended) == {"resume"}
    act(app, "resume")
    assert health(app.ready()).startswith("Healthy")


@pytest.mark.parametrize(
    ("status", "reason", "expected"),
    [
        ("False", "WindowClosed", "Suspended"),
        ("False", "Soaking", "Progressing"),
        ("False", "Progressing", "Progressing"),
        ("False", "HealthCheckFailed", "Degraded"),
        ("False", "SomethingNew", "Degraded"),
        ("True", "RolledBack", "Healthy"),
    ],
)
def test_health_of_the_other_reasons(status, reason, expected):
    ready = {"type": "Ready", "status": status, "reason": reason, "message": "why"}
    state = {"observedGeneration": 2, "conditions": [ready]}
    assert health({"metadata": {"generation": 2}, "spec": {}, "status": state}).startswith(expected)

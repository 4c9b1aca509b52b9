"""What the tests of drift, hooks, gates and rollback have in common."""

import json
from datetime import UTC, datetime, timedelta

from api.v1alpha1 import names
from hack.sandbox import wait_for
from hack.sandbox.crds import SOURCE_API
from tests.e2e.objects import config_map

# With these, and the flag, only a watch can explain what happens within a test's time.
NO_TIMERS = {"interval": "10m", "retryInterval": "10m"}
NO_RETRIES = "--min-retry-delay=10m"


def version(text, name="settings"):
    return config_map(name, {"v": text})


def frozen(text):
    return version(text) | {"immutable": True}


def data(app, name="settings"):
    return (app.live("ConfigMap", name) or {}).get("data")


def shows(app, text, name="settings"):
    wait_for(lambda: data(app, name) == {"v": text}, f"ConfigMap {name} to show {text}", 30)


def is_repaired(app, name="settings"):
    """Edit a ConfigMap made by `version`, and see it changed back."""
    before = data(app, name)["v"]
    app.edit("ConfigMap", name, {"data": {"v": "by hand"}})
    shows(app, before, name)


def image(app, name="web"):
    return app.live("Deployment", name)["spec"]["template"]["spec"]["containers"][0]["image"]


def runs(app, job):
    """How many Jobs of that name have started a Pod, by the Job controller's own events."""
    events = app.kube.list("v1", "Event", app.namespace)
    subjects = [e["involvedObject"] for e in events if e["reason"] == "SuccessfulCreate"]
    return len({s["uid"] for s in subjects if (s["kind"], s["name"]) == ("Job", job)})


def has_run(app, job, times):
    wait_for(lambda: runs(app, job) >= times, f"run {times} of {job}")
    assert runs(app, job) == times


def renders(controller):
    return controller.metric("timoni_render_duration_seconds_count")


def restart(controller, meanwhile=lambda: None):
    controller.kill()
    meanwhile()
    controller.start()


def lose_source(app):
    app.kube.delete(SOURCE_API, "OCIRepository", app.namespace, "raw")


def history(app):
    return app.get()["status"]["history"]


def pending_plan(app, other_than=None):
    """Wait for a plan that awaits approval."""
    app.fails("ApprovalRequired")
    bundle = app.wait(lambda b: b["status"].get("plan", {}).get("id") != other_than, "a new plan")
    return bundle["status"]["plan"]


def approve(app):
    """Approve the plan that waits, and return its id."""
    plan = pending_plan(app)["id"]
    app.annotate(names.APPROVE, plan)
    return plan


def daily_window(start, duration="1h"):
    return {"cron": f"{start.minute} {start.hour} * * *", "duration": duration}


def closed_window():
    return daily_window(datetime.now(UTC) + timedelta(hours=6))


def open_window():
    return daily_window(datetime.now(UTC) - timedelta(minutes=5))


def set_values(app, *objects):
    values = app.instance(*objects)["values"]
    app.create(config_map("values", {"values.yaml": json.dumps(values)}))


def from_values(app):
    """An instance that reads the ConfigMap `values`, and then the ConfigMap `slow`."""
    app.create(config_map("slow", {"values.yaml": "{}"}))
    sources = [{"kind": "ConfigMap", "name": name} for name in ("values", "slow")]
    return [app.instance() | {"values": {}, "valuesFrom": sources}]

"""New revisions start only inside a window."""

import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from api.v1alpha1 import names
from tests.e2e.lifecycle import (
    NO_RETRIES,
    NO_TIMERS,
    closed_window,
    daily_window,
    data,
    history,
    is_repaired,
    open_window,
    restart,
    shows,
    version,
)
from tests.e2e.objects import deployment


def test_closed_window_holds_a_revision_but_not_drift_repair(own_app, start_controller):
    app, controller = own_app, start_controller(NO_RETRIES)
    opens = (datetime.now(UTC) + timedelta(hours=6)).replace(second=0, microsecond=0)
    zone = "Asia/Kathmandu"
    closed = daily_window(opens.astimezone(ZoneInfo(zone))) | {"timeZone": zone}
    app.deploy(version("1"), windows=[closed, open_window()], **NO_TIMERS)
    app.deploy(version("1"), windows=[closed], **NO_TIMERS)

    app.apply(version("2"), windows=[closed], **NO_TIMERS)
    when = opens.strftime("%Y-%m-%dT%H:%M:%SZ")
    app.fails("WindowClosed", when)
    app.event("WindowClosed", when)
    status = app.reconcile()["status"]
    assert (status["nextWindow"], status["plan"]["summary"]) == (when, "1 to change")
    assert data(app) == {"v": "1"}
    is_repaired(app)
    restart(controller, lambda: app.remove("ConfigMap", "settings"))
    shows(app, "1")

    status = app.deploy(version("2"), windows=[open_window()], **NO_TIMERS)["status"]
    assert data(app) == {"v": "2"} and not {"plan", "nextWindow"} & status.keys()


def test_what_has_begun_is_finished_and_a_rollback_needs_no_window(app):
    app.deploy(version("1"))
    stages = {"db": [deployment("db", hold=True)], "app": [version("2")]}
    app.apply(stages=stages, windows=[open_window()])
    app.reaches("Reconciling", "True", text="stage db")
    app.apply(stages=stages, windows=[closed_window()])
    app.release("db")
    app.ready()
    assert data(app) == {"v": "2"}
    app.annotate(names.ROLLBACK_TO, history(app)[1]["id"])
    shows(app, "1")


def test_window_that_cannot_be_read_stalls_the_bundle(app):
    app.apply(version("1"), windows=[open_window() | {"timeZone": "Europe/Atlantis"}])
    assert "Europe/Atlantis" in app.reaches("Stalled", "True", "InvalidSpec")["message"]
    assert data(app) is None


@pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="waits a minute; set SLOW_TESTS=1")
def test_revision_starts_by_itself_when_the_window_opens(app):
    opens = (datetime.now(UTC) + timedelta(seconds=65)).replace(second=0, microsecond=0)
    app.apply(version("1"), windows=[daily_window(opens)], **NO_TIMERS)
    app.fails("WindowClosed")
    bundle = app.wait(lambda b: "lastAppliedRevision" in b["status"], "the window", timeout=90)
    assert datetime.fromisoformat(bundle["status"]["history"][0]["startedAt"]) >= opens

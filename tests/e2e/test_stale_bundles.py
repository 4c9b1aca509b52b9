"""What the controller's watch shows of a Bundle may be out of date, and that harms nothing."""

import json
import threading

import pytest

from api.v1alpha1 import names
from hack.proxy import Answer, Intercept, Silence, Stale
from hack.sandbox import wait_for
from tests.e2e.app import SHARD
from tests.e2e.lifecycle import (
    NO_RETRIES,
    NO_TIMERS,
    closed_window,
    data,
    from_values,
    history,
    pending_plan,
    restart,
    set_values,
    shows,
    version,
)
from tests.e2e.objects import config_map


@pytest.fixture
def app(own_app):
    return own_app


@pytest.fixture
def controller(start_controller, proxy):
    return start_controller(NO_RETRIES, kubeconfig=proxy.kubeconfig)


def is_of_bundles(request):
    return request.path.endswith("/bundles")


def resource_version(app):
    return app.get()["metadata"]["resourceVersion"]


def go_back(proxy, to, controller=None):
    """The watch shows the Bundles as they were, and no more. A `controller` is started anew."""

    def stale(request):
        if is_of_bundles(request):
            return Silence() if request.is_watch else Stale(to)
        return None

    def begin():
        proxy.add_rule(stale)
        proxy.requests.clear()

    if controller:
        restart(controller, begin)
    else:
        begin()
        proxy.expire_watches(is_of_bundles)
    wait_for(lambda: any(r.query.get("resourceVersion") == to for r in proxy.requests), "the list")


def writes(proxy, name="settings"):
    sent = [r for r in proxy.requests if r.is_write and r.path.endswith(f"/{name}")]
    return [json.loads(request.body) for request in sent]


def reads(proxy):
    return [r for r in proxy.requests if r.method == "GET" and r.path.endswith("/bundles/app")]


def has_had_a_pass(controller):
    wait_for(lambda: controller.metric("controller_runtime_reconcile_total"), "a pass")


def upgraded(app, *objects):
    """Returns the Bundle's resource version from before the upgrade."""
    set_values(app, version("1"))
    app.deploy(instances=from_values(app), **NO_TIMERS)
    before = resource_version(app)
    set_values(app, *objects)
    app.wait(lambda _: len(history(app)) == 2, "the second revision")
    app.ready()
    return before


def test_repair_restores_no_earlier_revision(app, controller, proxy):
    before = upgraded(app, version("2"))
    app.sibling("later").deploy(version("1", "unrelated"))
    proxy.requests.clear()
    # The pass that the stale list causes would put the cache right.
    proxy.add_rule(lambda r: Silence() if reads(proxy) and r is reads(proxy)[0] else None)
    go_back(proxy, before)
    app.remove("ConfigMap", "settings")
    wait_for(lambda: data(app), "the repair")
    assert [write["data"] for write in writes(proxy)] == [{"v": "2"}]


def test_pass_that_fails_restores_no_earlier_revision(app, controller, proxy):
    go_back(proxy, upgraded(app, version("2")))
    restart(controller, lambda: app.remove("ConfigMap", "values"))
    app.reaches("Ready", "False", text="values")
    assert writes(proxy) == []


def test_object_that_the_earlier_revision_lacked_is_still_repaired(app, controller, proxy):
    before = upgraded(app, version("1"), version("1", "added"))
    app.sibling("later").deploy(version("1", "unrelated"))
    go_back(proxy, before)
    app.remove("ConfigMap", "added")
    shows(app, "1", "added")


def test_rollout_that_has_ended_is_not_resumed(app, controller, proxy):
    applying = []
    note = Intercept(before=lambda: applying.append(resource_version(app)))
    with proxy.rule(lambda r: note if r.is_write and r.path.endswith("/settings") else None):
        app.deploy(version("1"), **NO_TIMERS)
    app.deploy(version("2"), **NO_TIMERS)
    go_back(proxy, applying[0], controller)
    has_had_a_pass(controller)
    assert writes(proxy) == []


def test_former_bundle_of_the_same_name_takes_no_state_along(app, controller, proxy):
    app.deploy(version("1"), deletionPolicy="Orphan")
    controller.kill()
    app.delete(wait=False)
    deleting = resource_version(app)
    controller.start()
    app.gone()
    app.deploy(version("2"), **NO_TIMERS)
    state = app.state_secrets()
    go_back(proxy, deleting, controller)
    has_had_a_pass(controller)
    assert state and app.state_secrets() == state


def test_spec_that_was_taken_back_prunes_nothing_though_the_finalizer_was_lost(
    app, controller, proxy
):
    both = version("1"), config_map("precious")
    app.deploy(*both, **NO_TIMERS)
    uid = app.uid("ConfigMap", "precious")
    controller.kill()
    app.apply(version("2"), **NO_TIMERS)
    app.patch({"metadata": {"finalizers": None}})
    withdrawn = resource_version(app)
    app.apply(*both, **NO_TIMERS)
    go_back(proxy, withdrawn, controller)
    has_had_a_pass(controller)
    assert names.FINALIZER in app.get()["metadata"]["finalizers"]
    assert app.uid("ConfigMap", "precious") == uid


@pytest.mark.parametrize("setting", ["suspend", "windows"])
def test_setting_that_a_status_write_reveals_holds_the_rollout(app, controller, proxy, setting):
    set_values(app, version("1"))
    app.deploy(instances=from_values(app), **NO_TIMERS)
    proxy.silence_watches(is_of_bundles)
    app.patch({"spec": {setting: setting == "suspend" or [closed_window()]}})
    set_values(app, version("2"))
    app.wait(lambda bundle: bundle["status"]["observedGeneration"] == 2, "the edit to be seen")
    assert data(app) == {"v": "1"} and len(history(app)) == 1


def test_object_that_moves_to_a_bundle_not_yet_seen_is_handed_over(app, controller, proxy):
    set_values(app, version("1"), config_map("moving"))
    app.deploy(instances=from_values(app), **NO_TIMERS)
    uid, heir = app.uid("ConfigMap", "moving"), app.sibling("heir")
    proxy.silence_watches(lambda watch: is_of_bundles(watch) and "labelSelector" in watch.query)
    heir.apply(config_map("moving"))
    set_values(app, version("2"))
    app.fails("PruneFailed", "the watch on Bundles is behind")
    proxy.cut_watches(is_of_bundles)
    app.reconcile()
    heir.ready()
    assert app.uid("ConfigMap", "moving") == uid


def test_heir_whose_pass_was_superseded_is_still_asked(app, controller, proxy):
    heir, answers, goes_on = app.sibling("heir"), [Answer(404), Answer(409)], threading.Event()

    def give_heir(*objects):
        values = heir.instance(version("1", "own"), *objects)["values"]
        heir.create(config_map("heir-values", {"values.yaml": json.dumps(values)}))

    def supersede_and_hold(request):
        if "/bundles/heir" not in request.path or not (request.is_write or len(answers) == 1):
            return None
        return answers.pop() if answers else Intercept(before=lambda: goes_on.wait(30))

    set_values(app, version("1"), config_map("moving"))
    app.deploy(instances=from_values(app), **NO_TIMERS)
    give_heir()
    source = [{"kind": "ConfigMap", "name": "heir-values"}]
    heir.deploy(instances=[heir.instance() | {"values": {}, "valuesFrom": source}], **NO_TIMERS)
    uid = app.uid("ConfigMap", "moving")
    with proxy.rule(supersede_and_hold):
        give_heir(config_map("moving"))
        wait_for(lambda: not answers, "the pass to be superseded")
        set_values(app, version("2"))
        app.wait(lambda _: not any("moving" in entry for entry in app.inventory()), "the prune")
        goes_on.set()
    assert app.uid("ConfigMap", "moving") == uid


def test_bundle_that_has_moved_to_another_shard_is_left_to_it(app, controller, proxy):
    set_values(app, version("1"))
    app.deploy(instances=from_values(app), **NO_TIMERS)
    proxy.silence_watches(is_of_bundles)
    app.patch({"metadata": {"labels": {SHARD: "another"}}})
    proxy.requests.clear()
    set_values(app, version("2"))
    wait_for(lambda: reads(proxy), "a look at the Bundle")
    wait_for(lambda: not controller.metric("controller_runtime_active_workers"), "the pass to end")
    assert data(app) == {"v": "1"} and len(history(app)) == 1


def test_removal_is_not_planned_without_knowing_the_heirs(app, controller, proxy, fleet, remote):
    kept, leaving = fleet.entry("kept", app.sandbox), fleet.entry("leaving", remote)
    fleet.deploy(kept, leaving)
    silence = Intercept(before=lambda: proxy.silence_watches(is_of_bundles))
    with proxy.rule(lambda r: silence if r.path.endswith("/bundles/app/status") else None):
        fleet.apply(kept, approval="Manual")
        pending_plan(app)
    leaving.use(remote.kubeconfig.read_text() + "\n")
    app.fails("PruneFailed", "the watch on Bundles is behind")

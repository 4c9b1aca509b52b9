"""Changes that arrive at the worst moment are not lost, and delete nothing."""

import itertools
import json
import threading
from functools import partial

import pytest

from api.v1alpha1 import names
from hack.proxy import Answer, Intercept
from hack.sandbox import wait_for
from ssa.objects import condition
from tests.e2e.lifecycle import (
    NO_RETRIES,
    NO_TIMERS,
    data,
    from_values,
    frozen,
    has_run,
    history,
    is_repaired,
    open_window,
    pending_plan,
    restart,
    set_values,
    shows,
    version,
)
from tests.e2e.objects import config_map, crd, deployment, job, obj

HELD = {"metadata": {"finalizers": ["example.com/hold"]}}


def once(proxy, matches, **callbacks):
    """Intercept the first request that matches."""
    count = itertools.count()
    return proxy.rule(lambda r: Intercept(**callbacks) if matches(r) and not next(count) else None)


def no_watch_of(plural):
    """Refuses to list or watch the kind across namespaces, as the controller's watches do."""

    def rule(request):
        refused = request.path.endswith(f"/{plural}") and "/namespaces/" not in request.path
        return Answer(503) if refused else None

    return rule


def while_reading_slow(proxy, edit, heard):
    """Make the edit after a pass has read `values`, and let the pass go on once it has heard."""

    def edit_and_be_heard():
        edit()
        heard()

    return once(proxy, lambda r: r.path.endswith("/configmaps/slow"), before=edit_and_be_heard)


@pytest.fixture
def proxied(own_app, start_controller, proxy):
    start_controller(NO_RETRIES, kubeconfig=proxy.kubeconfig)
    return own_app


def listener(app):
    """Returns a function that waits until the controller has seen every edit of a ConfigMap."""
    other, count = app.sibling("listener"), itertools.count()
    source = [{"kind": "ConfigMap", "name": "ping"}]

    def ping():
        text = str(next(count))
        values = other.instance(version(text, "pong"))["values"]
        other.create(config_map("ping", {"values.yaml": json.dumps(values)}))
        return text

    ping()
    other.deploy(instances=[other.instance() | {"values": {}, "valuesFrom": source}], **NO_TIMERS)
    return lambda: shows(other, ping(), "pong")


def test_values_fixed_while_a_pass_reads_its_other_inputs_are_applied_at_once(proxied, proxy):
    app, heard = proxied, listener(proxied)
    set_values(app, deployment("web", "missing:1"))
    with while_reading_slow(proxy, lambda: set_values(app, deployment("web")), heard):
        app.deploy(instances=from_values(app), timeout="10m", **NO_TIMERS)
    assert "app:1" in json.dumps(app.live("Deployment", "web")["spec"])


def test_revision_withdrawn_just_before_its_prune_deletes_nothing(proxied, proxy):
    app, both = proxied, (version("1"), config_map("precious"))
    set_values(app, *both)
    app.deploy(instances=from_values(app), **NO_TIMERS)
    uid, reverted = app.uid("ConfigMap", "precious"), threading.Event()

    def revert_unseen():
        proxy.add_rule(no_watch_of("configmaps"))
        proxy.cut_watches()
        set_values(app, *both)
        reverted.set()

    def writes_record(request):
        return request.is_write and request.path.endswith("/secrets/timoni.app")

    with once(proxy, writes_record, before=revert_unseen):
        set_values(app, version("2"))
        assert reverted.wait(60)
        shows(app, "1")
    assert app.uid("ConfigMap", "precious") == uid


@pytest.mark.parametrize(("content", "meanwhile"), [(version, {"v": "2"}), (frozen, None)])
def test_revert_undoes_a_write_that_neither_an_answer_nor_a_watch_has_shown(
    proxied, proxy, content, meanwhile
):
    app, settings = proxied, NO_TIMERS | {"drift": {"mode": "Disabled"}, "force": True}
    app.deploy(content("1"), **settings)
    wait_for(lambda: any(w.path.endswith("/configmaps") for w in proxy.open_watches), "the watch")
    proxy.silence_watches(lambda watch: watch.path.endswith("/configmaps"))
    lost = Intercept(lose_answer=True)
    with proxy.rule(lambda r: lost if r.is_write and r.path.endswith("/settings") else None):
        app.apply(content("2"), **settings)
        app.fails("ReconciliationFailed")
    assert data(app) == meanwhile
    app.deploy(content("1"), **settings)
    assert data(app) == {"v": "1"}


def test_failure_is_not_blamed_on_the_commit_that_mends_it(proxied, proxy):
    app, broken = proxied, f"main@sha1:{'1' * 40}"

    def commit(text, revision):
        app.sandbox.publish("GitRepository", app.namespace, "git", {"v.yaml": text}, revision)

    def mend_unseen():
        proxy.silence_watches(lambda watch: watch.path.endswith("/gitrepositories"))
        commit("{}", f"main@sha1:{'2' * 40}")

    commit("[", broken)
    source = {"kind": "GitRepository", "name": "git", "path": "v.yaml"}
    app.apply(instances=[app.instance(version("1"), valuesFrom=[source])], **NO_TIMERS)
    app.fails("BuildFailed")
    with once(proxy, lambda r: r.path.endswith("/gitrepositories/git"), after=mend_unseen):
        assert app.reconcile()["status"]["lastAttemptedRevision"] == broken


def test_object_annotated_to_be_kept_just_before_its_deletion_stays(proxied, proxy):
    app, keep = proxied, {"metadata": {"annotations": {names.ACTION_PRUNE: "disabled"}}}
    app.deploy(version("1"), config_map("precious"))

    def prunes(request):
        return request.method == "DELETE" and request.path.endswith("/configmaps/precious")

    with once(proxy, prunes, before=lambda: app.edit("ConfigMap", "precious", keep)):
        app.deploy(version("1"))
    assert app.live("ConfigMap", "precious") and app.inventory() == {"ConfigMap/settings"}


def test_status_names_the_new_revision_before_anything_is_pruned(proxied, proxy):
    """Drift repair and rollbacks go by status, and would put the object back."""
    app, named = proxied, []
    before = app.deploy(version("1"), config_map("stale"), **NO_TIMERS)["status"]["history"][0]

    def prunes(request):
        return request.method == "DELETE" and request.path.endswith("/configmaps/stale")

    with once(proxy, prunes, before=lambda: named.append(app.get()["status"]["lastAppliedId"])):
        after = app.deploy(version("1"), **NO_TIMERS)["status"]["history"][0]
    assert named == [after["id"]] != [before["id"]]


@pytest.mark.parametrize(("scope", "rendered_in"), [("Namespaced", ""), ("Cluster", "stray")])
def test_resource_rendered_before_its_crd_ends_as_if_that_had_been_there(
    app, namespace, scope, rendered_in
):
    group = f"{namespace}.example.com"
    widget = obj(f"{group}/v1", "Widget", "w", namespace=rendered_in, spec={"a": 1})
    operator = deployment("operator", hold=True), job("migrate", hook="pre-install")
    stages = {"operator": operator, "resources": [widget]}
    app.apply(stages=stages, approval="Manual")
    app.annotate(names.APPROVE, pending_plan(app)["id"])
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    app.sandbox.install_crds([crd(group, "Widget", scope)])
    app.release("operator")
    status = app.ready()["status"]
    place = namespace if scope == "Namespaced" else ""
    ids = [entry["id"] for entry in status["inventory"]["entries"]]
    assert [id_ for id_ in ids if "Widget" in id_] == [f"{place}_w_{group}_Widget"]
    has_run(app, "migrate", 1)

    where = f"{group}/v1", "Widget", place, "w"
    app.kube.patch(*where, {"spec": {"a": 2}}, "kubectl-edit")
    wait_for(lambda: app.kube.get(*where)["spec"] == {"a": 1}, "the repair")
    # New inputs render it with the CRD in place, and that is no new revision.
    instance = app.instance(stages=stages) | {"patches": []}
    app.deploy(instances=[instance], commonMetadata={}, approval="Manual")
    assert len(history(app)) == 1


@pytest.mark.parametrize("during", ["the dry run", "the apply"])
@pytest.mark.parametrize("mark", ["left alone", "another owner"])
def test_object_marked_after_it_was_read_is_not_written(
    own_app, start_controller, proxy, during, mark
):
    app, other = own_app, own_app.sibling("other")
    start_controller(kubeconfig=proxy.kubeconfig)
    app.deploy(version("1"))
    if mark == "left alone":
        metadata = {"annotations": {names.RECONCILE: "disabled"}}
        outcome = "Drifted", "True", "ReconcileDisabled"
    else:
        other.apply(instances=[other.instance(name="other")], suspend=True)
        entries = app.get()["status"]["inventory"]["entries"]
        bundle = names.API_VERSION, names.KIND, app.namespace, "other"
        app.sandbox.kube.patch(
            *bundle, {"status": {"inventory": {"entries": entries}}}, subresource="status"
        )
        metadata = {"labels": {names.OWNER_NAME: "other"}}
        outcome = "Ready", "False", "OwnershipConflict"

    def is_due(request):
        is_patch = request.method == "PATCH" and request.path.endswith("/configmaps/settings")
        return is_patch and request.dry_run == (during == "the dry run")

    edit = partial(app.edit, "ConfigMap", "settings", {"metadata": metadata})
    with once(proxy, is_due, before=edit):
        app.apply(version("2"))
        app.reaches(*outcome)
    assert data(app) == {"v": "1"}


def test_recreation_leaves_somebody_elses_deletion_to_its_own_policy(proxied, proxy):
    def is_deletion(request):
        return request.method == "DELETE" and request.path.endswith("/settings")

    def delete_first():
        proxied.edit("ConfigMap", "settings", HELD)
        proxied.sandbox.kube.delete("v1", "ConfigMap", proxied.namespace, "settings")

    proxied.deploy(frozen("1"), force=True)
    with once(proxy, is_deletion, before=delete_first):
        proxied.apply(frozen("2"), force=True, timeout="1s")
        proxied.fails("ReconciliationFailed", "held by finalizer")
    # The one that was under way is refused, since it names an earlier version.
    assert len(list(filter(is_deletion, proxy.requests))) == 1
    proxied.edit("ConfigMap", "settings", {"metadata": {"finalizers": None}})
    shows(proxied, "2")


def test_repair_that_waits_for_a_finalizer_holds_up_no_other_bundle(own_app, start_controller):
    app, other = own_app, own_app.sibling("other")
    start_controller("--concurrent=1")
    app.deploy(version("1"), force=True, timeout="10m")
    app.edit("ConfigMap", "settings", HELD | {"data": {"v": "edited"}, "immutable": True})
    wait_for(lambda: "deletionTimestamp" in app.live("ConfigMap", "settings")["metadata"], "it")
    app.reconcile()
    other.deploy(version("1", "unrelated"))
    app.edit("ConfigMap", "settings", {"metadata": {"finalizers": None}})
    shows(app, "1")


def test_finalizer_removed_during_a_rollout_comes_back(app):
    app.apply(deployment("web", hold=True), timeout="10m", **NO_TIMERS)
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    app.patch({"metadata": {"finalizers": None}})
    app.wait(lambda bundle: bundle["metadata"].get("finalizers"), "the finalizer")
    app.delete()
    assert app.live("Deployment", "web") is None


def test_finalizer_comes_back_before_a_write_though_no_watch_shows_it_gone(proxied, proxy):
    seen = []

    def remove_unseen():
        proxy.silence_watches()
        proxied.patch({"metadata": {"finalizers": None}})

    def look():
        seen.append(proxied.get()["metadata"].get("finalizers"))

    def is_write_of_new(request):
        return request.is_write and request.path.endswith("/configmaps/new")

    proxied.deploy(version("1"))
    with (
        once(proxy, lambda r: r.path.endswith("/bundles/app/status"), before=remove_unseen),
        once(proxy, is_write_of_new, before=look),
    ):
        proxied.apply(version("1"), version("1", "new"))
        wait_for(lambda: seen, "the new object's write")
    assert seen == [[names.FINALIZER]]


@pytest.mark.parametrize("killed", [False, True])
def test_revision_stored_by_a_pass_that_was_cut_off_is_swept(
    own_app, start_controller, proxy, killed
):
    app, controller = own_app, start_controller(NO_RETRIES, kubeconfig=proxy.kubeconfig)
    app.deploy(version("1"), **NO_TIMERS)
    done = threading.Event()

    def cut_off():
        if killed:
            controller.kill()
        app.apply(version("1"), **NO_TIMERS)
        done.set()

    def stores(request):
        return request.method == "POST" and request.path.endswith("/secrets")

    with once(proxy, stores, after=cut_off, lose_answer=True):
        app.apply(version("2"), **NO_TIMERS)
        assert done.wait(60)
    if killed:
        # The Bundles are listed later than the Secrets could be.
        refuse, count = no_watch_of("bundles"), itertools.count()
        with proxy.rule(lambda r: refuse(r) if refuse(r) and next(count) < 3 else None):
            controller.start()
    app.ready()
    wait_for(lambda: len(app.state_secrets()) == len(history(app)), "the sweep")


def test_plan_for_a_remote_cluster_shows_another_bundle_s_object(app, fleet, remote):
    clusters, other = [fleet.entry("eu", remote).spec], app.sibling("other")
    app.deploy(config_map("shared", {"k": "a"}), clusters=clusters)
    other.apply(config_map("shared", {"k": "b"}), clusters=clusters, approval="Manual")
    assert f"belongs to Bundle/{app.namespace}/app" in pending_plan(other)["changes"][0]


@pytest.mark.parametrize("edited", ["values", "spec"])
def test_content_that_never_stops_changing_is_applied_all_the_same(app, edited):
    set_values(app, version("first"))
    app.deploy(instances=from_values(app), **NO_TIMERS)
    stop = threading.Event()

    def churn():
        for number in itertools.count():
            if stop.wait(0.02):
                return
            if edited == "values":
                set_values(app, version(str(number)))
            else:
                app.apply(version(str(number)), **NO_TIMERS)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        wait_for(lambda: data(app) != {"v": "first"}, "progress")
    finally:
        stop.set()
        thread.join()
    app.deploy(version("last"), **NO_TIMERS)
    assert data(app) == {"v": "last"}


def test_object_that_somebody_created_anew_is_not_taken_over_by_a_stale_spec(proxied, proxy):
    app = proxied
    app.deploy(version("1"), version("1", "dropped"), **NO_TIMERS)

    with proxy.rule(no_watch_of("bundles")):
        with proxy.rule(no_watch_of("configmaps")):
            proxy.cut_watches()
            app.apply(version("1"), **NO_TIMERS)
            app.remove("ConfigMap", "dropped")
            theirs = app.create(version("theirs", "dropped"))
        app.ready()
    assert app.live("ConfigMap", "dropped") == theirs
    assert app.inventory() == {"ConfigMap/settings"}


def test_object_that_somebody_created_anew_is_taken_over_while_it_is_rendered(
    own_app, start_controller
):
    app, controller = own_app, start_controller(NO_RETRIES)
    app.deploy(version("1"), **NO_TIMERS)
    restart(controller, lambda: (app.remove("ConfigMap", "settings"), app.create(version("2"))))
    shows(app, "1")


def test_broken_workload_edited_into_a_working_one_is_not_the_revision_s_success(proxied, proxy):
    app, works = proxied, deployment("web")["spec"]["template"]
    app.deploy(version("1", "old"), **NO_TIMERS)
    app.apply(deployment("web", "missing:2"), timeout="10m", **NO_TIMERS)
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    # A repair reads the Bundle before it writes, so this lets the wait see the edit first.
    with proxy.rule(lambda r: Answer(503) if r.path.endswith("/bundles/app") else None):
        app.edit("Deployment", "web", {"spec": {"template": works}})
        app.reaches("Reconciling", "True", text="edited since it was applied")
    assert data(app, "old") and history(app)[0]["result"] == "Progressing"


def test_superseded_pass_reports_what_it_changed(app):
    app.apply(version("1", "early"), deployment("web", hold=True), **NO_TIMERS)
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    app.deploy(version("1", "early"), **NO_TIMERS)
    assert "early created" in app.event("Progressing", "web created")


def test_refused_status_write_starts_no_rollback(proxied, proxy):
    app, spec = proxied, {"rollback": {"onFailure": True}, **NO_TIMERS}
    app.deploy(version("1"), **spec)
    count = itertools.count()

    def refuse_once(request):
        return Answer(422) if request.path.endswith("/status") and not next(count) else None

    with proxy.rule(refuse_once):
        app.apply(version("2"), **spec)
        assert "writing status" in app.fails("ReconciliationFailed")
    assert "hold" not in app.reconcile()["status"]
    assert data(app) == {"v": "2"}


def test_bundle_with_a_bad_setting_is_guarded_after_a_restart(own_app, start_controller):
    app, controller = own_app, start_controller(NO_RETRIES)
    app.deploy(version("1"), **NO_TIMERS)
    bad_check = {"apiVersion": "v1", "kind": "ConfigMap", "current": "1 +"}
    for reason, spec in [
        ("InvalidSpec", {"windows": [open_window() | {"timeZone": "Mars/Olympus"}]}),
        ("InvalidCELExpression", {"healthCheckExprs": [bad_check]}),
    ]:
        app.apply(version("2"), **spec, **NO_TIMERS)
        app.reaches("Stalled", "True", reason)
        restart(controller, lambda: app.remove("ConfigMap", "settings"))
        shows(app, "1")
        is_repaired(app)
        assert condition(app.get(), "Stalled")["reason"] == reason

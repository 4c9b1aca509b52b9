"""Hooks run once, at their moment, and their real result decides."""

from api.v1alpha1 import names
from hack.sandbox import wait_for
from tests.e2e.lifecycle import (
    NO_RETRIES,
    NO_TIMERS,
    data,
    has_run,
    is_repaired,
    lose_source,
    restart,
    runs,
    version,
)
from tests.e2e.objects import claim, deployment, job, obj, pod_template


def account(name, hook):
    return obj("v1", "ServiceAccount", name, annotations={names.HOOK: hook})


def binding(name, hook):
    rbac = "rbac.authorization.k8s.io"
    return obj(
        f"{rbac}/v1",
        "RoleBinding",
        name,
        annotations={names.HOOK: hook},
        roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": "view"},
        subjects=[{"kind": "ServiceAccount", "name": name}],
    )


def started(app, name):
    return wait_for(lambda: app.live("Job", name), f"Job {name}")


def test_each_hook_runs_once_at_its_moment(app):
    moments = ("pre-install", "post-install", "pre-upgrade", "post-upgrade")
    hooks = [job(moment, hook=moment, hold=True, ttl=0) for moment in moments]
    for text, before, kind in (("1", None, "install"), ("2", {"v": "1"}, "upgrade")):
        app.apply(version(text), *hooks, **NO_TIMERS)
        started(app, f"pre-{kind}")
        assert data(app) == before
        app.release(f"pre-{kind}")
        started(app, f"post-{kind}")
        assert data(app) == {"v": text}
        app.reaches("Ready", "Unknown")
        app.release(f"post-{kind}")
        app.ready()
    wait_for(lambda: not app.kube.list("batch/v1", "Job", app.namespace), "the TTL to act")
    app.reconcile()
    app.deploy(version("2"), *hooks, timeout="4m")
    assert [runs(app, moment) for moment in moments] == [1, 1, 1, 1]


def test_unchanged_hook_runs_for_each_revision_and_only_of_its_instance(app):
    def instances(text):
        first = app.instance(version(text), job("migrate", hook="pre-install, pre-upgrade"))
        other = app.instance(job("other", hook="pre-upgrade"), version("1", "fixed"), name="other")
        return [first, other]

    app.deploy(instances=instances("1"))
    app.deploy(instances=instances("2"))
    has_run(app, "migrate", 2)
    app.remove("Job", "migrate")
    app.reconcile()
    assert app.live("Job", "migrate") is None and app.live("Job", "other") is None


def test_failed_hook_stops_the_run_until_it_is_deleted_or_fixed(own_app, start_controller):
    app, controller = own_app, start_controller(NO_RETRIES)
    app.deploy(version("1"), version("1", "old"), **NO_TIMERS)
    app.apply(version("2"), job("migrate", "crash:1", hook="pre-upgrade", ttl=0), **NO_TIMERS)
    message = app.fails("HookFailed", "BackoffLimitExceeded")
    assert f"Job/{app.namespace}/migrate" in message and "exit code 1" in message
    assert "BackoffLimitExceeded" in app.event("HookFailed")
    assert data(app) == data(app, "old") == {"v": "1"}
    is_repaired(app)

    restart(controller)
    app.reconcile()
    app.fails("HookFailed")
    has_run(app, "migrate", 1)
    app.remove("Job", "migrate")
    has_run(app, "migrate", 2)

    app.deploy(version("2"), job("migrate", "job:2", hook="pre-upgrade", ttl=0), **NO_TIMERS)
    assert (data(app), data(app, "old")) == ({"v": "2"}, None)


def test_hook_that_vanishes_has_not_succeeded(app):
    app.apply(version("1"), job("migrate", hook="pre-install", hold=True))
    started(app, "migrate")
    app.remove("Job", "migrate")
    app.event("HookFailed", "deleted before it finished")
    assert data(app) is None


def test_restart_neither_repeats_a_hook_nor_loses_its_result(own_app, start_controller):
    def second_run():
        live = app.live("Job", "check")
        return live if live and live["metadata"]["uid"] != first else None

    app, controller = own_app, start_controller(NO_RETRIES)
    both = "pre-install,post-install"
    app.apply(version("1"), job("check", hook=both, ttl=0, hold=True), account("helper", both))
    first = started(app, "check")["metadata"]["uid"]
    app.release("check")
    wait_for(second_run, "the post-install run")
    helper = app.uid("ServiceAccount", "helper")

    def finish():
        app.release("check")
        wait_for(lambda: second_run()["status"].get("succeeded"), "the Job to end")
        assert app.uid("ServiceAccount", "helper") == helper

    restart(controller, finish)
    app.ready()
    has_run(app, "check", 2)
    assert app.live("ServiceAccount", "helper") is None


def test_pod_can_be_a_hook_and_objects_without_one_stay(app):
    spec = pod_template("probe", "crash:1", restartPolicy="Never")["spec"]
    pod = obj("v1", "Pod", "probe", annotations={names.HOOK: "post-install"}, spec=spec)
    app.apply(version("1"), account("early", "pre-install"), pod)
    assert "exit code 1" in app.fails("HookFailed", f"Pod/{app.namespace}/probe")
    assert app.live("ServiceAccount", "early")


def test_misspelt_moment_fails_before_any_write(app):
    app.apply(version("1"), job("migrate", hook="pre-instal"))
    assert "pre-install" in app.fails("BuildFailed", f"Job/{app.namespace}/migrate")
    assert data(app) is None


def test_delete_hooks_run_from_stored_state_across_a_restart(own_app, start_controller):
    app, controller = own_app, start_controller(NO_RETRIES)
    helpers = account("sweeper", "post-delete"), binding("sweeper", "post-delete")
    backup = job("backup", hook="pre-delete", hold=True, ttl=0)
    sweep = job("sweep", hook="post-delete", hold=True)
    app.deploy(version("1"), backup, sweep, *helpers, **NO_TIMERS)
    assert app.live("Job", "backup") is None and app.live("ServiceAccount", "sweeper") is None
    lose_source(app)
    app.delete(wait=False)
    started(app, "backup")

    restart(controller)
    app.reaches("Reconciling", "True", text="backup")
    assert data(app) == {"v": "1"}
    app.release("backup")
    started(app, "sweep")
    assert data(app) is None
    assert app.live("ServiceAccount", "sweeper") and app.live("RoleBinding", "sweeper")
    app.release("sweep")
    app.gone()
    for kind, name in (("Job", "sweep"), ("ServiceAccount", "sweeper"), ("RoleBinding", "sweeper")):
        assert app.live(kind, name) is None
    assert (runs(app, "backup"), runs(app, "sweep"), app.state_secrets()) == (1, 1, [])


def test_failed_delete_hook_keeps_everything_and_names_the_way_past(app):
    app.deploy(version("1"), job("backup", "crash:1", hook="pre-delete"))
    app.delete(wait=False)
    assert names.SKIP_DELETE_HOOKS in app.fails("HookFailed", "BackoffLimitExceeded")
    assert data(app) == {"v": "1"}
    app.annotate(names.SKIP_DELETE_HOOKS, "true")
    app.gone()
    assert data(app) is None and app.live("Job", "backup") is None


def test_instance_that_leaves_the_bundle_runs_its_delete_hooks(app):
    staying = app.instance(version("1"))
    backup = job("backup", hook="pre-delete", hold=True)
    app.deploy(instances=[staying, app.instance(version("1", "db"), backup, name="db")])
    app.apply(instances=[staying])
    started(app, "backup")
    assert data(app, "db")
    app.release("backup")
    app.ready()
    assert data(app, "db") is None and app.inventory() == {"ConfigMap/settings"}


def test_failed_delete_hook_keeps_its_instance_however_many_revisions_follow(app):
    db = app.instance(version("1", "db"), job("backup", "crash:1", hook="pre-delete"), name="db")
    app.deploy(instances=[app.instance(version("0")), db], **NO_TIMERS)
    for text in "12345":
        app.apply(version(text), **NO_TIMERS)
        app.fails("HookFailed", "backup")
    app.reconcile()
    assert data(app, "db") == {"v": "1"}


def test_instance_that_returns_after_its_objects_were_deleted_is_installed_anew(app):
    hooks = job("create", hook="pre-install"), job("drop", "crash:1", hook="post-delete")
    both = [app.instance(version("1")), app.instance(version("1", "db"), *hooks, name="db")]
    app.deploy(instances=both, **NO_TIMERS)
    app.apply(version("1"), **NO_TIMERS)
    app.fails("HookFailed", "drop")
    app.deploy(instances=both, **NO_TIMERS)
    has_run(app, "create", 2)


def test_upgrade_that_returns_before_its_revert_has_ended_runs_its_hooks_again(app):
    hooks = job("enter", hook="pre-upgrade"), job("leave", hook="post-upgrade", hold=True)
    old, new = (version("1"), *hooks), (version("2"), deployment("web", hold=True), *hooks)
    app.deploy(*old, **NO_TIMERS)
    app.apply(*new, **NO_TIMERS)
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    app.apply(*old, **NO_TIMERS)
    started(app, "leave")
    app.apply(*new, **NO_TIMERS)
    has_run(app, "enter", 2)


def test_job_whose_run_the_first_release_had_not_noted_is_not_run_again(own_app, start_controller):
    app, controller = own_app, start_controller()
    app.apply(version("1"), job("migrate", hook="pre-install", hold=True), **NO_TIMERS)
    uid = started(app, "migrate")["metadata"]["uid"]

    def name_an_earlier_run():
        instances = [app.get()["status"]["instances"][0] | {"hookRun": "earlier"}]
        place = names.API_VERSION, names.KIND, app.namespace, app.name
        app.kube.patch(*place, {"status": {"instances": instances}}, subresource="status")

    restart(controller, name_an_earlier_run)
    app.release("migrate")
    app.ready()
    assert app.uid("Job", "migrate") == uid


def test_volume_that_a_delete_hook_has_written_to_is_pruned_only_with_a_yes(app):
    backup = claim("backup", annotations={names.HOOK: "pre-delete"}), job("dump", hook="pre-delete")
    db = app.instance(version("1", "db"), *backup, name="db")
    app.deploy(instances=[app.instance(version("1")), db])
    app.apply(version("1"))
    app.fails("PruneFailed", "backup, since it holds data")
    assert data(app, "db") is None
    assert "deletionTimestamp" not in app.live("PersistentVolumeClaim", "backup")["metadata"]

"""Drift is undone as it happens, from the stored revision."""

import base64

import pytest

from api.v1alpha1 import names
from hack.proxy import FaultProxy
from hack.sandbox import wait_for
from ssa.objects import condition
from tests.e2e.lifecycle import (
    NO_RETRIES,
    NO_TIMERS,
    data,
    has_run,
    image,
    is_repaired,
    lose_source,
    renders,
    restart,
    shows,
    version,
)
from tests.e2e.objects import crd, deployment, job, obj, secret, service


def scale(app, replicas, manager="horizontal-pod-autoscaler"):
    patch = {"spec": {"replicas": replicas}}
    app.kube.patch("apps/v1", "Deployment", app.namespace, "web", patch, manager, "scale")


def replicas(app):
    return app.live("Deployment", "web")["spec"]["replicas"]


def test_every_kind_of_drift_is_undone_and_named(app):
    app.deploy(version("1"), deployment("web", replicas=0), **NO_TIMERS)

    app.edit("ConfigMap", "settings", {"data": {"v": "2"}}, manager="kubectl-patch")
    shows(app, "1")
    told = app.event("DriftCorrected", "/data/v")
    assert f"ConfigMap/{app.namespace}/settings" in told and "kubectl-patch" in told

    app.edit("ConfigMap", "settings", {"data": {"added": "x"}})
    shows(app, "1")

    app.remove("ConfigMap", "settings")
    shows(app, "1")
    app.event("DriftCorrected", "was deleted")

    before = app.live("ConfigMap", "settings")["metadata"]
    for labels in (None, {names.OWNER_NAME: None}, {names.OWNER_NAME: "nobody"}):
        app.edit("ConfigMap", "settings", {"metadata": {"labels": labels}})
        wait_for(
            lambda: app.live("ConfigMap", "settings")["metadata"].get("labels") == before["labels"],
            "the labels",
        )
    assert app.uid("ConfigMap", "settings") == before["uid"]

    template = app.live("Deployment", "web")["spec"]["template"]
    app.kube.kubectl("-n", app.namespace, "set", "env", "deployment/web", "DEBUG=1")
    wait_for(lambda: app.live("Deployment", "web")["spec"]["template"] == template, "no variable")
    scale(app, 3, "kubectl")
    wait_for(lambda: replicas(app) == 0, "the replicas")
    assert len(app.ready()["status"]["history"]) == 1


def test_repair_writes_one_object_renders_nothing_and_unused_watches_stop(
    own_app, start_controller, sandbox, tmp_path
):
    def watched(resource):
        return sum(request.path.endswith(resource) for request in proxy.open_watches)

    app, requests = own_app, []
    with FaultProxy(sandbox, tmp_path) as proxy:
        controller = start_controller(NO_RETRIES, kubeconfig=proxy.kubeconfig)
        other = app.sibling("other")
        app.deploy(version("1"), version("1", "bystander"), service("web"), **NO_TIMERS)
        other.deploy(version("1", "theirs"), **NO_TIMERS)
        wait_for(lambda: watched("/configmaps") == watched("/services") == 1, "one watch a kind")
        rendered = renders(controller)
        proxy.add_rule(requests.append)
        is_repaired(app)
        app.event("DriftCorrected")
        written = {r.path for r in requests if r.method != "GET" and "/events" not in r.path}
        assert written == {f"/api/v1/namespaces/{app.namespace}/configmaps/settings"}
        assert renders(controller) == rendered

        app.deploy(version("1"), **NO_TIMERS)
        wait_for(lambda: not watched("/services"), "the watch to stop")
        proxy.cut_watches()
        is_repaired(app)
        controller.stop()


def test_repair_needs_no_source_even_after_a_restart(own_app, start_controller):
    app, controller = own_app, start_controller(NO_RETRIES)
    app.deploy(version("1"), job("migrate", ttl=0), **NO_TIMERS)
    wait_for(lambda: app.live("Job", "migrate") is None, "the TTL to remove the Job")
    lose_source(app)
    app.fails("ArtifactFailed")
    is_repaired(app)

    restart(controller, lambda: app.remove("ConfigMap", "settings"))
    shows(app, "1")
    is_repaired(app)
    assert renders(controller) == 0
    assert app.live("Job", "migrate") is None
    has_run(app, "migrate", 1)


def test_job_removed_by_its_ttl_runs_again_only_when_it_changes(app):
    app.deploy(version("1"), job("migrate", ttl=0))
    wait_for(lambda: app.live("Job", "migrate") is None, "the TTL to remove the Job")
    app.reconcile()
    app.deploy(version("2"), job("migrate", ttl=0))
    has_run(app, "migrate", 1)
    app.deploy(version("2"), job("migrate", "job:2", ttl=0))
    has_run(app, "migrate", 2)


def test_defaults_quantities_and_other_controllers_fields_are_no_drift(app):
    web = deployment("web", replicas=0)
    limits = {"cpu": "1000m", "memory": "1024Mi", "ephemeral-storage": 1e9}
    web["spec"]["template"]["spec"]["containers"][0] |= {"resources": {"limits": limits}, "env": []}
    app.deploy(web, service("web"), version("1"), **NO_TIMERS)
    theirs = {"metadata": {"annotations": {"example.com/seen": "yes"}}}
    for kind in ("Deployment", "Service"):
        app.edit(kind, "web", theirs, manager="some-operator")
    app.reconcile()
    is_repaired(app)
    app.event("DriftCorrected", "ConfigMap")
    assert len([e for e in app.events() if e["reason"].startswith("Drift")]) == 1
    for kind in ("Deployment", "Service"):
        assert app.live(kind, "web")["metadata"]["annotations"]["example.com/seen"] == "yes"


def test_warn_reports_disabled_ignores_and_correct_catches_up(app):
    app.deploy(version("1"), drift={"mode": "Warn"}, **NO_TIMERS)
    app.edit("ConfigMap", "settings", {"data": {"v": "mine"}})
    assert "kubectl-edit" in app.event("DriftDetected", "/data/v")
    app.reaches("Drifted", "True", "DriftDetected", "/data/v")
    assert condition(app.reconcile(), "Ready")["status"] == "True"
    assert data(app) == {"v": "mine"}
    app.edit("ConfigMap", "settings", {"data": {"v": "1"}})
    app.wait(lambda bundle: not condition(bundle, "Drifted"), "no more drift")

    app.edit("ConfigMap", "settings", {"data": {"v": "mine"}})
    app.reaches("Drifted", "True")
    app.deploy(version("1"), drift={"mode": "Correct"}, **NO_TIMERS)
    assert data(app) == {"v": "1"}

    app.deploy(version("1"), drift={"mode": "Disabled"}, **NO_TIMERS)
    app.edit("ConfigMap", "settings", {"data": {"added": "x"}})
    assert not condition(app.reconcile(), "Drifted")
    assert data(app) == {"v": "1", "added": "x"}
    app.deploy(version("2"), drift={"mode": "Disabled"}, **NO_TIMERS)
    assert data(app)["v"] == "2"


def test_replicas_left_to_an_autoscaler_survive_repairs_and_upgrades(app):
    rule = {"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]}
    spec = {"drift": {"ignore": [rule]}, "wait": False, **NO_TIMERS}
    app.deploy(deployment("web", replicas=1), **spec)
    scale(app, 3)
    app.reconcile()
    app.kube.kubectl("-n", app.namespace, "set", "image", "deployment/web", "app=other:1")
    wait_for(lambda: image(app) == "app:1", "the image")
    assert replicas(app) == 3
    app.deploy(deployment("web", "app:2", replicas=1), **spec)
    assert (image(app), replicas(app)) == ("app:2", 3)
    app.deploy(deployment("web", "app:3", replicas=None), wait=False)
    assert (image(app), replicas(app)) == ("app:3", 3)


@pytest.mark.parametrize("rule_came_later", [False, True])
def test_removed_rule_counts_until_the_change_that_removed_it_is_rolled_out(app, rule_came_later):
    plain = {"wait": False, **NO_TIMERS}
    ignoring = plain | {"drift": {"ignore": [{"paths": ["/spec/replicas"]}]}}
    app.deploy(deployment("web", replicas=1), **(plain if rule_came_later else ignoring))
    app.deploy(deployment("web", replicas=1), **ignoring)
    scale(app, 3)
    app.apply(deployment("web", "app:2", replicas=None), dependsOn=[{"name": "absent"}], **plain)
    app.fails("DependencyNotReady")
    app.kube.kubectl("-n", app.namespace, "set", "image", "deployment/web", "app=other:1")
    wait_for(lambda: image(app) == "app:1", "the image")
    assert replicas(app) == 3
    app.deploy(deployment("web", "app:2", replicas=None), **plain)
    assert (image(app), replicas(app)) == ("app:2", 3)


@pytest.mark.parametrize("approval", ["Automatic", "Destructive"])
def test_removed_rule_counts_while_a_rollback_is_held(app, approval):
    plain = {"wait": False, "approval": approval, "rollback": {"onFailure": True}, **NO_TIMERS}
    ignore = {"ignore": [{"paths": ["/spec/replicas"]}]}

    def instances(replicas, text, *more):
        web = app.instance(deployment("web", replicas=replicas), *more, name="web")
        return [web, app.instance(version(text), name="other")]

    app.deploy(instances=instances(1, "1"), drift=ignore, **plain)
    scale(app, 3)
    failing = job("check", "crash:1", hook="pre-upgrade")
    app.apply(instances=instances(None, "1", failing), **plain)
    app.fails("RolledBack")
    app.apply(instances=instances(None, "2", failing), **plain)
    shows(app, "2")
    app.fails("RolledBack")
    app.kube.kubectl("-n", app.namespace, "set", "image", "deployment/web", "app=other:1")
    wait_for(lambda: image(app) == "app:1", "the image")
    assert replicas(app) == 3


def test_invalid_rule_does_not_outlast_its_correction_behind_a_gate(app):
    spec = {"approval": "Destructive", **NO_TIMERS}
    app.deploy(version("1"), **spec)
    rule = {"paths": ["/data/v"], "target": {"name": "*-web"}}
    app.apply(version("1"), drift={"ignore": [rule]}, **spec)
    app.fails("InvalidSpec", "regular expression")
    app.deploy(version("1"), **spec)
    is_repaired(app)


def test_removing_only_the_rule_applies_the_rendered_value(app):
    app.deploy(version("1"), drift={"ignore": [{"paths": ["/data/v"]}]}, **NO_TIMERS)
    app.edit("ConfigMap", "settings", {"data": {"v": "theirs"}})
    app.reconcile()
    assert data(app) == {"v": "theirs"}
    assert "ignored" not in app.deploy(version("1"), **NO_TIMERS)["status"]
    assert data(app) == {"v": "1"}


def test_fight_backs_off_is_named_and_ends_with_a_fix_or_an_ignore_rule(app):
    def fight(wanted):
        for _ in range(5):
            app.edit("ConfigMap", "settings", {"data": {"v": "theirs"}}, manager="rival")
            shows(app, wanted)
        return app.reaches("Drifted", "True", "DriftContested")["message"]

    app.deploy(version("1"), version("1", "calm"), **NO_TIMERS)
    message = fight("1")
    assert "/data/v" in message and "rival" in message and "drift.ignore" in message
    assert "rival" in app.event("DriftContested")
    is_repaired(app, "calm")
    app.edit("ConfigMap", "settings", {"data": {"v": "theirs"}}, manager="rival")
    shows(app, "1")

    assert not condition(app.deploy(version("2"), **NO_TIMERS), "Drifted")
    fight("2")
    ignore = {"ignore": [{"paths": ["/data/v"]}]}
    assert not condition(app.deploy(version("2"), drift=ignore, **NO_TIMERS), "Drifted")
    app.edit("ConfigMap", "settings", {"data": {"v": "theirs"}}, manager="rival")
    app.reconcile()
    assert data(app) == {"v": "theirs"}


def test_secret_values_are_applied_removed_and_repaired_but_never_shown(app, controller):
    def content():
        stored = app.live("Secret", "s")["data"]
        return {key: base64.b64decode(value).decode() for key, value in stored.items()}

    app.deploy(secret("s", {"a": "first-marker", "b": "second-marker"}), **NO_TIMERS)
    app.deploy(secret("s", {"a": "third-marker"}), **NO_TIMERS)
    assert content() == {"a": "third-marker"}
    app.edit("Secret", "s", {"stringData": {"a": "fourth-marker"}})
    app.event("DriftCorrected", "/data/a")
    assert content() == {"a": "third-marker"}
    shown = f"{app.get()['status']} {app.events()} {controller.log.read_text()}"
    for value in ("third-marker", "fourth-marker"):
        assert value not in shown and base64.b64encode(value.encode()).decode() not in shown


def test_deleted_definition_comes_back_with_its_resources(app, namespace):
    group = f"{namespace}.example.com"
    app.deploy(crd(group, "Widget"), obj(f"{group}/v1", "Widget", "w"), **NO_TIMERS)
    before = app.uid("CustomResourceDefinition", f"widgets.{group}")
    app.remove("CustomResourceDefinition", f"widgets.{group}")
    wait_for(
        lambda: (
            (found := app.live("CustomResourceDefinition", f"widgets.{group}"))
            and found["metadata"]["uid"] != before
            and app.live("Widget", "w", f"{group}/v1")
        ),
        "both to be back",
    )
    app.ready()


def test_objects_are_guarded_while_a_rollout_waits(own_app, start_controller):
    def stages(text, hold):
        first = [version(text, "early"), deployment("db", f"db:{text}", hold=hold)]
        return {"first": first, "second": [version(text, "late")]}

    app, controller = own_app, start_controller(NO_RETRIES)
    app.deploy(stages=stages("1", hold=False), **NO_TIMERS)
    app.apply(stages=stages("2", hold=True), **NO_TIMERS)
    shows(app, "2", "early")
    app.remove("ConfigMap", "early")
    shows(app, "2", "early")
    is_repaired(app, "late")

    restart(controller, lambda: app.remove("ConfigMap", "late"))
    shows(app, "1", "late")
    is_repaired(app, "late")
    app.release("db")
    app.ready()
    assert data(app, "late") == {"v": "2"}


def test_refused_change_waits_for_a_deletion_while_the_rest_stays_guarded(
    own_app, start_controller
):
    app = own_app
    start_controller(NO_RETRIES)
    app.deploy(version("1") | {"immutable": True}, version("1", "other"), **NO_TIMERS)
    app.apply(version("2") | {"immutable": True}, version("1", "other"), **NO_TIMERS)
    assert "deleting it" in app.fails("ReconciliationFailed", "immutable")
    is_repaired(app, "other")
    app.apply(version("3") | {"immutable": True}, version("1", "other"), **NO_TIMERS)
    app.fails("ReconciliationFailed", "immutable")
    is_repaired(app, "other")
    app.remove("ConfigMap", "settings")
    app.ready()
    assert data(app) == {"v": "3"}


def test_force_never_takes_a_denial_for_immutability(app, kube, namespace):
    group = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [rule | {"operations": ["UPDATE"]}],
        },
        "validations": [{"expression": "object.data == oldObject.data", "message": "set in stone"}],
    }
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    kube.create(obj(group, "ValidatingAdmissionPolicy", namespace, spec=policy))
    kube.create(obj(group, "ValidatingAdmissionPolicyBinding", namespace, spec=binding))
    forced = {"metadata": {"name": "settings", "annotations": {names.ACTION_FORCE: "enabled"}}}
    app.deploy(version("1") | forced)
    path = kube.path("v1", "ConfigMap", namespace, "settings")
    probe = app.live("ConfigMap", "settings") | {"data": {"v": "probe"}}
    wait_for(lambda: kube.http.put(f"{path}?dryRun=All", json=probe).is_error, "the policy")

    app.apply(version("2") | forced)
    assert "delete this one" in app.fails("ReconciliationFailed", "set in stone")
    assert app.uid("ConfigMap", "settings") == probe["metadata"]["uid"]
    app.remove("ConfigMap", "settings")
    app.ready()
    assert data(app) == {"v": "2"}


def test_object_that_was_left_alone_is_restored_though_it_has_lost_its_labels(app):
    """The watch goes by those labels, so it cannot tell that the annotation is gone."""

    def edit(reconcile, labels=None, **more):
        metadata = {"annotations": {names.RECONCILE: reconcile}, "labels": labels or {}}
        app.edit("ConfigMap", "settings", {"metadata": metadata, **more})

    app.deploy(version("1"), **NO_TIMERS | {"retryInterval": "1s"})
    edit("disabled", {names.OWNER_NAME: None, names.OWNER_NAMESPACE: None}, data={"v": "2"})
    app.reaches("Drifted", "True", "ReconcileDisabled")
    edit(None)
    shows(app, "1")


def test_one_off_object_that_was_there_before_is_created_once_it_is_deleted(app):
    """It is never written, so it has no owner labels, and the watch does not show it."""
    once = version("1")
    once["metadata"]["annotations"] = {names.ACTION_ONE_OFF: "enabled"}
    app.create(version("0"))
    app.deploy(once, **NO_TIMERS | {"retryInterval": "1s"})
    assert data(app) == {"v": "0"}
    app.remove("ConfigMap", "settings")
    shows(app, "1")

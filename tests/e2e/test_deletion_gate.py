"""A deletion takes nothing along that holds data, is somebody else's, or is to be kept."""

from functools import partial

import pytest

from api.v1alpha1 import names
from hack.proxy import Intercept
from hack.sandbox import wait_for
from tests.e2e.lifecycle import approve, data, frozen, pending_plan, shows, version
from tests.e2e.objects import claim, config_map, crd, deployment, obj, secret, stateful_set

KEEP = {names.ACTION_PRUNE: "disabled"}
YES = {"metadata": {"annotations": {names.ACTION_PRUNE: "enabled"}}}
PVC, CRD = "PersistentVolumeClaim", "CustomResourceDefinition"


def is_there(live):
    return live is not None and "deletionTimestamp" not in live["metadata"]


def owned_claim(app):
    def owned():
        live = app.live(PVC, "data-db-0")
        return live if live and live["metadata"].get("ownerReferences") else None

    return wait_for(owned, "the StatefulSet to own its claim")["metadata"]["uid"]


def owned_by(app, kind, name, made):
    owner = {"apiVersion": "v1", "kind": kind, "name": name, "uid": app.uid(kind, name)}
    return app.create(made | {"metadata": made["metadata"] | {"ownerReferences": [owner]}})


def test_recreated_stateful_set_keeps_its_claim(app):
    app.deploy(stateful_set("db"))
    uid, before = owned_claim(app), app.uid("StatefulSet", "db")
    app.deploy(stateful_set("db", storage="2Gi"), force=True)
    assert app.uid("StatefulSet", "db") != before
    assert owned_claim(app) == uid and is_there(app.live(PVC, "data-db-0"))


def test_stateful_set_that_takes_its_claim_along_waits_for_a_yes(app):
    app.deploy(stateful_set("db"), version("1"))
    owned_claim(app)
    app.apply(version("1"))
    app.fails("PruneFailed", f"takes along {PVC}/{app.namespace}/data-db-0")
    app.apply(version("1"), approval="Destructive")
    assert "data-db-0" in pending_plan(app)["changes"][0]
    approve(app)
    app.ready()
    assert app.live("StatefulSet", "db") is None


def test_kept_claim_outlives_its_stateful_set(app):
    app.deploy(stateful_set("db"))
    owned_claim(app)
    app.edit(PVC, "data-db-0", {"metadata": {"annotations": KEEP}})
    app.delete()
    assert app.live("StatefulSet", "db") is None
    assert "ownerReferences" not in app.live(PVC, "data-db-0")["metadata"]


def test_owner_of_a_kept_object_stays(app):
    app.deploy(version("1"), config_map("owner"))
    owned_by(app, "ConfigMap", "owner", secret("child", {"a": "b"}, annotations=KEEP))
    app.apply(version("1"))
    app.ready(f"would take along Secret/{app.namespace}/child")
    assert is_there(app.live("ConfigMap", "owner")) and app.inventory() == {"ConfigMap/settings"}


def test_namespace_stays_with_a_claim_that_was_released_earlier(app, kube, namespace):
    name = f"{namespace}-t"
    space = obj("v1", "Namespace", name)
    app.deploy(version("1"), space, claim("data", namespace=name, annotations=KEEP))
    app.deploy(version("1"), space)
    app.deploy(version("1"))
    assert is_there(app.live("Namespace", name)) and is_there(kube.get("v1", PVC, name, "data"))


def test_namespace_with_somebody_else_s_object_outlives_the_bundle(app, kube, namespace):
    name = f"{namespace}-t"
    app.deploy(obj("v1", "Namespace", name), config_map("ours", namespace=name))
    kube.create(config_map("theirs", namespace=name))
    app.delete()
    assert is_there(app.live("Namespace", name)) and not kube.get("v1", "ConfigMap", name, "ours")
    assert f"ConfigMap/{name}/theirs" in app.event("Warning", "was not deleted")


@pytest.mark.parametrize("is_openshift", [False, True])
def test_account_named_deployer_is_somebody_s_own_but_on_openshift(
    app, kube, namespace, is_openshift
):
    name = f"{namespace}-t"
    app.deploy(obj("v1", "Namespace", name))
    kube.create(obj("v1", "ServiceAccount", "deployer", namespace=name))
    if is_openshift:
        kube.create(config_map("openshift-service-ca.crt", namespace=name))
    app.delete()
    assert bool(is_there(app.live("Namespace", name))) != is_openshift


def test_keep_annotation_that_never_reached_a_one_off_object_counts(app):
    once = {names.ACTION_ONE_OFF: "enabled"}
    app.deploy(secret("seed", {"a": "b"}, annotations=once))
    app.deploy(secret("seed", {"a": "b"}, annotations=once | KEEP))
    app.delete()
    assert KEEP.items() <= app.live("Secret", "seed")["metadata"]["annotations"].items()


def test_force_spares_an_object_that_is_to_be_kept(app):
    def kept(text, **annotations):
        return config_map("settings", {"v": text}, immutable=True, annotations=KEEP | annotations)

    app.deploy(kept("1"), force=True)
    app.apply(kept("2"), force=True)
    app.fails("ReconciliationFailed", f"annotated {names.ACTION_PRUNE}=disabled")
    assert data(app) == {"v": "1"}
    app.deploy(kept("2", **{names.ACTION_FORCE: "enabled"}))


def test_force_heeds_what_is_written_just_before_its_deletion(own_app, start_controller, proxy):
    app = own_app
    start_controller(kubeconfig=proxy.kubeconfig)

    def annotating(annotations):
        edit = partial(
            app.edit, "ConfigMap", "settings", {"metadata": {"annotations": annotations}}
        )
        return lambda r: Intercept(edit) if r.method == "DELETE" and "/settings" in r.path else None

    app.deploy(frozen("1"), force=True)
    with proxy.rule(annotating({"example.com/note": "harmless"})):
        app.deploy(frozen("2"), force=True)
    with proxy.rule(annotating(KEEP)):
        app.apply(frozen("3"), force=True)
        app.fails("ReconciliationFailed", f"annotated {names.ACTION_PRUNE}=disabled")
    assert data(app) == {"v": "2"}


@pytest.mark.parametrize("whose", ["nobody", "another Bundle"])
def test_crd_with_other_resources_is_guarded_as_a_claim_is(app, namespace, whose):
    group = f"{namespace}.example.com"
    ours, theirs = (obj(f"{group}/v1", "Widget", name) for name in ("ours", "theirs"))
    app.deploy(version("1"), crd(group, "Widget"), ours)
    app.create(theirs) if whose == "nobody" else app.sibling("other").deploy(theirs)
    app.apply(version("1"))
    message = app.fails("PruneFailed", f"takes along Widget/{namespace}/theirs")
    assert "ours" not in message and is_there(app.live("Widget", "theirs", f"{group}/v1"))
    app.edit(CRD, f"widgets.{group}", YES)
    app.ready()
    assert app.live(CRD, f"widgets.{group}") is None


def owning(app, owner, made):
    link = {key: owner[key] for key in ("apiVersion", "kind")}
    link |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return app.kube.apply(made | {"metadata": made["metadata"] | {"ownerReferences": [link]}})


def test_crd_takes_no_volume_along_through_a_resource_that_is_pruned_with_it(app, namespace):
    group = f"{namespace}.example.com"
    operator = app.instance(crd(group, "Database"), name="operator")
    app.deploy(
        instances=[operator, app.instance(version("1"), obj(f"{group}/v1", "Database", "d"))]
    )
    owning(app, app.live("Database", "d", f"{group}/v1"), claim("data", namespace=namespace))
    app.apply(version("1"))
    app.fails("PruneFailed", f"takes along {PVC}/{namespace}/data")
    assert is_there(app.live(CRD, f"databases.{group}")) and is_there(app.live(PVC, "data"))


@pytest.mark.parametrize(
    ("inside", "is_rendered", "is_owned"),
    [(claim, False, False), (config_map, False, False), (claim, True, False), (claim, False, True)],
)
def test_owner_of_a_namespace_outlives_the_bundle_with_what_is_in_it_and_not_its_own(
    app, kube, namespace, inside, is_rendered, is_owned
):
    group, name = f"{namespace}.example.com", f"{namespace}-t"
    space, place = obj("v1", "Namespace", name), (f"{group}/v1", "Tenant", "", name)
    app.sandbox.install_crds([crd(group, "Tenant", "Cluster")])
    app.deploy(obj(f"{group}/v1", "Tenant", name), *[space] * is_rendered)
    owning(app, kube.get(*place), space)
    content = inside("theirs", namespace=name)
    owning(app, kube.get(*place), content) if is_owned else kube.create(content)
    app.delete()
    assert is_there(kube.get(*place)) != is_owned


def test_crd_stays_for_a_kept_volume_of_any_of_its_cluster_scoped_resources(app, kube, namespace):
    group = f"{namespace}.example.com"
    app.deploy(version("1"), crd(group, "Tenant", "Cluster"))
    app.edit(CRD, f"tenants.{group}", YES)
    wait_for(lambda: kube.serves(f"{group}/v1", "Tenant"), "the kind")
    *_, last = (kube.create(obj(f"{group}/v1", "Tenant", f"t{n:02}")) for n in range(21))
    owning(app, last, claim("data", namespace=namespace, annotations=KEEP))
    app.apply(version("1"))
    app.ready(f"would take along {PVC}/{namespace}/data")


def test_force_takes_no_rendered_object_along(app):
    seed = secret("seed", {"a": "b"})
    app.deploy(frozen("1"), seed, force=True)
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "settings"}
    owner["uid"] = app.uid("ConfigMap", "settings")
    app.edit("Secret", "seed", {"metadata": {"ownerReferences": [owner]}})
    app.apply(frozen("2"), seed, force=True)
    message = app.fails("ReconciliationFailed", f"would take along Secret/{app.namespace}/seed")
    assert "independent of it" in message and names.ACTION_FORCE not in message


@pytest.mark.parametrize("by_hand", ["annotations", "labels", None])
def test_keep_annotation_outlasts_a_recreation_unless_the_render_dropped_it(app, by_hand):
    def forced(text, **more):
        marks = {names.ACTION_FORCE: "enabled"} | more
        return config_map("settings", {"v": text}, immutable=True, annotations=marks)

    app.deploy(forced("1", **{} if by_hand else KEEP))
    if by_hand:
        app.edit("ConfigMap", "settings", {"metadata": {by_hand: KEEP}})
    app.deploy(forced("2"))
    app.delete()
    assert data(app) == ({"v": "2"} if by_hand else None)


def test_custom_resources_go_before_an_operator_of_a_later_instance(app, namespace):
    group = f"{namespace}.k8s.io"
    definition = crd(group, "Gateway")
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a test"}
    app.sandbox.install_crds([definition])
    gateway = obj(f"{group}/v1", "Gateway", "g")
    gateway["metadata"]["finalizers"] = ["example.com/operator"]
    first, second = app.instance(gateway, name="a"), app.instance(config_map("operator"), name="b")
    app.deploy(instances=[first, second])
    app.delete(wait=False)
    app.reaches("Reconciling", "True", text="deletion of Gateway")
    assert is_there(app.live("ConfigMap", "operator"))
    app.kube.patch(f"{group}/v1", "Gateway", namespace, "g", {"metadata": {"finalizers": None}})
    app.gone()


def test_deletion_that_is_stuck_stays_failing(own_app, start_controller, proxy):
    app = own_app
    start_controller(kubeconfig=proxy.kubeconfig)
    app.deploy(config_map("held"), timeout="2s")
    app.edit("ConfigMap", "held", {"metadata": {"finalizers": ["example.com/hold"]}}, "other")
    app.delete(wait=False)
    app.fails("PruneFailed")
    seen, version_then = len(proxy.requests), app.get()["metadata"]["resourceVersion"]

    def looks():
        return [r for r in proxy.requests[seen:] if r.path.endswith("/configmaps/held")]

    wait_for(lambda: len(looks()) > 5, "another attempt to run out")
    assert app.get()["metadata"]["resourceVersion"] == version_then
    app.edit("ConfigMap", "held", {"metadata": {"finalizers": None}})
    app.gone()


def test_object_annotated_on_the_cluster_is_left_alone_until_that_ends(app):
    def annotate(name, value, **more):
        app.edit("ConfigMap", name, {"metadata": {"annotations": {names.RECONCILE: value}}, **more})

    app.deploy(version("1"), version("1", "stale"))
    annotate("stale", "disabled")
    annotate("settings", "disabled", data={"v": "hotfix"})
    app.reaches("Drifted", "True", "ReconcileDisabled", f"ConfigMap/{app.namespace}/settings")
    app.deploy(version("2"), version("2", "new"))
    assert (data(app), data(app, "stale"), data(app, "new")) == (
        {"v": "hotfix"},
        {"v": "1"},
        {"v": "2"},
    )
    app.reaches("Drifted", "True", "ReconcileDisabled", "stale")
    annotate("settings", None)
    shows(app, "2")
    annotate("stale", None)
    wait_for(lambda: data(app, "stale") is None, "the prune")


def test_namespace_waits_with_an_object_in_it_that_waits_for_a_yes(app, kube, namespace):
    name = f"{namespace}-t"
    app.deploy(version("1"), obj("v1", "Namespace", name), stateful_set("db", namespace=name))
    wait_for(
        lambda: kube.get("v1", PVC, name, "data-db-0")["metadata"].get("ownerReferences"), "it"
    )
    app.apply(version("1"))
    app.fails("PruneFailed", f"Namespace/{name}")
    assert is_there(app.live("Namespace", name))


def test_object_that_was_left_alone_keeps_its_config_and_catches_up_without_repair(app):
    def release(text):
        web = deployment("web")
        web["spec"]["template"]["spec"]["volumes"] = [{"name": "c", "configMap": {"name": text}}]
        app.deploy(web, version("1", text), drift={"mode": "Disabled"})

    release("one")
    app.edit("Deployment", "web", {"metadata": {"annotations": {names.RECONCILE: "disabled"}}})
    app.reaches("Drifted", "True", "ReconcileDisabled")
    release("two")
    assert data(app, "one")
    app.edit("Deployment", "web", {"metadata": {"annotations": {names.RECONCILE: None}}})
    wait_for(lambda: data(app, "one") is None, "the prune")
    volumes = app.live("Deployment", "web")["spec"]["template"]["spec"]["volumes"]
    assert volumes[0]["configMap"]["name"] == "two"

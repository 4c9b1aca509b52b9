"""A Bundle can do what its ServiceAccount may, and nothing more."""

import base64
import json

import pytest

from api.v1alpha1 import names
from hack.sandbox import wait_for
from tests.e2e.app import RAW_REPOSITORY, App
from tests.e2e.lifecycle import data, is_repaired, restart, version
from tests.e2e.objects import config_map, deployment, job, obj, secret

RBAC = "rbac.authorization.k8s.io/v1"
TENANT = {"serviceAccountName": "tenant"}


def grant(app, *resources, account="tenant"):
    rule = {"apiGroups": ["", "apps", "batch"], "resources": [*resources], "verbs": ["*"]}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": app.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account}
    app.create(obj("v1", "ServiceAccount", account))
    app.create(obj(RBAC, "Role", account, rules=[rule]))
    app.create(obj(RBAC, "RoleBinding", account, subjects=[subject], roleRef=role))


@pytest.fixture
def neighbour(sandbox, namespace):
    """Somebody else's namespace."""
    sandbox.kube.apply(obj("v1", "Namespace", f"{namespace}-other"))
    return App(sandbox, f"{namespace}-other")


def test_everything_on_the_tenants_objects_is_done_as_the_tenant(own_app, start_controller, proxy):
    app = own_app
    grant(app, "*")
    app.create(config_map("facts", {"zone": "a"}))
    query = {"query": f"k8s:v1:ConfigMap:{app.namespace}:facts", "for": {"ZONE": "obj.data.zone"}}
    hook = job("migrate", hook="pre-install,pre-delete", ttl=0)
    spec = TENANT | {"runtime": {"values": [query]}}
    start_controller(kubeconfig=proxy.kubeconfig)
    app.deploy(hook, deployment("web"), version("1"), version("1", "stale"), **spec)
    is_repaired(app)
    app.deploy(hook, deployment("web"), version("2"), **spec)
    app.delete()

    def is_the_controllers_business(request):
        own = ("/bundles", "/events", "/ocirepositories", "/secrets/tb.", "/serviceaccounts/tenant")
        storing = request.path.endswith("/secrets") and (b'"tb.' in request.body or request.query)
        return storing or any(part in request.path for part in own)

    inside = [r for r in proxy.requests if f"/namespaces/{app.namespace}/" in r.path]
    tenants = [r for r in inside if not is_the_controllers_business(r)]
    assert {r.user for r in tenants} == {f"system:serviceaccount:{app.namespace}:tenant"}
    done = {(r.method, r.path.rsplit("/", 1)[1]) for r in tenants}
    assert {("PATCH", "migrate"), ("GET", "web"), ("GET", "facts"), ("DELETE", "stale")} <= done
    assert {("PATCH", "timoni.app"), ("DELETE", "timoni.app")} <= done


def test_missing_permission_is_named_and_granting_it_is_enough(app):
    grant(app, "configmaps", "secrets")
    app.apply(version("1"), deployment("web"), **TENANT)
    message = app.fails("ReconciliationFailed", "Deployment")
    assert f"system:serviceaccount:{app.namespace}:tenant" in message
    assert app.live("Deployment", "web") is None
    grant(app, "configmaps", "secrets", "deployments")
    app.ready()


def test_tenant_reaches_no_other_namespace(app, neighbour):
    grant(app, "*")
    neighbour.create(secret("theirs", {"password": "open-sesame"}))
    app.apply(config_map("planted", namespace=neighbour.namespace), **TENANT)
    app.fails("ReconciliationFailed", '"planted" is forbidden')
    assert neighbour.live("ConfigMap", "planted") is None
    query = {"query": f"k8s:v1:Secret:{neighbour.namespace}:theirs", "for": {"P": "obj.data"}}
    app.apply(version("1"), runtime={"values": [query | {"optional": True}]}, **TENANT)
    app.fails(None, '"theirs" is forbidden')
    app.apply(version("1"), dependsOn=[other_secret(neighbour)], **TENANT)
    app.reaches("Ready", "False", text="forbidden")
    assert data(app) is None


def other_secret(neighbour):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "namespace": neighbour.namespace,
        "name": "theirs",
    }


def test_value_that_one_bundle_has_read_is_not_served_to_another(app, neighbour):
    neighbour.create(config_map("theirs", {"v": "private"}))
    query = {"query": f"k8s:v1:ConfigMap:{neighbour.namespace}:theirs", "for": {"V": "obj.data.v"}}
    app.sibling("admin").deploy(version("1", "admins"), runtime={"values": [query]})
    grant(app, "*")
    app.apply(version("1"), runtime={"values": [query]}, **TENANT)
    app.fails(None, '"theirs" is forbidden')


def test_default_account_holds_for_bundles_that_name_none(own_app, start_controller):
    start_controller("--default-service-account=default")
    own_app.apply(version("1"))
    own_app.fails("ReconciliationFailed", f"system:serviceaccount:{own_app.namespace}:default")
    grant(own_app, "*", account="default")
    own_app.ready()


@pytest.mark.parametrize("lost", ["ServiceAccount", "RoleBinding"])
def test_deletion_without_the_account_waits_and_never_uses_the_controllers_rights(app, lost):
    grant(app, "*")
    app.deploy(version("1"), **TENANT)
    app.remove(lost, "tenant")
    app.wait(lambda _: "tenant" in json.dumps(app.reconcile()["status"]), "the loss")
    app.delete(wait=False)
    message = app.fails(None, "Orphan")
    assert "tenant" in message
    assert data(app) == {"v": "1"}
    app.patch({"spec": {"deletionPolicy": "Orphan"}})
    app.gone()
    assert data(app) == {"v": "1"}
    assert app.state_secrets() == []


def test_no_cross_namespace_refs_covers_every_reference(own_app, start_controller, neighbour):
    app, there = own_app, {"namespace": neighbour.namespace}
    app.sandbox.oci_repository(neighbour.namespace, "raw", RAW_REPOSITORY, tag="1.0.0")
    source = {"kind": "OCIRepository", "name": "raw"} | there
    query = {"query": f"k8s:v1:ConfigMap:{neighbour.namespace}:x", "for": {"X": "obj.data.x"}}

    def values_from(**entry):
        return {"instances": [app.instance(version("1"), valuesFrom=[entry | there])]}

    specs = [
        {"instances": [app.instance(version("1"), module={"sourceRef": source})]},
        {"sourceRef": source, "files": ["bundle.cue"]},
        values_from(kind="GitRepository", name="fleet", path="values.cue"),
        values_from(kind="ImagePolicy", name="web", targetPath="tag"),
        {"dependsOn": [{"name": "db"} | there]},
        {"dependsOn": [other_secret(neighbour)]},
        {"runtime": {"values": [query]}},
    ]
    start_controller("--no-cross-namespace-refs")
    for spec in specs:
        app.apply(version("1"), **spec)
        assert neighbour.namespace in app.fails("AccessDenied", "namespace"), spec
    assert data(app) is None
    app.deploy(version("1"))


def test_forged_state_and_records_gain_nothing(own_app, start_controller, neighbour):
    app = own_app
    grant(app, "*")
    ours = {names.OWNER_NAME: app.name, names.OWNER_NAMESPACE: app.namespace}
    neighbour.create(config_map("theirs", labels=ours))
    controller = start_controller()
    app.deploy(version("1"), **TENANT)
    [first] = app.state_secrets()
    app.deploy(version("2"), **TENANT)

    def replace_state_with_the_older():
        for state in app.state_secrets():
            app.remove("Secret", state["metadata"]["name"])
            metadata = {key: state["metadata"][key] for key in ("name", "labels", "annotations")}
            app.create(state | {"metadata": metadata, "data": first["data"]})
        app.edit("ConfigMap", "settings", {"data": {"v": "by hand"}})

    restart(controller, replace_state_with_the_older)
    wait_for(lambda: data(app) == {"v": "2"}, "the applied revision to be restored")

    entry = {"id": f"{neighbour.namespace}_theirs__ConfigMap", "v": "v1"}
    record = base64.b64encode(json.dumps({"inventory": {"entries": [entry]}}).encode()).decode()
    app.create(
        obj("v1", "Secret", "timoni.next", type="timoni.sh/instance", data={"instance": record})
    )
    app.apply(instances=[app.instance(version("2"), name="next")], **TENANT)
    app.reaches("Ready", "False", text="forbidden")
    assert neighbour.live("ConfigMap", "theirs")

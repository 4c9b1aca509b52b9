import base64
import json
from pathlib import Path

import pytest

from api.v1alpha1 import names
from reconcile.text.documents import dump_yaml
from tests.e2e.app import RAW, App
from tests.e2e.objects import config_map, crd, deployment, job, obj, secret

MARKER = "marker-Zk93-password"
READ = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}


@pytest.fixture
def draft(sandbox, namespace):
    """A Bundle that is only ever a file, so that no controller is needed."""
    return App(sandbox, namespace)


def write(app, *objects, more=(), **spec):
    metadata = {"name": app.name, "namespace": app.namespace}
    spec.setdefault("instances", [app.instance(*objects)])
    head = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata}
    Path("bundle.yaml").write_text(dump_yaml([head | {"spec": spec}, *more]))
    return "-f", "bundle.yaml"


def changes(result):
    reports = json.loads(result.out)["bundles"]
    return {f"{c['kind']}/{c['name']}": c for report in reports for c in report["changes"]}


def assert_hidden(text, *values):
    for value in values:
        assert value not in text
        assert base64.b64encode(value.encode()).decode().rstrip("=") not in text


def test_the_diff_is_the_controllers_plan_and_writes_nothing(cli, app, kube):
    forced = {"annotations": {names.ACTION_FORCE: "enabled"}}
    same = config_map("same"), job("migrate", hook="pre-upgrade")
    app.deploy(*same, deployment("web"), config_map("old"), job("seed", **forced))
    assert cli("diff", "app").exits(0).out.endswith(": no object changes\n")

    def versions():
        kinds = ("v1", "ConfigMap"), ("v1", "Secret"), ("apps/v1", "Deployment")
        found = (o["metadata"] for kind in kinds for o in kube.list(*kind, app.namespace))
        return {meta["uid"]: meta.get("generation", meta["resourceVersion"]) for meta in found}

    before = versions()
    wanted = *same, deployment("web", "app:2"), config_map("new"), job("seed", "job:2", **forced)
    result = cli.installed("diff", *write(app, *wanted, approval="Manual"), "-o", "json").exits(1)
    found = changes(result)
    assert {name: change["action"] for name, change in found.items()} == {
        "ConfigMap/new": "create",
        "Deployment/web": "change",
        "Job/seed": "recreate",
        "ConfigMap/old": "delete",
        "Job/migrate": "hook",
    }
    image = {"path": "/spec/template/spec/containers/0/image", "before": "app:1", "after": "app:2"}
    assert found["Deployment/web"]["fields"] == [image]
    assert [field["after"] for field in found["Job/seed"]["fields"]] == ["job:2"]
    assert "this plan will need approval" in result.out
    assert versions() == before

    app.apply(*wanted, approval="Manual")
    app.fails("ApprovalRequired")
    plan = app.get()["status"]["plan"]
    text = cli("diff", "app", "--brief").exits(1).out
    assert plan["summary"] in text and f"the plan that is waiting, {plan['id']}" in text


def test_an_app_whose_namespace_and_kind_are_part_of_the_change(cli, draft, kube):
    fresh, group = f"{draft.namespace}-new", f"{draft.namespace}.example.com"
    objects = [
        obj("v1", "Namespace", fresh, namespace=""),
        crd(group, "Widget"),
        deployment("web"),
        obj(f"{group}/v1", "Widget", "first"),
    ]
    files = write(draft, instances=[draft.instance(*objects, namespace=fresh)])
    found = changes(cli("diff", *files, "-o", "json").exits(1))
    assert {change["action"] for change in found.values()} == {"create"}
    unchecked = {name for name, change in found.items() if not change["validated"]}
    assert unchecked == {"Deployment/web", "Widget/first"}
    assert cli("diff", *files).exits(1).out.count("not validated by the server") == 2
    assert kube.get("v1", "Namespace", "", fresh) is None


def test_what_the_apply_would_fail_on_is_an_error(cli, app):
    app.deploy(job("seed"))
    app.sibling("other").deploy(config_map("theirs"))
    broken = secret("broken", {"password": MARKER, "port": 5432})
    files = write(app, job("seed", "job:2"), config_map("theirs"), broken, config_map("fine"))
    result = cli("diff", *files).exits(2)
    lines = {
        line.split()[2].split("/")[-1]: line for line in result.out.splitlines() if line[0] in "+~"
    }
    assert "would fail: spec.template is immutable" in lines["seed"]
    assert f"belongs to Bundle/{app.namespace}/other" in lines["theirs"]
    assert "would fail" in lines["broken"] and "would fail" not in lines["fine"]
    assert "the dry run failed for" in result.err
    assert_hidden(result.text, MARKER)


def test_a_malformed_change_to_a_live_object_is_reported_with_its_fields(cli, app):
    app.deploy(deployment("a"), deployment("b"), secret("db", {"password": "the-first-one"}))
    a, b = deployment("a"), deployment("b")
    a["spec"]["template"]["spec"]["containers"] = {"name": "app"}
    b["spec"]["template"]["spec"]["containers"] = ["app", None, {"image": 1}]
    files = write(app, a, b, secret("db", {"password": MARKER, "port": 5432}))
    result = cli("diff", *files, "-o", "json").exits(2)
    assert [c["refused"] and bool(c["fields"]) for c in changes(result).values()] == [True] * 3
    assert_hidden(result.text, MARKER, "the-first-one")


def test_a_removed_instance_shows_its_delete_hooks(cli, app):
    kept = app.instance(config_map("a"))
    leaving = app.instance(config_map("b"), job("backup", hook="pre-delete"), name="leaving")
    app.deploy(instances=[kept, leaving])
    found = changes(cli("diff", *write(app, instances=[kept]), "-o", "json").exits(1))
    assert {name: (change["action"], change["note"]) for name, change in found.items()} == {
        "ConfigMap/b": ("delete", ""),
        "Job/backup": ("hook", "pre-delete"),
    }


def test_an_artifact_that_only_the_cluster_can_reach_comes_from_its_registry(cli, draft):
    files = write(draft, config_map("a"))
    where = "source.toolkit.fluxcd.io/v1", "OCIRepository", draft.namespace, "raw"
    source = draft.kube.patch(*where, {"spec": {"suspend": True}})
    generation = source["metadata"]["generation"]
    path = source["status"]["artifact"]["path"]
    artifact = {"url": f"http://source-controller.flux-system.svc.cluster.local./{path}"}
    status = {"artifact": artifact, "observedGeneration": generation}
    draft.kube.patch(*where, {"status": status}, subresource="status")
    assert "+ create ConfigMap/" in cli("diff", *files).exits(1).out


def test_the_copy_that_kubectl_keeps_of_an_adopted_secret_is_masked(cli, draft, kube):
    adopted = secret("db", {"password": MARKER}, namespace=draft.namespace)
    kube.kubectl("apply", "-f", "-", stdin=json.dumps(adopted))
    files = write(draft, secret("db", {"password": "its-successor"}))
    result = cli("diff", *files).exits(1)
    assert "@@ /data/password\n    - '*** (before)'\n    + '*** (after)'" in result.out
    assert "last-applied-configuration" in result.out
    assert_hidden(result.text, MARKER, "its-successor")


def test_a_secret_value_that_is_no_longer_an_input_stays_hidden(cli, app, restricted):
    def values(data):
        objects = [config_map("dsn", data, namespace=app.namespace)]
        return {"values.yaml": json.dumps({"stages": [{"name": "main", "objects": objects}]})}

    app.create(secret("values", values({"url": MARKER})))
    instance = app.instance() | {"valuesFrom": [{"kind": "Secret", "name": "values"}]}
    del instance["values"]
    app.deploy(instances=[instance])

    rotated = write(app, more=[secret("values", values({"url": "the-next-one"}))])
    Path("secret.yaml").write_text(Path(rotated[1]).read_text().split("---\n")[-1])
    result = cli("diff", "app", "-f", "secret.yaml").exits(1)
    assert "*** (after)" in result.out
    assert_hidden(result.text, MARKER, "the-next-one")

    plain = write(app, config_map("dsn", {"url": "public"}))
    result = cli("diff", *plain).exits(1)
    assert "- '***'\n    + public" in result.out

    no_secrets = restricted(
        READ | {"apiGroups": [names.GROUP, "source.toolkit.fluxcd.io"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "patch"]},
    )
    result = no_secrets("diff", *plain).exits(1)
    assert "- '***'\n    + public" in result.out and "live values are hidden" in result.out

    app.apply(config_map("dsn", {"url": "public"}), approval="Manual")
    app.fails("ApprovalRequired")
    assert_hidden(no_secrets("diff", "app").exits(1).text, MARKER)


def test_drift_and_a_local_copy_of_the_module_show(cli, app):
    app.deploy(config_map("a"), drift={"mode": "Disabled"})
    cli("diff", "app", "--source", f"raw={RAW}").exits(0)
    app.edit("ConfigMap", "a", {"data": {"key": "edited"}})
    assert "@@ /data/key\n    - edited\n    + value" in cli("diff", "app").exits(1).out


def test_the_bundles_own_rights_can_be_tried(cli, draft, restricted):
    restricted(READ)
    files = write(draft, config_map("a"), serviceAccountName="restricted")
    cli("diff", *files).exits(1)
    assert "cannot patch resource" in cli("diff", *files, "--impersonate").exits(2).out


def test_timoni_bundle_files_stand_in_for_those_of_a_bundle(cli, app, sandbox):
    def text(value):
        stages = [{"name": "main", "objects": [config_map("a", {"key": value})]}]
        module = {"url": f"oci://{sandbox.registry}/fixtures/raw", "version": "1.0.0"}
        instances = {"app": {"module": module, "namespace": app.namespace}}
        instances["app"]["values"] = {"stages": stages}
        fields = {"apiVersion": "v1alpha1", "name": "app", "instances": instances}
        return f"bundle: {json.dumps(fields)}\n"

    sandbox.publish("GitRepository", app.namespace, "fleet", {"bundle.cue": text("one")})
    source = {"kind": "GitRepository", "name": "fleet"}
    app.deploy(sourceRef=source, files=["bundle.cue"], registry={"insecure": True})
    moved = obj("source.toolkit.fluxcd.io/v1", "GitRepository", "fleet", spec={"ref": {"tag": "2"}})
    Path("source.yaml").write_text(dump_yaml([moved]))
    assert "points elsewhere" in cli("diff", "app", "-f", "source.yaml").exits(0).err
    Path("bundle.cue").write_text(text("two"))
    found = changes(cli("diff", "app", "-f", "bundle.cue", "-o", "json").exits(1))
    assert found["ConfigMap/a"]["fields"] == [
        {"path": "/data/key", "before": "one", "after": "two"}
    ]


def test_a_cluster_that_cannot_be_reached_does_not_hide_the_others(cli, app, sandbox):
    def clusters(*listed):
        return [{"name": name, "kubeConfig": {"secretRef": {"name": name}}} for name in listed]

    app.create(secret("eu", {"value": sandbox.kubeconfig_text(sandbox.token)}))
    app.deploy(config_map("a"), config_map("old"), clusters=clusters("eu"))
    files = write(app, config_map("a"), clusters=clusters("eu", "us"))
    result = cli("diff", *files).exits(2)
    assert "on cluster eu: 1 to delete" in result.out
    assert "on cluster us: kubeconfig Secret" in result.err
    cli("diff", *files, "--cluster", "eu").exits(1)

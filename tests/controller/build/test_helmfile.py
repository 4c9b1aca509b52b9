"""The helm-release module, and the files of docs/helmfile.md."""

import json
import re
import shlex

import pytest
import yaml

from hack.sandbox import wait_for
from hack.sandbox.artifacts import read_tree
from hack.sandbox.crds import SOURCE_API, open_crd
from ssa.objects import Ref
from tests.controller.build.building import ROOT, objects

HELM_API = "helm.toolkit.fluxcd.io/v2"
EXAMPLE = ROOT / "examples/helmfile"
MODULE = ROOT / "examples/modules/helm-release"
GUIDE = (ROOT / "docs/helmfile.md").read_text()
CHART = {
    "repository": {"url": "https://charts.example.com"},
    "chart": {"name": "a", "version": "1"},
}


@pytest.fixture(scope="module")
def flux(sandbox):
    if not sandbox.kube.serves(SOURCE_API, "HelmRepository"):
        sandbox.install_crds([open_crd(SOURCE_API, "HelmRepository", "helmrepositories")])
    return sandbox.kube


def build_module(run, values: dict, flags: str = ""):
    return run(
        f"--name app --values v.json {flags}", {"v.json": json.dumps(values)}, more=[str(MODULE)]
    )


def test_every_field_is_kept_by_fluxs_crds(run, flux, namespace):
    values = {
        "repository": {"url": "oci://registry.example.com/charts", "secretName": "pull"},
        "chart": {"name": "app", "version": "1.10"},
        "releaseName": "old-name",
        "helmValues": {"on": "no", "removed": None, "list": [1, {"a": "0755"}]},
        "secretValues": {"auth": {"password": "marker"}},
        "patches": [
            {"patch": "kind: Service", "target": {"labelSelector": "a=b"}},
            {"patch": [{"op": "add", "path": "/a", "value": "on"}], "target": {"kind": "Job"}},
        ],
        "release": {
            "timeout": "9m",
            "upgrade": {"crds": "CreateReplace", "remediation": {"retries": 0}},
            "valuesFrom": [{"kind": "ConfigMap", "name": "more"}],
        },
    }
    found = {obj["kind"]: obj for obj in objects(build_module(run, values, f"-n {namespace}"))}
    # Server-side apply refuses a field that the CRD does not have.
    stored = {kind: flux.apply(obj) for kind, obj in found.items()}
    release, secret = found["HelmRelease"]["spec"], found["Secret"]
    assert stored["HelmRepository"]["spec"]["type"] == "oci"
    assert stored["HelmRelease"]["spec"]["chart"]["spec"]["version"] == "1.10"
    assert (release["values"], release["releaseName"]) == (values["helmValues"], "old-name")
    assert [entry["name"] for entry in release["valuesFrom"]] == [
        "more",
        secret["metadata"]["name"],
    ]
    assert yaml.safe_load(secret["stringData"]["values.yaml"]) == values["secretValues"]
    assert "marker" not in json.dumps(release)
    text, operations = release["postRenderers"][0]["kustomize"]["patches"]
    assert text == values["patches"][0]
    assert yaml.safe_load(operations["patch"]) == values["patches"][1]["patch"]


def test_a_new_secret_value_changes_the_release(run):
    releases = [objects(build_module(run, CHART | {"secretValues": {"a": a}}))[-1] for a in "12"]
    assert releases[0]["kind"] == "HelmRelease" and releases[0]["spec"] != releases[1]["spec"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"chart": CHART["chart"]}, "repository.url"),
        (CHART | {"chart": {"name": "a", "version": 1.1}}, "chart.version"),
        (CHART | {"helmvalues": {}}, "helmvalues"),
        (CHART | {"releaseName": "a" * 54}, "releaseName"),
    ],
)
def test_bad_values_are_refused(run, values, expected):
    assert expected in build_module(run, values).error


def build_as_in_the_guide(run, monkeypatch, environment: str):
    [command] = re.findall(r"(?m)^timoni-controller build ((?:.*\\\n)*.*)", GUIDE)
    words = shlex.split(command.replace("\\\n", "").replace("production", environment))
    monkeypatch.chdir(ROOT)
    return objects(run("", more=words))


@pytest.mark.parametrize(
    ("name", "replicas", "text"), [("staging", 1, "Staging"), ("production", 3, "Welcome")]
)
def test_the_guides_command_renders_each_environment(run, monkeypatch, name, replicas, text):
    values = build_as_in_the_guide(run, monkeypatch, name)[-1]["spec"]["values"]
    assert (values["replicaCount"], values["ui"]["message"]) == (replicas, text)
    assert values["certificate"] == {"create": True}


def test_the_guide_quotes_its_files():
    files = "".join(path.read_text() for path in EXAMPLE.rglob("*.yaml*"))
    quoted = re.findall(r"(?s)```yaml\n(.*?)```", GUIDE)
    assert quoted and all(block in files for block in quoted)


def test_the_controller_applies_what_build_printed_in_the_order_of_needs(
    run, monkeypatch, app, sandbox, flux
):
    def release(namespace):
        return flux.get(HELM_API, "HelmRelease", namespace, names[namespace])

    def helm_finishes(namespace):
        generation = wait_for(lambda: release(namespace), "a release")["metadata"]["generation"]
        ready = {"type": "Ready", "status": "True", "reason": "InstallSucceeded", "message": ""}
        ready["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        status = {"status": {"observedGeneration": generation, "conditions": [ready]}}
        flux.patch(
            HELM_API, "HelmRelease", namespace, names[namespace], status, subresource="status"
        )

    # The example's own namespaces may be in use by other tests of this sandbox.
    certs, shop = f"{app.namespace}-certs", app.namespace
    names = {certs: "cert-manager", shop: "podinfo"}

    def moved(text):
        text = re.sub(r"(?i)(namespace\"?: \"?)(shop|default)\b", rf"\g<1>{shop}", text)
        return yaml.safe_load(re.sub(r"(namespace\"?: \"?)cert-manager", rf"\g<1>{certs}", text))

    modules = read_tree(MODULE.parent, follow_links=False)
    sandbox.publish("GitRepository", app.namespace, "modules", modules)
    flux.apply(moved((EXAMPLE / "environments/production.yaml").read_text()))
    app.apply(**moved((EXAMPLE / "bundle.yaml").read_text())["spec"])
    app.wait(
        lambda b: any(
            i["name"] == "cache" and {stage["phase"] for stage in i["stages"]} == {"Ready"}
            for i in b["status"].get("instances", ())
        ),
        "the cache, which needs no chart, to be ready",
    )
    assert release(shop) is None
    helm_finishes(certs)
    helm_finishes(shop)
    inventory = {entry["id"] for entry in app.ready()["status"]["inventory"]["entries"]}

    built = build_as_in_the_guide(run, monkeypatch, "production")
    built = moved(json.dumps(built))
    assert inventory == {Ref.of(obj).id for obj in built}
    live, printed = release(shop)["spec"], built[-1]["spec"]
    assert live["values"] == printed["values"]
    assert len(live["postRenderers"][0]["kustomize"]["patches"]) == 2

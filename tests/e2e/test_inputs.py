"""Inputs that live outside the Bundle reach the cluster, and do so again when they change."""

import json
from pathlib import Path

from hack.sandbox import wait_for
from hack.sandbox.artifacts import read_tree
from tests.e2e.objects import config_map, crd, obj, secret

WEB = Path(__file__).parents[2] / "examples" / "modules" / "web"
PATIENT = {"retryInterval": "10m"}
IMAGE_API = "image.toolkit.fluxcd.io/v1"


def web(app, *values_from):
    app.sandbox.push_module(WEB, app.namespace, "1.0.0")
    app.sandbox.oci_repository(app.namespace, "web", app.namespace, tag="1.0.0")
    module = {"sourceRef": {"kind": "OCIRepository", "name": "web"}}
    return [{"name": "web", "module": module, "valuesFrom": values_from, "values": {"replicas": 0}}]


def message_from(variable):
    return {"kind": "Runtime", "name": variable, "targetPath": "message"}


def shows(app, text, instance="web"):
    def pages():
        found = app.kube.list(
            "v1", "ConfigMap", app.namespace, f"instance.timoni.sh/name={instance}"
        )
        return any(text in page for each in found for page in each["data"].values())

    wait_for(pages, f"a page with {text!r}", 60)
    return app.ready()


def test_queried_object_is_watched_from_before_its_crd_exists(app, sandbox):
    group = f"{app.namespace}.example.com"
    query = {"query": f"k8s:{group}/v1:Site:main", "for": {"DOMAIN": "obj.spec.domain"}}
    app.apply(instances=web(app, message_from("DOMAIN")), runtime={"values": [query]}, **PATIENT)
    app.fails("BuildFailed", "Site/main")
    sandbox.install_crds([crd(group, "Site", "Cluster")])
    app.create(obj(f"{group}/v1", "Site", "main", spec={}))
    app.fails("BuildFailed", "obj.spec.domain")
    assert app.live("Deployment", "web") is None
    for domain in ("one.example.com", "two.example.com"):
        app.create(obj(f"{group}/v1", "Site", "main", spec={"domain": domain}))
        shows(app, domain)


def test_optional_query_overrides_a_variable_while_its_secret_exists(app, controller):
    query = {"query": f"k8s:v1:Secret:{app.namespace}:motd", "for": {"TEXT": "obj.data.text"}}
    runtime = {"vars": {"TEXT": "the default"}, "values": [query | {"optional": True}]}
    app.apply(instances=web(app, message_from("TEXT")), runtime=runtime, **PATIENT)
    shows(app, "the default")
    app.create(secret("motd", {"text": "sesame-open-up"}))
    bundle = shows(app, "sesame-open-up")
    assert "sesame" not in json.dumps([bundle, app.events()]) + controller.log.read_text()
    app.remove("Secret", "motd")
    shows(app, "the default")


def test_bundle_files_follow_commits_and_their_runtime(app, sandbox, namespace):
    def commit(*instances):
        listed = "\n".join(
            f"""{name}: {{
                module: {module}
                namespace: "{namespace}"
                values: replicas: 0
                values: message: string @timoni(runtime:string:TEXT)
            }}"""
            for name, module in instances
        )
        files = {
            f"modules/web/{name}": data for name, data in read_tree(WEB, follow_links=False).items()
        }
        files["apps/shop.cue"] = (
            f'bundle: {{apiVersion: "v1alpha1", name: "shop", instances: {{\n{listed}\n}}}}'
        )
        files["runtime.cue"] = f"""runtime: {{apiVersion: "v1alpha1", name: "hub", values: [{{
            query: "k8s:v1:ConfigMap:{namespace}:facts"
            for: TEXT: "obj.data.text"
        }}]}}"""
        source = sandbox.publish("GitRepository", namespace, "fleet", files)
        return source["status"]["artifact"]["revision"]

    local = "web", '{url: "file://../modules/web"}'
    pulled = "pulled", f'{{url: "oci://{sandbox.registry}/{namespace}", version: "1.0.0"}}'
    digest = sandbox.push_module(WEB, namespace, "1.0.0")
    app.create(config_map("facts", {"text": "first words"}))
    commit(local, pulled)
    app.apply(
        sourceRef={"kind": "GitRepository", "name": "fleet"},
        files=["apps/shop.cue"],
        runtime={"files": ["runtime.cue"]},
        registry={"insecure": True},
        **PATIENT,
    )
    instances = shows(app, "first words", "pulled")["status"]["instances"]
    assert [instance["name"] for instance in instances] == ["web", "pulled"]
    assert instances[1]["module"]["digest"] == digest
    app.create(config_map("facts", {"text": "second words"}))
    shows(app, "second words")
    app.ready(commit(local))
    assert app.live("Deployment", "web") and app.live("Deployment", "pulled") is None


def test_new_tag_of_an_image_policy_rolls_out_without_a_commit(app):
    spec = {"imageRepositoryRef": {"name": "web"}, "policy": {"semver": {"range": "1.x"}}}
    app.create(obj(IMAGE_API, "ImagePolicy", "web", spec=spec))
    tag = {"kind": "ImagePolicy", "name": "web", "targetPath": "image.tag"}
    app.apply(instances=web(app, tag), **PATIENT)
    app.fails("BuildFailed", "has not selected an image")

    def image():
        found = app.live("Deployment", "web")
        return found and found["spec"]["template"]["spec"]["containers"][0]["image"]

    for latest in ("1.9", "1.10"):
        status = {"status": {"latestRef": {"name": "example.com/web", "tag": latest}}}
        app.kube.patch(IMAGE_API, "ImagePolicy", app.namespace, "web", status, subresource="status")
        wait_for(lambda latest=latest: (image() or "").endswith(f":{latest}"), "the new tag", 60)
    assert app.ready()["metadata"]["generation"] == 1


def test_range_is_looked_up_again_at_the_interval_and_on_request(app, sandbox, namespace):
    def chosen(bundle):
        module = bundle["status"]["instances"][0]["module"]
        return module["version"], module["digest"]

    first = sandbox.push_module(WEB, namespace, "1.9.0")
    module = {"url": f"oci://{sandbox.registry}/{namespace}", "version": ">=1.0.0 <2.0.0"}
    instances = [{"name": "web", "module": module, "values": {"replicas": 0}}]
    bundle = app.deploy(instances=instances, registry={"insecure": True}, interval="1s", **PATIENT)
    assert chosen(bundle) == ("1.9.0", first)
    for passed_over in ("2.0.0", "1.11.0-rc.1"):
        sandbox.push_module(WEB, namespace, passed_over)
    second = sandbox.push_module(WEB, namespace, "1.10.0")
    assert chosen(app.ready(second)) == ("1.10.0", second)

    app.patch({"spec": {"interval": "10m"}})
    app.ready()
    third = sandbox.push_module(WEB, namespace, "1.10.1")
    assert chosen(app.reconcile()) == ("1.10.1", third)

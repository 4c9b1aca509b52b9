"""Promotion through a registry, between running controllers."""

import io
import json
import re
import shutil
import subprocess
import tarfile
from contextlib import ExitStack
from datetime import datetime

import httpx
import pytest

from api.v1alpha1 import names
from hack.proxy import Answer
from hack.sandbox import ControllerProcess, Sandbox, free_port, wait_for
from hack.sandbox.artifacts import MANIFEST_TYPE, digest_of
from hack.sandbox.crds import SOURCE_API
from reconcile.inputs.values import IMAGE_API
from tests import peers
from tests.e2e.app import App
from tests.e2e.fleet import Fleet
from tests.e2e.lifecycle import NO_TIMERS, approve, data, history
from tests.e2e.objects import deployment, obj, secret
from tests.packaging.programs import cli
from tests.reconcile.inputs import echo

MODULE = {
    "cue.mod/module.cue": 'module: "timoni.sh/shop"\nlanguage: version: "v0.9.0"\n',
    "values.cue": "package main\nvalues: {}\n",
    "timoni.cue": """\
package main

values: {tag: *"none" | string, env: *"" | string, more: *[] | [...]}
timoni: {
	apiVersion: "v1alpha1"
	instance: config: {
		metadata: {name: string @tag(name), namespace: string @tag(namespace)}
		moduleVersion: string @tag(mv, var=moduleVersion)
		kubeVersion: string @tag(kv, var=kubeVersion)
	}
	apply: app: [{
		apiVersion: "v1"
		kind: "ConfigMap"
		metadata: instance.config.metadata
		data: {version: instance.config.moduleVersion, tag: values.tag, env: values.env}
	}, for object in values.more {object}]
}
""",
}
IMAGE = {"kind": "ImagePolicy", "name": "web", "targetPath": "tag"}
# Plain HTTP only. Loading the authorities would take longer than a request.
_HTTP = httpx.Client(trust_env=False, verify=False, timeout=60)


class Registry:
    """A sandbox's registry, with the repositories of one test."""

    def __init__(self, sandbox, prefix, folder):
        self.sandbox, self.prefix = sandbox, prefix
        self.module = f"oci://{sandbox.registry}/{prefix}/shop"
        self.releases = f"oci://{sandbox.registry}/{prefix}/releases"
        self._folder = echo.write(folder / "module", MODULE)

    def push(self, version):
        return self.sandbox.push_module(self._folder, f"{self.prefix}/shop", version)

    def request(self, method, path, **options):
        url = f"http://{self.sandbox.registry}/v2/{self.prefix}/releases/{path}"
        headers = {"Content-Type": MANIFEST_TYPE}
        return _HTTP.request(method, url, headers=headers, **options)

    def digest(self, tag="staging"):
        found = self.request("GET", f"manifests/{tag}")
        return digest_of(found.content) if found.is_success else None

    def record(self, tag="staging"):
        [layer] = self.request("GET", f"manifests/{tag}").json()["layers"]
        blob = self.request("GET", f"blobs/{layer['digest']}").content
        with tarfile.open(fileobj=io.BytesIO(blob)) as archive:
            return json.load(archive.extractfile("promotion.json"))

    def versions(self, tag="staging"):
        instances = self.record(tag)["instances"].items()
        return {name: i["module"]["revision"].partition("@")[0] for name, i in instances}

    def instance(self, version, name="web", **fields):
        return {"name": name, "module": {"url": self.module, "version": version}} | fields

    def publish(self, tag="staging", **more):
        return {"url": self.releases, "tag": tag} | more

    def follow(self, app, tag):
        """The OCIRepository on a tag, asked to look now."""
        self.sandbox.oci_repository(app.namespace, tag, f"{self.prefix}/releases", tag=tag)
        return {"kind": "OCIRepository", "name": tag}


@pytest.fixture
def registry(sandbox, namespace, tmp_path):
    return Registry(sandbox, namespace, tmp_path)


@pytest.fixture
def production(tmp_path):
    """Another API server with its own controller, and the real source-controller if it is there."""
    is_real = not peers.needs("source-controller").args[0]
    bare = {"controller_manager": False, "kubelet": False}
    with ExitStack() as stack:
        box = stack.enter_context(Sandbox(tmp_path / "production", not is_real, **bare))
        if is_real:
            stack.enter_context(peers.source_controller(box))
        stack.enter_context(ControllerProcess(box.kubeconfig, tmp_path / "controller"))
        yield App(box, "default", "shop")


def choose_image(app, tag):
    spec = {"imageRepositoryRef": {"name": "web"}, "policy": {"semver": {"range": "*"}}}
    app.create(obj(IMAGE_API, "ImagePolicy", "web", spec=spec))
    status = {"status": {"latestRef": {"name": "example.com/web", "tag": tag}}}
    app.kube.patch(IMAGE_API, "ImagePolicy", app.namespace, "web", status, subresource="status")


def published(app, text=""):
    app.reaches("Published", "True", "Published", text)
    return app.get()["status"]["promotion"]["published"]["digest"]


def runs(app, name="web", **wanted):
    wait_for(lambda: wanted.items() <= (data(app, name) or {}).items(), f"{name} at {wanted}", 60)


def command(app, *words):
    return cli(*words, "--kubeconfig", app.sandbox.kubeconfig, "-n", app.namespace).stdout


def test_release_goes_from_staging_to_production_and_back(app, production, tmp_path):
    staging, registry = app, Registry(production.sandbox, "acme", tmp_path)
    first_module = registry.push("1.0.0")
    choose_image(staging, "a")
    staging.create(secret("login", {"values.yaml": "env: hush-hush-staging"}))
    login = {"kind": "Secret", "name": "login"}

    production.apply(
        instances=[registry.instance("*", valuesFrom=[IMAGE], values={"env": "production"})],
        promotion={"from": registry.follow(production, "staging")},
        approval="Manual",
        **NO_TIMERS,
    )
    production.fails("ArtifactFailed", "promotion.from: OCIRepository/default/staging")

    staging.apply(
        instances=[registry.instance("1.x", valuesFrom=[IMAGE, login])],
        promotion={"publish": registry.publish()},
        **NO_TIMERS,
    )
    first = published(staging)
    assert registry.digest() == first
    assert registry.record() == {
        "apiVersion": names.API_VERSION,
        "kind": "PromotionRecord",
        "bundle": f"{staging.namespace}/app",
        "revision": f"1.0.0@{first_module}",
        "instances": {
            "web": {
                "module": {
                    "kind": "OCIRepository",
                    "url": registry.module,
                    "revision": f"1.0.0@{first_module}",
                    "digest": first_module,
                },
                "images": [
                    {
                        "policy": "web",
                        "targetPath": "tag",
                        "image": {"name": "example.com/web", "tag": "a"},
                    }
                ],
            }
        },
        "sources": [],
    }

    # Production's own range would take this one, which staging has never run.
    registry.push("2.0.0")
    registry.follow(production, "staging")
    approve(production)
    runs(production, version="1.0.0", tag="a", env="production")
    status = production.ready()["status"]
    assert status["lastAppliedRevision"] == f"1.0.0@{first_module}"
    assert status["promotion"]["from"]["revision"] == f"staging@{first}"
    production.event("Promoted", f"from Bundle {staging.namespace}/app")
    production.patch({"spec": {"approval": "Automatic"}})

    registry.push("1.1.0")
    staging.reconcile()
    choose_image(staging, "b")
    wait_for(lambda: '"b"' in json.dumps(registry.record()), "the new image in the record")
    second = published(staging, registry.digest())
    registry.follow(production, "staging")
    runs(production, version="1.1.0", tag="b", env="production")
    production.ready("1.1.0")
    assert f"promoted from staging@{second[:15]}" in command(production, "get")
    assert f"staging@{first[:15]}" in command(production, "history", "shop")
    assert f"published as staging@{second[:15]}" in command(staging, "get")

    staging.annotate(names.ROLLBACK_TO, history(staging)[-1]["id"])
    assert published(staging, first) == registry.digest() == first
    registry.follow(production, "staging")
    runs(production, version="1.0.0", tag="a")


@pytest.mark.skipif(not shutil.which("flux"), reason="needs flux on PATH")
def test_flux_pulls_the_record(app, registry, tmp_path):
    registry.push("1.0.0")
    app.apply(instances=[registry.instance("1.0.0")], promotion={"publish": registry.publish()})
    published(app)
    pull = [shutil.which("flux"), "pull", "artifact", f"{registry.releases}:staging"]
    subprocess.run([*pull, "--output", tmp_path], env={"HOME": str(tmp_path)}, check=True)
    assert json.loads((tmp_path / "promotion.json").read_text()) == registry.record()


def test_only_what_has_lasted_is_published_and_a_rollback_does_not_wait(app, registry):
    for version in ("1.0.0", "2.0.0", "3.0.0"):
        registry.push(version)

    def apply(web, db, after, *more):
        values = {"more": [o | {"metadata": o["metadata"] | home} for o in more]}
        instances = [registry.instance(web, values=values), registry.instance(db, "db")]
        promotion = {"publish": registry.publish(after=after)}
        app.apply(instances=instances, promotion=promotion, timeout="2s", **NO_TIMERS)

    home = {"namespace": app.namespace}
    apply("1.0.0", "1.0.0", "2s")
    published(app)
    promotion = app.get()["status"]["promotion"]
    since = datetime.fromisoformat(promotion["healthySince"])
    at = datetime.fromisoformat(promotion["published"]["publishedAt"])
    assert (at - since).total_seconds() >= 2
    first_id = history(app)[0]["id"]

    apply("3.0.0", "1.0.0", "0s", deployment("broken", "missing"))
    app.fails("HealthCheckFailed")
    apply("2.0.0", "2.0.0", "1h")
    app.reaches("Published", "False", "Soaking", "2.0.0")
    assert app.ready()["status"]["promotion"]["pending"]["revision"].startswith("2.0.0@")
    assert registry.versions() == {"web": "1.0.0", "db": "1.0.0"}

    apply("2.0.0", "2.0.0", "0s")
    second = published(app, "2.0.0")
    apply("2.0.0", "2.0.0", "1h")
    app.annotate(names.ROLLBACK_TO, f"db={first_id}")
    wait_for(lambda: registry.digest() != second, "the tag to move")
    assert registry.versions() == {"web": "2.0.0", "db": "1.0.0"}

    published(app, registry.digest())
    app.apply(instances=[registry.instance("2.0.0"), registry.instance("2.0.0", "db")])
    assert "promotion" not in app.ready()["status"]
    app.delete()
    assert registry.digest()
    assert not app.state_secrets()


def test_chain_passes_a_release_on_and_what_does_not_fit_changes_nothing(app, registry):
    dev, staging, production = app, app.sibling("staging"), app.sibling("production")
    registry.push("1.0.0")
    registry.push("2.0.0")

    def apply(stage, version, more=(), **promotion):
        where = f"{app.namespace}-{stage.name}"
        instances = [registry.instance(version, name) for name in ("web", *more)]
        stage.apply(instances=instances, promotion=promotion, targetNamespace=where, **NO_TIMERS)

    def version(stage):
        return stage.get()["status"]["instances"][0]["module"]["version"]

    apply(dev, "1.0.0", publish=registry.publish("dev"))
    published(dev)
    apply(staging, "*", publish=registry.publish(), **{"from": registry.follow(app, "dev")})
    published(staging)
    follows = {"from": registry.follow(app, "staging")}
    apply(production, "*", **follows)
    production.ready("1.0.0")

    apply(production, "*", ["db"], **follows)
    production.fails("DependencyNotReady", "lacks this instance, and has web")
    apply(production, "*", publish=registry.publish(), **follows)
    production.fails("InvalidSpec", "publish under another tag")
    app.sandbox.oci_repository(app.namespace, "staging", f"{registry.prefix}/shop", tag="2.0.0")
    apply(production, "*", **follows)
    production.fails("ArtifactFailed", "holds no promotion record")
    app.kube.delete(SOURCE_API, "OCIRepository", app.namespace, "staging")
    production.fails("ArtifactFailed", "not found")
    assert len(history(production)) == 1
    assert version(production) == "1.0.0"


def test_tag_is_kept_in_place_but_never_taken_from_something_else(app, registry):
    module = registry.push("1.0.0")
    instances = [registry.instance("1.0.0")]
    app.apply(instances=instances, promotion={"publish": {"url": registry.module}})
    app.reaches("Published", "False", "PublishFailed", "no promotion record")
    app.event("PublishFailed", "choose another tag")
    app.ready()

    app.apply(instances=instances, promotion={"publish": registry.publish()})
    digest = published(app)
    registry.request("DELETE", "manifests/staging").raise_for_status()
    app.reconcile()
    assert registry.digest() == digest
    app.event("Warning", "was put back")

    rival = app.sibling("rival")
    rival.deploy(
        instances=[registry.instance(f"@{module}", "other")],
        promotion={"publish": registry.publish()},
    )
    app.reconcile()
    app.reaches("Published", "False", "PublishFailed", "another Bundle")
    assert registry.digest() == published(rival)


def test_push_outlasts_a_kill_and_is_not_repeated(own_app, start_controller, proxy, registry):
    app = own_app
    registry.push("1.0.0")
    controller = start_controller(kubeconfig=proxy.kubeconfig)

    def kill_after_push(request):
        is_status = request.is_write and request.path.endswith("/status")
        if is_status and not killed and registry.digest():
            killed.append(controller.kill())
            return Answer(503)
        return None

    killed = []
    proxy.add_rule(kill_after_push)
    app.apply(instances=[registry.instance("1.0.0")], promotion={"publish": registry.publish()})
    wait_for(lambda: killed, "the kill")
    assert app.get()["status"]["promotion"]["pushing"]["digest"] == registry.digest()

    # The next revision never comes, and status must still learn what the tag names.
    app.apply(instances=[registry.instance("9.0.0")], promotion={"publish": registry.publish()})
    controller.start()
    app.fails("ArtifactFailed")
    status = app.get()["status"]["promotion"]
    assert (status["published"]["digest"], status.get("pushing")) == (registry.digest(), None)

    app.apply(instances=[registry.instance("1.0.0")], promotion={"publish": registry.publish()})
    published(app)
    log = registry.sandbox.dir / "registry.log"
    pushes = log.read_text().count(f"PUT /v2/{registry.prefix}/releases/manifests/")
    before = app.get()["status"]["promotion"]
    assert app.reconcile()["status"]["promotion"] == before
    assert pushes == log.read_text().count(f"PUT /v2/{registry.prefix}/releases/manifests/") == 1


def test_fleet_publishes_only_once_every_cluster_has_the_revision(app, registry, tmp_path):
    fleet = Fleet(app, tmp_path / "fleet")
    one, two = (fleet.entry(name, app.sandbox) for name in ("one", "two"))
    settings = {"promotion": {"publish": registry.publish()}, "rollout": {"maxUnavailable": 1}}
    fleet.apply(one, two, retryInterval="1s", **settings)
    first = published(app)

    reachable = app.sandbox.kubeconfig.read_text()
    two.use(re.sub(r"(https://127\.0\.0\.1):\d+", rf"\1:{free_port()}", reachable))
    app.wait(lambda bundle: not two.status(bundle)["ready"], "cluster two to be missed")
    fleet.publish("1.1.0")
    one.says("1.1.0")
    app.reconcile()
    assert registry.digest() == first
    two.use(reachable)
    published(app, "1.1.0")

    app.annotate(names.ROLLBACK_TO, one.status()["history"][1]["id"])
    assert published(app, first) == registry.digest()


def test_time_in_which_no_cluster_answers_does_not_count(app, registry, tmp_path):
    fleet = Fleet(app, tmp_path / "fleet")
    only = fleet.entry("only", app.sandbox)
    status = fleet.deploy(only, promotion={"publish": registry.publish(after="1h")})["status"]
    assert status["promotion"]["healthySince"]
    only.use(app.sandbox.kubeconfig_text("expired"))
    app.fails("ReconciliationFailed", "cluster only")
    assert "healthySince" not in app.get()["status"].get("promotion", {})

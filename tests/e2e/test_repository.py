"""The example repository under the real kustomize-controller and notification-controller."""

import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from pyrage.x25519 import Identity

from api.v1alpha1 import names
from hack.sandbox import ControllerProcess, KubeError, Sandbox, free_port, wait_for
from hack.sandbox.controller import cue_program
from hack.sandbox.crds import flux_crds
from hack.sandbox.process import LOOPBACK, ROOT
from hack.storm.encryption import encrypted
from hack.tools import program
from ssa.objects import condition
from tests import peers
from tests.e2e.app import App
from tests.e2e.objects import obj, secret
from tests.packaging.programs import with_flux_component

pytestmark = peers.needs("kustomize-controller", "notification-controller")

EXAMPLE = ROOT / "examples/repository"
KUSTOMIZE = "kustomize.toolkit.fluxcd.io/v1"
NOTIFICATION = "notification.toolkit.fluxcd.io"
SURVIVES = "--field-manager=flux-client-side-apply"


@pytest.fixture(scope="module")
def flux(tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("flux"), f"{LOOPBACK}:{free_port()}"
    with Sandbox(folder) as box:
        crds = [crd for crd in flux_crds() if crd["spec"]["group"] == NOTIFICATION]
        for patched in with_flux_component(tmp_path_factory.mktemp("component"), crds):
            box.kube.apply(patched)
        addresses = f"--events-addr={events}", f"--receiverAddr={LOOPBACK}:{free_port()}"
        with (
            peers.running(box, "kustomize-controller"),
            peers.running(box, "notification-controller", *addresses),
            ControllerProcess(box.kubeconfig, folder / "ours", f"--events-addr=http://{events}/"),
        ):
            yield box


def in_namespace(box, namespace, name):
    box.kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    return App(box, namespace, name)


class Cluster:
    """A copy of the example with keys of its own, and the Flux Kustomization that applies it."""

    def __init__(self, box, folder):
        self.box, self.root = box, shutil.copytree(EXAMPLE, folder / "repository")
        self.parent, self.app = in_namespace(box, "flux-system", "apps"), App(box, "shop", "shop")
        key = Identity.generate()
        self.parent.create(secret("sops-age", {"age.agekey": str(key)}))
        for file in self.root.glob("apps/*/keys.sops.yaml"):
            keys = secret("shop-keys", {"apiKey": f"key-{file.parent.name}"}, namespace="shop")
            file.write_bytes(encrypted(yaml.safe_dump(keys), key))

    def run(self, *words):
        env = os.environ | {"KUBECONFIG": str(self.box.kubeconfig), "HOME": str(self.root.parent)}
        env["PATH"] = f"{cue_program().parent}{os.pathsep}{env['PATH']}"
        done = subprocess.run(
            list(map(str, words)), cwd=self.root, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def command(self, *words):
        self.run(sys.executable, "-m", "controller.cli.main", *words, "-n", "shop")

    def kubectl(self, *words):
        self.run(program("kubectl"), "-n", "shop", *words)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def push(self, environment):
        self.box.publish("GitRepository", "flux-system", "flux-system", self.root)
        self.parent.create(
            yaml.safe_load((self.root / f"clusters/{environment}/apps.yaml").read_text())
        )
        self.apply_again()

    def apply_again(self):
        """Returns once the Kustomization has applied its files anew and is Ready."""
        token = uuid.uuid4().hex
        request = {"metadata": {"annotations": {names.REQUESTED_AT: token}}}
        self.box.kube.patch(KUSTOMIZE, "Kustomization", "flux-system", "apps", request, "test")

        def is_done():
            live = self.parent.live("Kustomization", "apps", KUSTOMIZE)
            ready = condition(live, "Ready") or {}
            return (
                live["status"].get("lastHandledReconcileAt") == token
                and ready.get("status") == "True"
            )

        try:
            wait_for(is_done, "the Kustomization", 90)
        except TimeoutError:
            pytest.fail(
                str(
                    [self.parent.live("Kustomization", "apps", KUSTOMIZE)["status"], self.app.get()]
                )
            )

    def workload(self):
        spec = self.app.live("Deployment", "web")["spec"]
        return spec["replicas"], spec["template"]["spec"]["containers"][0]["env"][0]["value"]


def test_the_example_is_delivered_and_steered_under_its_kustomization(flux, tmp_path):
    cluster = Cluster(flux, tmp_path)
    app = cluster.app
    manifests = "apps/base/bundle.yaml", "apps/dev/shop.yaml"
    for name in manifests:
        cluster.edit(name, "  name: shop\n", "  name: former\n")
    cluster.push("dev")
    uid = app.uid("Deployment", "web")
    for name in manifests:
        cluster.edit(name, "  name: former\n", "  name: shop\n")
    for environment, replicas in (("dev", 1), ("staging", 2)):
        cluster.push(environment)
        app.ready()
        wait_for(lambda: cluster.workload() == (replicas, f"Welcome to {environment}"), environment)  # noqa: B023
    app.sibling("former").gone()

    # The Kustomization is Ready although the plan waits.
    cluster.push("production")
    app.fails("ApprovalRequired")
    assert cluster.workload()[0] == 2
    cluster.command("approve", "shop", "--yes")
    assert cluster.workload() == (3, "Welcome to production")

    cluster.command("rollback", "shop")
    cluster.command("suspend", "shop")
    cluster.kubectl("annotate", SURVIVES, "bundle", "shop", f"{names.SKIP_DELETE_HOOKS}=true")
    cluster.kubectl("annotate", "bundle", "shop", "example.com/plain=true")
    orphan = json.dumps({"spec": {"deletionPolicy": "Orphan"}})
    cluster.kubectl("patch", SURVIVES, "bundle", "shop", "--type=merge", "-p", orphan)
    cluster.apply_again()
    live = app.get()
    kept = live["metadata"]["annotations"].keys()
    assert {names.APPROVE, names.ROLLBACK_TO, names.SKIP_DELETE_HOOKS} <= kept
    assert "example.com/plain" not in kept
    assert (live["spec"]["suspend"], live["spec"]["deletionPolicy"]) == (True, "Orphan")
    assert cluster.workload()[0] == 2
    cluster.command("resume", "shop")
    assert app.uid("Deployment", "web") == uid


class Services(BaseHTTPRequestHandler):
    """GitHub's API for commit statuses, and a Slack webhook."""

    def do_GET(self):
        self.answer([])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/statuses/" in self.path:
            self.server.statuses.append((self.path.rpartition("/")[2], body["state"]))
        else:
            self.server.chat.append(body["attachments"][0]["text"])
        self.answer({})

    def answer(self, data):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def services():
    with ThreadingHTTPServer((LOOPBACK, 0), Services) as server:
        server.statuses, server.chat = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def subscribe(app, services):
    address = f"http://{LOOPBACK}:{services.server_port}"
    app.create(secret("token", {"token": "none"}))
    github = {"address": f"{address}/team/fleet", "secretRef": {"name": "token"}}
    for name, spec in (("github", github), ("slack", {"address": f"{address}/chat"})):
        app.create(obj(f"{NOTIFICATION}/v1beta3", "Provider", name, spec={"type": name} | spec))
        alert = {"providerRef": {"name": name}, "eventSources": [{"kind": "Bundle", "name": "*"}]}

        def accepted(name=name, alert=alert):
            try:
                return app.create(obj(f"{NOTIFICATION}/v1beta3", "Alert", name, spec=alert))
            except KubeError:
                return None

        wait_for(accepted, "the patched CRD")


def test_each_of_the_users_commits_gets_its_status_and_chat_hears_only_of_changes(flux, services):
    app = in_namespace(flux, "alerts", "app")
    subscribe(app, services)
    authors = {"org.opencontainers.image.revision": "main@sha1:" + "f" * 40}
    flux.push_module(ROOT / "examples/modules/web", "alerts/web", "1.0.0", annotations=authors)

    def commit(digit, values, readme=""):
        files = {"values.yaml": values, "README.md": readme}
        flux.publish("GitRepository", "alerts", "fleet", files, f"main@sha1:{digit * 40}")

    def ends_with(digit, state):
        try:
            wait_for(lambda: services.statuses[-1:] == [(digit * 40, state)], "the commit status")
        except TimeoutError:
            pytest.fail(f"no {state} for {digit}: {services.statuses}")

    def store(text):
        app.create(obj("v1", "ConfigMap", "more", data={"values.yaml": text}))

    store("{}")
    entries = [
        {"kind": "GitRepository", "name": "fleet", "path": "values.yaml"},
        {"kind": "ConfigMap", "name": "more"},
    ]
    module = {"sourceRef": {"kind": "OCIRepository", "name": "web"}}
    unmatched = [{"target": {"kind": "Absent"}, "patch": "spec: {}"}]
    app.apply(
        instances=[{"name": "web", "module": module, "valuesFrom": entries, "patches": unmatched}]
    )
    app.fails("ArtifactFailed")
    flux.oci_repository("alerts", "web", "alerts/web", tag="1.0.0")
    commit("1", "replicas: 1")
    ends_with("1", "success")
    wait_for(lambda: len(services.chat) >= 2, "the changes and the warning")
    assert len(services.chat) == 2 and "Deployment/alerts/web created" in str(services.chat)
    assert [event for event in app.events("ArtifactFailed") if event["type"] != "Normal"] == []

    commit("2", "replicas: 1", "only the README")
    ends_with("2", "success")
    commit("3", "replicas: [")
    ends_with("3", "failure")
    wait_for(lambda: "line" in services.chat[-1], "the failure")
    assert len(services.chat) == 3

    commit("4", "replicas: 2")
    ends_with("4", "success")
    for text, state in (("replicas: two", "failure"), ("{}", "success")) * 2:
        store(text)
        ends_with("4", state)
    assert [sha[0] for sha, state in services.statuses if state == "failure"] == ["3", "4", "4"]

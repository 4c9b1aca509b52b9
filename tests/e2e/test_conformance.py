"""The controller between the real source-controller and the real notification-controller."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from api.v1alpha1 import names
from hack.sandbox import ControllerProcess, KubeError, Sandbox, free_port, wait_for
from hack.sandbox.crds import flux_crds
from hack.sandbox.process import LOOPBACK, ROOT
from hack.tools import program
from tests import peers
from tests.e2e.app import App
from tests.e2e.objects import obj, secret
from tests.packaging.programs import with_flux_component

pytestmark = peers.needs("source-controller", "notification-controller")

WEB = ROOT / "examples/modules/web"
NOTIFICATION = "notification.toolkit.fluxcd.io"
EVENTS, RECEIVERS = (f"{LOOPBACK}:{free_port()}" for _ in range(2))


@pytest.fixture(scope="module")
def flux(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flux")
    with Sandbox(folder, source_controller=False) as box:
        crds = [crd for crd in flux_crds() if crd["spec"]["group"] == NOTIFICATION]
        for patched in with_flux_component(tmp_path_factory.mktemp("component"), crds):
            box.kube.apply(patched)
        addresses = f"--events-addr={EVENTS}", f"--receiverAddr={RECEIVERS}"
        with (
            peers.source_controller(box),
            peers.running(box, "notification-controller", *addresses),
            ControllerProcess(box.kubeconfig, folder / "ours", f"--events-addr=http://{EVENTS}/"),
        ):
            yield box


@pytest.fixture
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{LOOPBACK}:{server.server_port}", received
        server.shutdown()


def web(name, **values):
    module = {"sourceRef": {"kind": "OCIRepository", "name": name}}
    return [{"name": name, "module": module, "values": values}]


def once_accepted(app, resource):
    def accepted():
        try:
            return app.create(resource)
        except KubeError:
            return None

    wait_for(accepted, "the patched CRD")


def test_two_layer_module_is_delivered_and_alerts_reach_a_webhook(flux, webhook):
    app, (address, received) = App(flux, "default", "alerting"), webhook
    provider = {"type": "generic", "address": address}
    alert = {"providerRef": {"name": "hook"}, "eventSources": [{"kind": "Bundle", "name": "*"}]}
    app.create(obj(f"{NOTIFICATION}/v1beta3", "Provider", "hook", spec=provider))
    once_accepted(app, obj(f"{NOTIFICATION}/v1beta3", "Alert", "bundles", spec=alert))
    origin = "main@sha1:" + "a" * 40
    marks = {"org.opencontainers.image.revision": origin}
    digest = flux.push_module(WEB, "web", "1.0.0", annotations=marks)
    flux.oci_repository("default", "web", "web", semver="1.x")
    app.deploy(instances=web("web"))

    def alerted(severity):
        return wait_for(lambda: [e for e in received if e["severity"] == severity], severity)[-1]

    wait_for(lambda: any("Deployment/default/web" in e["message"] for e in received), "the alert")
    event = alerted("info")
    assert event["involvedObject"]["name"] == "alerting"
    assert digest in event["metadata"]["revision"]
    assert event["metadata"]["originRevision"] == origin
    app.apply(instances=web("web", replicas="two"))
    wait_for(lambda: "replicas" in alerted("error")["message"], "the failure's alert")


def test_receiver_asks_for_a_reconcile(flux):
    app = App(flux, "default", "receiving")
    app.deploy(instances=[], allowEmpty=True)
    app.create(secret("token", {"token": "sesame"}))
    target = {"apiVersion": names.API_VERSION, "kind": "Bundle", "name": app.name}
    spec = {"type": "generic", "secretRef": {"name": "token"}, "resources": [target]}
    once_accepted(app, obj(f"{NOTIFICATION}/v1", "Receiver", "push", spec=spec))

    def is_accepted():
        status = app.live("Receiver", "push", f"{NOTIFICATION}/v1")["status"]
        url = f"http://{RECEIVERS}{status.get('webhookPath', '/')}"
        return httpx.post(url, json={}, trust_env=False).is_success

    wait_for(is_accepted, "the Receiver")
    app.wait(lambda bundle: bundle["status"].get("lastHandledReconcileAt"), "the request")


def test_source_with_verify_delivers_only_what_cosign_signed(flux, tmp_path):
    def cosign(*args):
        env = {"HOME": str(tmp_path), "COSIGN_PASSWORD": "", "PATH": os.defpath}
        subprocess.run([program("cosign"), *args], cwd=tmp_path, env=env, check=True)

    def point_at(tag):
        verify = {"provider": "cosign", "secretRef": {"name": "cosign"}}
        flux.oci_repository("default", "signed", "signed", tag=tag, verify=verify)

    app = App(flux, "default", "signed")
    cosign("generate-key-pair")
    app.create(secret("cosign", {"cosign.pub": (tmp_path / "cosign.pub").read_text()}))
    digests = {tag: flux.push_module(WEB, "signed", tag) for tag in ("1.0.0", "2.0.0")}
    offline = "--tlog-upload=false", "--use-signing-config=false", "--new-bundle-format=false"
    cosign("sign", "--key=cosign.key", *offline, f"{flux.registry}/signed@{digests['1.0.0']}")
    point_at("2.0.0")
    app.apply(instances=web("signed"))
    app.fails("ArtifactFailed", "VerificationError")
    assert app.live("Deployment", "signed") is None
    point_at("1.0.0")
    assert app.ready()["status"]["instances"][0]["module"]["digest"] == digests["1.0.0"]

"""A marker in each kind of secret input shows nowhere, whether the Bundle succeeds or fails."""

import base64
import json

import httpx
import pytest
from pyrage.x25519 import Identity

from hack.sandbox import free_port
from hack.sandbox.artifacts import read_tree
from hack.storm.encryption import encrypted
from reconcile.text.masking import Masker
from ssa.explain import pod_trouble
from tests.e2e.app import RAW
from tests.e2e.objects import crd, obj, secret
from tests.packaging.programs import cli

MARKER = "sesame-7f3a9c1e"
SPELLINGS = MARKER, base64.b64encode(MARKER.encode()).decode()

# It puts the value wherever the Bundle's `use` says.
USES = """package main

values: {use: string, token: string, stages: []}

_meta: {name: "out", namespace: timoni.instance.config.metadata.namespace}
_uses: {
	fine: {kind: "Secret", metadata: _meta, stringData: token: values.token}
	plain: {kind: "ConfigMap", metadata: _meta, data: token: values.token}
	echoed: {kind: "Secret", metadata: _meta, stringData: {token: values.token, port: 1}}
	invalid: {kind: "Service", metadata: _meta, spec: {type: values.token, ports: [{port: 1}]}}
}
timoni: apply: main: [{apiVersion: "v1"} & (*_uses[values.use] | {})]
if values.use == "conflict" {timoni: instance: other: values.token & "other"}
"""
OUTCOMES = {
    "fine": "ReconciliationSucceeded",
    "plain": "ReconciliationSucceeded",
    "invalid": "ReconciliationFailed",
    "echoed": None,
    "conflict": "BuildFailed",
}


@pytest.fixture
def leaks(own_app, start_controller, cue, tmp_path):
    """Call it for the places in which the marker shows."""
    arguments, wrapper = tmp_path / "arguments", tmp_path / "cue"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {arguments}\nexec {cue} "$@"\n')
    wrapper.chmod(0o755)
    web, app = f"127.0.0.1:{free_port()}", own_app
    controller = start_controller(f"--web-addr={web}", f"--cue={wrapper}", "--log-level=trace")

    def find(*commands):
        where = "-n", app.namespace, f"--kubeconfig={app.sandbox.kubeconfig}"
        with httpx.Client(trust_env=False, timeout=60, verify=False) as http:
            page = http.get(f"http://{web}/bundles/{app.namespace}/app").raise_for_status().text
            metrics = http.get(f"{controller.metrics_url}/metrics").text
        places = {
            "Bundles": json.dumps(app.kube.list(app.get()["apiVersion"], "Bundle", app.namespace)),
            "events": json.dumps(app.kube.list("v1", "Event", app.namespace)),
            "log": controller.log.read_text(),
            "page": page,
            "metrics": metrics,
            "arguments": arguments.read_text(),
        }
        for words in commands:
            done = cli(*words, *where, check=False)
            places[words[0]] = done.stdout + done.stderr
            assert "Usage" not in done.stderr
        return [name for name, text in places.items() if any(s in text for s in SPELLINGS)]

    return find


def test_no_secret_input_shows_on_success_or_failure(own_app, leaks, cue, tmp_path):
    app, key = own_app, Identity.generate()
    as_yaml = f"token: {MARKER}\n"
    held = {"token": MARKER, "v.yaml": as_yaml, "v.cue": f'values: token: "{MARKER}"'}
    app.create(secret("in", held | {"v.json": json.dumps({"token": MARKER}), "k.agekey": str(key)}))
    files = {"uses.cue": USES, "sops/values.yaml": encrypted(as_yaml, key)}
    app.sandbox.publish(
        "GitRepository", app.namespace, "git", read_tree(RAW, follow_links=False) | files
    )
    query = {"query": f"k8s:v1:Secret:{app.namespace}:in", "for": {"TOKEN": "obj.data.token"}}
    inputs = [
        {"kind": "Secret", "name": "in", "valuesKey": "token", "targetPath": "token"},
        *({"kind": "Secret", "name": "in", "valuesKey": f"v.{x}"} for x in ("yaml", "json", "cue")),
        {"kind": "GitRepository", "name": "git", "path": "sops/values.yaml"},
        {"kind": "Runtime", "name": "TOKEN", "targetPath": "token"},
    ]

    def apply(entry, use, **spec):
        module = {"sourceRef": {"kind": "GitRepository", "name": "git"}}
        instance = {"name": "app", "module": module, "valuesFrom": [entry], "values": {"use": use}}
        spec["decryption"] = {"provider": "sops", "secretRef": {"name": "in"}}
        runtime = {"values": [query] if entry["kind"] == "Runtime" else []}
        app.apply(instances=[instance], runtime=runtime, retryInterval="10m", **spec)

    for entry in inputs:
        for use, reason in OUTCOMES.items():
            apply(entry, use)
            app.reaches("Ready", "True" if use in ("fine", "plain") else "False", reason)
            assert leaks() == [], (entry, use)

    apply(inputs[0], "plain")
    app.ready()
    assert app.live("ConfigMap", "out")["data"] == {"token": MARKER}
    app.edit("ConfigMap", "out", {"data": {"token": f"not {MARKER}"}})
    app.event("DriftCorrected")
    apply(inputs[0], "invalid")
    failed = app.fails("ReconciliationFailed", "***") and app.get()["status"]["history"][0]["id"]
    assert leaks(["tree", "app"], ["history", "app", failed], ["diff", "app", f"--cue={cue}"]) == []
    apply(inputs[0], "fine", approval="Manual")
    app.fails("ApprovalRequired")
    assert leaks(["diff", "app", f"--cue={cue}"]) == []


def test_malformed_secrets_are_not_quoted(own_app, leaks):
    app = own_app
    broken = {
        "v.yaml": f"token: [{MARKER}\n",
        "v.json": f'{{"token": {MARKER}}}',
        "v.cue": f'values: token: "{MARKER}" & 1',
        "bare.cue": f"values: token: {MARKER}",
        "twice.yaml": f"a: {MARKER}\na: {MARKER}\n",
    }
    credentials = dict.fromkeys((".dockerconfigjson", "value", "k.agekey", "ca.crt"), f"{{{MARKER}")
    app.create(secret("in", broken | credentials))
    app.deploy(secret("out", {"a": "b"}))
    ref, by_url = {"name": "in"}, {"url": f"oci://{app.sandbox.registry}/fixtures/raw"}
    specs = [
        *(
            {"instances": [app.instance(valuesFrom=[{"kind": "Secret", "valuesKey": key} | ref])]}
            for key in broken
        ),
        {"instances": [app.instance(module=by_url)], "registry": {"secretRef": ref}},
        {"instances": [app.instance(module=by_url)], "registry": {"certSecretRef": ref}},
        {"clusters": [{"name": "far", "kubeConfig": {"secretRef": ref}}]},
    ]
    for spec in specs:
        app.apply(secret("out", {"a": "b"}), retryInterval="10m", **spec)
        assert "Secret" in app.fails(None), spec
        assert leaks() == [], spec


def test_a_secret_in_a_pods_message_is_masked_before_it_is_folded_and_cut():
    secret = "Zq7  rT9x\n" + "".join(f"{n:x}" for n in range(4096, 4300))
    waiting = {"reason": "InvalidImageName", "message": f'{"x" * 170} "{secret}": invalid format'}
    pod = {"status": {"containerStatuses": [{"name": "a", "state": {"waiting": waiting}}]}}
    assert pod_trouble(pod, Masker([secret]).mask).endswith('"***": invalid format)')


@pytest.mark.parametrize("when", ["during the rollout", "after it"])
def test_password_that_was_rotated_is_still_masked(app, namespace, when):
    group = f"{namespace}.example.com"
    app.sandbox.install_crds([crd(group, "Database")])
    database = obj(f"{group}/v1", "Database", "db")

    def quote_the_old_password():
        failed = {"type": "Stalled", "status": "True", "message": f"no login with {MARKER}"}
        place = f"{group}/v1", "Database", namespace, "db"
        app.kube.patch(*place, {"status": {"conditions": [failed]}}, subresource="status")

    app.deploy(secret("login", {"password": MARKER}), database)
    if when == "during the rollout":
        quote_the_old_password()
    app.apply(secret("login", {"password": "something-else"}), database, timeout="1s")
    if when == "after it":
        app.ready()
        quote_the_old_password()
    app.reaches("Ready", "False", text="no login with")
    assert MARKER not in json.dumps(app.get()["status"])

"""Random secrets, through every kind of input, into every kind of failure that can quote them.

No run of eight of their characters may show. Each input and each failure is tried at least once,
and with SLOW_TESTS every pair of them. LEAK_SEED draws other secrets and pairs.
"""

import html
import itertools
import json
import os
import random
from dataclasses import dataclass

import httpx
import pytest
from pyrage.x25519 import Identity

from api.v1alpha1 import names
from hack.sandbox import KubeError, free_port, wait_for
from hack.sandbox.artifacts import read_tree
from hack.storm.encryption import encrypted
from reconcile.text.documents import dump_yaml
from reconcile.text.masking import leaves
from tests.e2e.app import RAW, App
from tests.e2e.objects import HOLD, config_map, obj, secret
from tests.reconcile.text.test_masking import ALPHABETS, ECHOES, quoted

MODULE = f"""package main

import "strings"

values: {{use: string, token: string, stages: []}}

_use: strings.Replace(values.use, "-", "", -1)
_token: values.token
_meta: timoni.instance.config.metadata
_map: {{kind: "ConfigMap", metadata: _meta, data: token: _token}}
_service: {{kind: "Service", metadata: _meta, spec: {{type: _token, ports: [{{port: 1}}]}}}}
_uses: {{
	key: _map & {{data: "\\(_token)/": "x"}}
	label: _map & {{metadata: labels: a: "-\\(_token)"}}
	invalid: _service
	hook: _service & {{metadata: annotations: "{names.HOOK}": "pre-install"}}
	refused: _map & {{metadata: labels: refuse: "CREATE"}}
	kept: _map & {{metadata: labels: refuse: "DELETE"}}
	warned: _map & {{metadata: labels: warn: "CREATE"}}
	pod: {{
		kind:     "Pod"
		metadata: _meta & {{annotations: "{HOLD}": "true"}}
		spec: containers: [{{name: "a", image: "a", args: [_token]}}]
	}}
}}
_chosen: [for use, object in _uses if use == _use {{object}}, _map]
timoni: apply: main: [{{apiVersion: "v1"}} & _chosen[0], if _use == "hook" {{_other}}]
_other: {{apiVersion: "v1"}} & _map
if _use == "conflict" {{timoni: instance: other: _token & "other"}}
if _use == "lookup" {{timoni: instance: other: close({{}})[_token]}}
"""
# What the Ready condition says once the failure has happened.
FAILURES = {
    "conflict": "conflicting values",
    "lookup": "undefined field",
    "patch": "patches[0]",
    "key": "config key",
    "label": "label",
    "invalid": "Unsupported value",
    "hook": "Unsupported value",
    "refused": "it holds",
    "warned": "it holds",
    "kept": "it holds",
    "expression": "waiting for ConfigMap",
    "pod": "RunContainerError",
}
INPUTS = "path", "yaml", "json", "cue", "sops", "runtime", "override", "file", "encrypted file"
SOURCE = {"kind": "GitRepository", "name": "git"}
_MERGE = "application/merge-patch+json"
_ADMISSION = "admissionregistration.k8s.io/v1"


@dataclass
class Case:
    app: App
    input: str
    failure: str
    token: str

    @property
    def use(self):
        """In an encrypted file it is secret too, so it must be no word of the failure's message."""
        return "-".join(self.failure)

    def keys(self):
        values = {"token": self.token}
        cue = f"values: token: {quoted(self.token)}"
        return values | {"v.yaml": dump_yaml([values]), "v.json": json.dumps(values), "v.cue": cue}

    def files(self, encrypt):
        name, values = self.app.name, {"token": self.token, "use": self.use}
        web = {"module": {"url": "file://.."}, "namespace": self.app.namespace, "values": values}
        bundle = {"bundle": {"apiVersion": "v1alpha1", "name": name, "instances": {name: web}}}
        if self.input == "file":
            values["token"] = "?"
            text = json.dumps(bundle).replace('"?"', "string @timoni(runtime:string:TOKEN)")
            return {f"in/{name}.cue": text}
        content = {"sops": {"token": self.token}, "encrypted file": bundle}.get(self.input)
        return {f"in/{name}.yaml": encrypt(dump_yaml([content]))} if content else {}

    def spec(self):
        name, own = self.app.name, {"kind": "Secret", "name": self.app.name}
        spec = {"decryption": {"provider": "sops", "secretRef": {"name": "age"}}}
        entries = {
            "sops": SOURCE | {"path": f"in/{name}.yaml"},
            "runtime": {"kind": "Runtime", "name": "TOKEN", "targetPath": "token"},
            **{form: own | {"valuesKey": f"v.{form}"} for form in ("yaml", "json", "cue")},
        }
        read = {
            "valuesFrom": [
                entries.get(self.input, own | {"valuesKey": "token", "targetPath": "token"})
            ]
        }
        override = read if self.input == "override" else {}
        if self.input in ("runtime", "file"):
            query = f"k8s:v1:Secret:{self.app.namespace}:{name}"
            spec["runtime"] = {"values": [{"query": query, "for": {"TOKEN": "obj.data.token"}}]}
        if "file" in self.input:
            path = f"in/{name}.{'cue' if self.input == 'file' else 'yaml'}"
            spec |= {"sourceRef": SOURCE, "files": [path]}
        else:
            web = {"name": name, "module": {"sourceRef": SOURCE}, "values": {"use": self.use}}
            spec["instances"] = [web | ({} if override else read)]
        if self.failure == "patch":
            test = json.dumps([{"op": "test", "path": "/data/token", "value": "other"}])
            override = override | {"patches": [{"patch": test, "target": {}}]}
        if self.failure == "expression":
            check = {"apiVersion": "v1", "kind": "ConfigMap", "current": "{'a': true}[data.token]"}
            spec["healthCheckExprs"] = [check]
        return spec | ({"overrides": {"all": {"instances": {name: override}}}} if override else {})

    def provoke(self, rng):
        app = self.app
        if self.failure == "kept":
            app.ready()
            app.delete(wait=False)
        if self.failure == "pod":

            def running():
                return ((app.live("Pod", app.name) or {}).get("status") or {}).get("startTime")

            wait_for(running, "the Pod")
            waiting = {"reason": "RunContainerError", "message": rng.choice(ECHOES)(self.token)}
            container = {"name": "a", "image": "a", "imageID": "", "state": {"waiting": waiting}}
            status = {"containerStatuses": [container | {"ready": False, "restartCount": 0}]}
            path = app.kube.path("v1", "Pod", app.namespace, app.name)
            app.kube.request("PATCH", f"{path}/status", {"status": status}, content_type=_MERGE)

    def has_failed(self, bundle):
        # A warning with a control character is dropped.
        is_silent = self.failure == "warned" and not self.token.isprintable()
        text = "Applied revision" if is_silent else FAILURES[self.failure]
        return text in json.dumps(bundle["status"].get("conditions", []))


@pytest.fixture
def quoting_policies(own_app):
    """Admission policies that refuse, or warn of, a labelled ConfigMap, and quote its data."""
    kube, made = own_app.kube, []
    for label, action in (("warn", "Warn"), ("refuse", "Deny")):
        name = f"{own_app.namespace}-{label}"
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
        subject = "(object == null ? oldObject : object)"
        spec = {
            "matchConstraints": {
                "resourceRules": [rule | {"operations": ["CREATE", "DELETE"]}],
                "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
            },
            "validations": [
                {
                    "expression": f"{subject}.metadata.labels.{label} != request.operation",
                    "message": "it holds several lines",
                    "messageExpression": f"'it holds ' + {subject}.data.token",
                }
            ],
        }
        binding = {"policyName": name, "validationActions": [action]}
        made += [
            kube.apply(obj(_ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec)),
            kube.apply(obj(_ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding)),
        ]

    def is_refused():
        probe = config_map("probe", {"token": "x"}, labels={"refuse": "CREATE"})
        try:
            path = kube.path("v1", "ConfigMap", own_app.namespace)
            kube.request("POST", path, probe, {"dryRun": "All"})
        except KubeError as exc:
            return "it holds x" in str(exc)
        return False

    wait_for(is_refused, "the policies to take effect")
    yield
    for each in made:
        kube.delete(_ADMISSION, each["kind"], "", each["metadata"]["name"])


def draw(rng, app):
    inputs, failures = rng.sample(INPUTS, len(INPUTS)), list(FAILURES)
    pairs = zip(itertools.cycle(inputs), failures)
    if os.environ.get("SLOW_TESTS"):
        pairs = itertools.product(inputs, failures)
    for number, pair in enumerate(pairs):
        length = rng.choice([8, 9, 12, 28, 64, 120, 250, 700])
        token = "".join(rng.choices(rng.choice(ALPHABETS), k=length))
        yield Case(app.sibling(f"case{number}"), *pair, token)


@pytest.mark.timeout(900)
def test_no_run_of_eight_characters_shows(own_app, start_controller, quoting_policies):
    app, key, web = own_app, Identity.generate(), f"127.0.0.1:{free_port()}"
    rng = random.Random(int(os.environ.get("LEAK_SEED", "1")))
    cases = list(draw(rng, app))
    files = read_tree(RAW, follow_links=False) | {"uses.cue": MODULE}
    for case in cases:
        files |= case.files(lambda text: encrypted(text, key))
        app.create(secret(case.app.name, case.keys()))
    app.create(secret("age", {"k.agekey": str(key)}))
    app.sandbox.publish("GitRepository", app.namespace, "git", files)
    controller = start_controller(f"--web-addr={web}", "--log-level=trace", "--min-retry-delay=10m")
    for case in cases:
        case.app.apply(retryInterval="10m", **case.spec())
    for case in cases:
        case.provoke(rng)
    shown = {}
    with httpx.Client(
        base_url=f"http://{web}/bundles/{app.namespace}", trust_env=False, timeout=60
    ) as http:
        for case in cases:
            bundle = case.app.wait(case.has_failed, f"{case.input}, {case.failure}")
            page = html.unescape(http.get(case.app.name).raise_for_status().text)
            shown[case.app.name] = [*leaves(bundle), page]
    everywhere = [*leaves(app.kube.list("v1", "Event", app.namespace)), controller.log.read_text()]
    leaks = {}
    for case in cases:
        text = "\n".join([*shown[case.app.name], *everywhere])
        runs = (case.token[at : at + 8] for at in range(len(case.token) - 7))
        if run := next((run for run in runs if run in text or quoted(run)[1:-1] in text), None):
            at = max(text.find(run), text.find(quoted(run)[1:-1]))
            leaks[case.input, case.failure] = run, text[max(at - 200, 0) : at + 100]
    assert leaks == {}
    assert "internal error" not in everywhere[-1]

"""The administrator's policy, as a running controller enforces it."""

import json

from tests.e2e.app import RAW_REPOSITORY
from tests.e2e.lifecycle import NO_TIMERS, data, is_repaired, version


def write(path, *rules):
    """As the kubelet updates a mounted ConfigMap: all at once."""
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps({"rules": rules}))
    draft.replace(path)


def test_each_rule_stalls_a_bundle_until_the_file_changes(own_app, start_controller, tmp_path):
    app, policy = own_app, tmp_path / "policy.yaml"
    write(policy)
    start_controller(f"--policy={policy}")
    app.deploy(version("1"), commonMetadata={"labels": {"team": "a"}}, **NO_TIMERS)
    breaches = {
        "allowedRegistries": (["registry.example.com/modules"], RAW_REPOSITORY),
        "requireSignature": (True, "verif"),
        "allowedValues": (["replicas"], "stages"),
        "allowPatches": (False, "commonMetadata"),
    }
    for field, (setting, named) in breaches.items():
        write(policy, {"name": "tenants", "namespaces": ["test-*"], field: setting})
        message = app.reaches("Stalled", "True", "PolicyDenied", f"'tenants' ({field})")["message"]
        assert named in message
    is_repaired(app)
    write(policy, {"name": "others", "namespaces": ["team-*"], "allowedRegistries": []})
    app.ready()


def test_broken_file_leaves_the_last_policy_in_force(own_app, start_controller, tmp_path):
    app, policy = own_app, tmp_path / "policy.yaml"
    write(policy, {"name": "closed", "allowedRegistries": []})
    controller = start_controller(f"--policy={policy}")
    app.apply(version("1"))
    app.fails("PolicyDenied")
    write(policy, {"name": "closed", "allowedRegistry": []})
    app.wait(lambda _: "allowedRegistries" in controller.log.read_text().split("\n")[-2], "the log")
    app.apply(version("2"))
    app.fails("PolicyDenied", "'closed'")
    assert data(app) is None

"""The administrator's policy, as a running controller enforces it."""

import json

from api.v1alpha1 import names
from tests.e2e.app import RAW_REPOSITORY
from tests.e2e.lifecycle import NO_TIMERS, data, is_repaired, shows, version
from tests.e2e.objects import deployment
from tests.packaging.programs import cli
from tests.reconcile.inputs import echo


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


def test_denial_ends_a_rollout_that_is_under_way(own_app, start_controller, tmp_path):
    app, policy = own_app, tmp_path / "policy.yaml"
    write(policy)
    start_controller(f"--policy={policy}")
    stages = {"first": [deployment("web", hold=True)], "second": [version("1")]}
    app.apply(stages=stages, timeout="10m", **NO_TIMERS)
    app.reaches("Reconciling", "True", text="waiting for Deployment")
    write(policy, {"name": "closed", "allowedRegistries": []})
    app.fails("PolicyDenied")
    assert data(app) is None


def test_broken_file_leaves_the_last_policy_in_force(own_app, start_controller, tmp_path):
    app, policy = own_app, tmp_path / "policy.yaml"
    write(policy, {"name": "closed", "allowedRegistries": []})
    controller = start_controller(f"--policy={policy}")
    app.apply(version("1"))
    app.fails("PolicyDenied")
    write(policy, {"name": "closed", "allowedRegistry": []})
    app.wait(lambda _: "keeping the last valid policy" in controller.log.read_text(), "the log")
    app.apply(version("2"))
    app.fails("PolicyDenied", "'closed'")
    assert data(app) is None


def test_a_rollback_goes_only_to_what_policy_allows_today(own_app, start_controller, tmp_path):
    app, policy = own_app, tmp_path / "policy.yaml"
    write(policy)
    start_controller(f"--policy={policy}")
    first = app.deploy(version("1"), commonMetadata={"labels": {"team": "a"}})
    app.deploy(version("2"))
    constraints = 'stages: [...{objects: [...{data: v: !="1"}]}]'
    for field, setting in {"allowPatches": False, "constraints": constraints}.items():
        # Once this stalls, the controller has read the file.
        write(policy, {"name": "tenants", field: setting}, {"name": field, "allowedValues": []})
        app.reaches("Stalled", "True", "PolicyDenied", f"'{field}' (allowedValues)")
        write(policy, {"name": "tenants", field: setting})
        app.ready()
        app.annotate(names.ROLLBACK_TO, first["status"]["history"][0]["id"])
        denial = app.reaches("Stalled", "True", "PolicyDenied", f"'tenants' ({field})")
        assert "cannot roll back" in denial["message"] and data(app) == {"v": "2"}
        app.annotate(names.ROLLBACK_TO, None)
    app.annotate(names.ROLLBACK_TO, first["status"]["history"][0]["id"])
    write(policy)
    shows(app, "1")


def test_build_and_diff_say_what_the_cluster_would(tmp_path, cue):
    policy, values = tmp_path / "policy.yaml", tmp_path / "values.yaml"
    write(policy, {"name": "small", "constraints": "replicas: <=10"})
    module = echo.write(tmp_path / "web", echo.FILES)
    flags = f"--policy={policy}", f"--cue={cue}"
    values.write_text("replicas: 11")
    denial = "denied by policy rule 'small' (constraints): replicas does not satisfy"
    assert denial in cli("build", module, f"--values={values}", *flags, check=False).stderr

    def bundle(name, replicas):
        source = {"sourceRef": {"kind": "GitRepository", "name": "web"}}
        spec = {"instances": [{"name": "web", "module": source, "values": {"replicas": replicas}}]}
        manifest = {"apiVersion": names.API_VERSION, "kind": names.KIND, "spec": spec}
        (tmp_path / name).write_text(json.dumps(manifest | {"metadata": {"name": "shop"}}))
        return tmp_path / name

    old, new, flags = (
        bundle("old.yaml", 2),
        bundle("new.yaml", 11),
        (*flags, f"--source=web={module}"),
    )
    assert "replicas: 2" in cli("build", "-f", old, *flags).stdout
    done = cli("diff", "-f", new, "--base", old, *flags, check=False)
    assert done.returncode == 2 and denial in " ".join(done.stderr.split())

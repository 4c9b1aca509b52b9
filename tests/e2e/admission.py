"""A real admission policy that refuses requests for one ConfigMap."""

from contextlib import contextmanager

from hack.sandbox import KubeError, wait_for
from tests.e2e.objects import obj

_API = "admissionregistration.k8s.io/v1"
_KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


@contextmanager
def refusing(app, operation, name):
    """`operation` is DELETE or UPDATE, and the ConfigMap must exist."""
    kube, policy = app.kube, f"{app.namespace}-{name}"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    allowed = f"request.namespace != '{app.namespace}' || request.name != '{name}'"
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"operations": [operation]}]},
        "validations": [{"expression": allowed, "message": "it is protected"}],
    }
    kube.apply(obj(_API, _KINDS[0], policy, spec=spec))
    kube.apply(
        obj(_API, _KINDS[1], policy, spec={"policyName": policy, "validationActions": ["Deny"]})
    )

    def is_refused():
        path = kube.path("v1", "ConfigMap", app.namespace, name)
        method, body = (
            ("DELETE", None) if operation == "DELETE" else ("PUT", app.live("ConfigMap", name))
        )
        try:
            kube.request(method, path, body, {"dryRun": "All"})
        except KubeError as exc:
            return "it is protected" in str(exc)
        return False

    try:
        wait_for(is_refused, "the policy to take effect")
        yield
    finally:
        for kind in reversed(_KINDS):
            kube.delete(_API, kind, "", policy)

"""A small blocking Kubernetes client. It shares no code with the client that the tests examine."""

import json
import re
import ssl
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from hack.tools import program

Object = dict[str, Any]
Objects = list[Object]

# An apply body is parsed as YAML, which rejects or alters these unless they are escaped.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class KubeError(Exception):
    """The API server, or kubectl, refused a request. `status` is 0 for kubectl."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def api_root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


class Kube:
    def __init__(self, server: str, ca_file: Path, token: str, kubeconfig: Path) -> None:
        self._kubeconfig = kubeconfig
        self._resources: dict[tuple[str, str], Object] = {}
        self.http = httpx.Client(
            base_url=server,
            verify=ssl.create_default_context(cafile=ca_file),
            headers={"Authorization": f"Bearer {token}", "User-Agent": "test"},
            timeout=60,
            trust_env=False,
        )

    def close(self) -> None:
        self.http.close()

    def apply(self, obj: Object, manager: str = "test") -> Object:
        """A forced server-side apply."""
        meta = obj["metadata"]
        path = self.path(obj["apiVersion"], obj["kind"], meta.get("namespace", ""), meta["name"])
        params = {"fieldManager": manager, "force": "true"}
        return self.request("PATCH", path, obj, params, "application/apply-patch+yaml")

    def create(self, obj: Object) -> Object:
        path = self.path(obj["apiVersion"], obj["kind"], obj["metadata"].get("namespace", ""))
        return self.request("POST", path, obj)

    def get(self, api_version: str, kind: str, ns: str, name: str) -> Object | None:
        """The object, or None if it or its kind does not exist."""
        try:
            return self.request("GET", self.path(api_version, kind, ns, name))
        except KubeError as exc:
            if exc.status == 404:
                return None
            raise

    def list(self, api_version: str, kind: str, ns: str = "", selector: str = "") -> Objects:
        path = self.path(api_version, kind, ns)
        items = self.request("GET", path, params={"labelSelector": selector})["items"]
        return [{"apiVersion": api_version, "kind": kind, **item} for item in items]

    def patch(
        self,
        api_version: str,
        kind: str,
        ns: str,
        name: str,
        merge_patch: Object,
        manager: str = "test",
        subresource: str = "",
    ) -> Object:
        path = self.path(api_version, kind, ns, name) + (f"/{subresource}" if subresource else "")
        params = {"fieldManager": manager}
        return self.request("PATCH", path, merge_patch, params, "application/merge-patch+json")

    def delete(self, api_version: str, kind: str, ns: str, name: str) -> None:
        """Start a background deletion. An object that is already gone is no error."""
        try:
            path = self.path(api_version, kind, ns, name)
            self.request("DELETE", path, {"propagationPolicy": "Background"})
        except KubeError as exc:
            if exc.status != 404:
                raise

    def kubectl(self, *args: str | Path, stdin: str | None = None) -> str:
        """Run the real kubectl as the administrator and return its standard output."""
        cache = self._kubeconfig.parent / "kubectl-cache"
        flags = [f"--kubeconfig={self._kubeconfig}", f"--cache-dir={cache}"]
        done = subprocess.run(
            [program("kubectl"), *flags, *args], input=stdin or "", capture_output=True, text=True
        )
        if done.returncode:
            raise KubeError(0, f"kubectl {' '.join(map(str, args))}: {done.stderr.strip()}")
        return done.stdout

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        params: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        content = None
        if body is not None:
            text = json.dumps(body, ensure_ascii=False)
            content = _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        response = self.http.request(
            method, path, content=content, params=params, headers={"Content-Type": content_type}
        )
        if response.is_error:
            is_status = "json" in response.headers.get("Content-Type", "")
            message = response.json().get("message") if is_status else response.text.strip()
            raise KubeError(response.status_code, f"{method} {path}: {message}")
        answer: Object = response.json()
        return answer

    def path(self, api_version: str, kind: str, ns: str = "", name: str = "") -> str:
        """The URL path of a collection, or of one object in it."""
        resource = self._resource(api_version, kind)
        scope = f"/namespaces/{ns}" if ns and resource["namespaced"] else ""
        leaf = f"/{quote(name, safe='')}" if name else ""
        return f"{api_root(api_version)}{scope}/{resource['name']}{leaf}"

    def serves(self, api_version: str, kind: str) -> bool:
        """Whether discovery lists this kind now."""
        self._resources.pop((api_version, kind), None)
        try:
            self._resource(api_version, kind)
        except KubeError as exc:
            if exc.status == 404:
                return False
            raise
        return True

    def _resource(self, api_version: str, kind: str) -> Object:
        if (api_version, kind) not in self._resources:
            for resource in self.request("GET", api_root(api_version))["resources"]:
                if "/" not in resource["name"]:
                    self._resources[api_version, resource["kind"]] = resource
        if (api_version, kind) not in self._resources:
            raise KubeError(404, f"the cluster does not serve {kind} in {api_version}")
        return self._resources[api_version, kind]

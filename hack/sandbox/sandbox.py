"""A cluster with what a Bundle needs: CRDs, a registry and a stand-in for source-controller."""

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from hack.sandbox import artifacts
from hack.sandbox.cluster import Cluster
from hack.sandbox.crds import SOURCE_API, flux_crds
from hack.sandbox.kube import Object
from hack.sandbox.process import LOOPBACK, SandboxError, free_port, listening, wait_for
from hack.sandbox.storage import CONTENT, REQUESTED_AT, store
from hack.tools import program

# Enough to satisfy Flux's own CRDs. Nothing contacts these addresses.
_PUBLISHED_SPECS: dict[str, Object] = {
    "GitRepository": {"interval": "10m", "url": "https://git.invalid/sandbox"},
    "Bucket": {"interval": "10m", "bucketName": "sandbox", "endpoint": "bucket.invalid"},
    "ExternalArtifact": {},
}


class Sandbox(Cluster):
    """With `source_controller=False` nothing touches sources, so the real one can be run."""

    def __init__(
        self,
        dir: Path,
        source_controller: bool = True,
        *,
        controller_manager: bool = True,
        kubelet: bool = True,
        apiserver_flags: Sequence[str] = (),
    ) -> None:
        super().__init__(dir, controller_manager, kubelet, apiserver_flags=apiserver_flags)
        self._source_controller = source_controller
        self._registry_port, self._storage_port = free_port(), free_port()
        self.registry = f"{LOOPBACK}:{self._registry_port}"

    def push_module(
        self,
        dir: Path,
        repo: str,
        version: str,
        *,
        annotations: Mapping[str, str] | None = None,
        notify: bool = True,
    ) -> str:
        """Push a module under its version and `latest`, and return the manifest's digest.

        With `notify`, the OCIRepositories on `repo` look again now instead of at their interval.
        """
        tags = (version.replace("+", "_"), "latest")
        marks = {"org.opencontainers.image.version": version, **(annotations or {})}
        digest = artifacts.push_module(self._http, Path(dir), repo, tags, marks)
        if notify and self._source_controller:
            url = f"http://{LOOPBACK}:{self._storage_port}/pushed/{repo}"
            self._http.post(url).raise_for_status()
        return digest

    def oci_repository(
        self,
        namespace: str,
        name: str,
        repo: str,
        tag: str | None = None,
        semver: str | None = None,
        *,
        digest: str | None = None,
        wait: bool = True,
        **spec: Any,
    ) -> Object:
        """Create or update an OCIRepository, and wait for the stand-in's verdict, good or bad."""
        ref = {k: v for k, v in {"tag": tag, "semver": semver, "digest": digest}.items() if v}
        spec = {
            "url": f"oci://{self.registry}/{repo}",
            "interval": "10m",
            "insecure": True,
            **({"ref": ref} if ref else {}),
            **spec,
        }
        token = uuid.uuid4().hex
        source = self._apply_source("OCIRepository", namespace, name, spec, {REQUESTED_AT: token})
        ours = spec["url"].startswith(f"oci://{self.registry}/")
        if not (wait and ours and self._source_controller):
            return source
        return self._settled(source, lambda status: status.get("lastHandledReconcileAt") == token)

    def publish(
        self,
        kind: str,
        namespace: str,
        name: str,
        files: Path | Mapping[str, str | bytes],
        revision: str | None = None,
        *,
        metadata: Mapping[str, str] | None = None,
    ) -> Object:
        """Create or update a source that serves these files. Links are dropped, as Flux does."""
        if kind not in _PUBLISHED_SPECS:
            raise SandboxError(f"cannot publish a {kind}; use {', '.join(_PUBLISHED_SPECS)}")
        if not self._source_controller:
            raise SandboxError("publish() needs a sandbox with source_controller=True")
        if isinstance(files, Path):
            files = artifacts.read_tree(files, follow_links=False)
        data = artifacts.tarball(files)
        artifact = store(self._storage, kind, namespace, name, data)
        artifact["revision"] = revision or _default_revision(kind, data)
        if metadata:
            artifact["metadata"] = dict(metadata)
        marks = {CONTENT: json.dumps(artifact)}
        source = self._apply_source(kind, namespace, name, _PUBLISHED_SPECS[kind], marks)
        return self._settled(source, lambda s: artifact.items() <= s.get("artifact", {}).items())

    def _apply_source(
        self, kind: str, namespace: str, name: str, spec: Object, annotations: dict[str, str]
    ) -> Object:
        metadata = {"namespace": namespace, "name": name, "annotations": annotations}
        source = {"apiVersion": SOURCE_API, "kind": kind, "metadata": metadata, "spec": spec}
        return self.kube.apply(source, manager="sandbox")

    def _settled(self, source: Object, done: Callable[[Object], bool]) -> Object:
        if source.get("spec", {}).get("suspend"):
            return source
        kind, meta = source["kind"], source["metadata"]

        def check() -> Object | None:
            live = self.kube.get(SOURCE_API, kind, meta["namespace"], meta["name"])
            return live if live and done(live.get("status", {})) else None

        return wait_for(check, f"the status of {kind} {meta['namespace']}/{meta['name']}")

    def _start(self) -> None:
        self.dir.mkdir(parents=True, exist_ok=True)
        self._storage = self._scratch("artifacts")
        self._http = self._cleanup.enter_context(
            httpx.Client(base_url=f"http://{self.registry}", timeout=60, trust_env=False)
        )
        registry = self._spawn(
            "registry", program("crane"), "registry", "serve", f"--address={self.registry}"
        )
        super()._start()
        registry.wait_until(lambda: listening(self._registry_port), "the registry to listen")

    def _crds(self) -> list[Object]:
        from api.crd import bundle_crd

        return [*flux_crds(), bundle_crd()]

    def _simulator_args(self) -> list[str]:
        args = super()._simulator_args()
        if self._source_controller:
            args += [
                f"--registry={self.registry}",
                f"--storage={self._storage}",
                f"--storage-port={self._storage_port}",
            ]
        return args


def _default_revision(kind: str, data: bytes) -> str:
    if kind == "GitRepository":
        return f"main@sha1:{hashlib.sha1(data, usedforsecurity=False).hexdigest()}"
    digest = artifacts.digest_of(data)
    return digest if kind == "Bucket" else f"latest@{digest}"

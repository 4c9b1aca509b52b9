"""Downloads the tarballs that Flux's controllers serve."""

import os
import posixpath
from pathlib import Path

import httpx

from api.flux import SOURCE_KINDS
from reconcile.source.digest import Digest
from reconcile.source.errors import FetchError
from reconcile.source.http import Http, Route, host_of, parse_url, save
from reconcile.source.limits import Limits

_STORAGE_FOLDERS = {kind.lower() for kind in (*SOURCE_KINDS, "HelmChart", "HelmRepository")}


class Artifacts:
    def __init__(self, http: Http, limits: Limits) -> None:
        self._http = http
        self._limits = limits

    async def download(self, address: str, namespace: str, digest: Digest, path: Path) -> None:
        url = parse_url(address, "status.artifact.url")
        _require_own(url, namespace)
        url = _with_local_host(url)
        async with self._http.request(
            "GET",
            url,
            Route(),
            seconds=self._limits.download_seconds,
            check_redirect=lambda target: _require_own(target, namespace),
        ) as response:
            await self._save(response, host_of(url), digest, path)

    async def _save(self, response: httpx.Response, host: str, digest: Digest, path: Path) -> None:
        if response.status_code == 404:
            raise FetchError(
                f"{host} does not have the artifact (HTTP 404); its controller may have restarted "
                "and will store it again when it reconciles the source"
            )
        if response.status_code != 200:
            raise FetchError(f"{host} answered HTTP {response.status_code} for the artifact")
        await save(response, path, digest, self._limits.download_bytes)


def _require_own(url: httpx.URL, namespace: str) -> None:
    """Flux serves /kind/namespace/name/… to anyone, and a tenant may write a source's status."""
    parts = posixpath.normpath("/" + url.path.lstrip("/")).split("/")[1:]
    if len(parts) > 3 and parts[0] in _STORAGE_FOLDERS and parts[1] != namespace:
        raise FetchError(
            f"the artifact's URL leads to the storage of the namespace {parts[1][:63]!r}; "
            "a source may only serve an artifact of its own namespace"
        )


def _with_local_host(url: httpx.URL) -> httpx.URL:
    """Flux's way to run a controller outside the cluster, beside a port-forward."""
    server = "WATCHER" if url.host.startswith("source-watcher") else "CONTROLLER"
    variable = f"SOURCE_{server}_LOCALHOST"
    if host := os.environ.get(variable):
        return parse_url(f"{url.scheme}://{host}{url.raw_path.decode()}", variable)
    return url

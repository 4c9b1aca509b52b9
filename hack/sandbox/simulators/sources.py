"""A stand-in for Flux's source-controller.

It resolves OCIRepositories on the sandbox's registry and, like the real one, serves one layer
only. It publishes what `Sandbox.publish` stored for the other kinds. Every other source is left
alone, so a test can write its status, and no other host is ever contacted.
"""

import json
import re
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from hack.sandbox.artifacts import MANIFEST_TYPE, digest_of
from hack.sandbox.crds import SOURCE_API, SOURCE_PLURALS
from hack.sandbox.kube import Object
from hack.sandbox.process import LOOPBACK
from hack.sandbox.simulators import semver
from hack.sandbox.simulators.loop import Api, Loop, now
from hack.sandbox.storage import CONTENT, REQUESTED_AT, store

_RETRY_SECONDS = 2.0
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class _FetchError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class SourceController:
    def __init__(self, api: Api, registry: str, storage: Path, port: int) -> None:
        self._api, self._storage, self._port = api, storage, port
        self._prefix = f"oci://{registry}/"
        self._registry = aiohttp.ClientSession(f"http://{registry}")
        self._loops = {
            kind: Loop(api, SOURCE_API, plural, partial(self._reconcile, kind), _inputs)
            for kind, plural in SOURCE_PLURALS.items()
        }

    async def start(self) -> list[Loop]:
        app = web.Application()
        app.router.add_post("/pushed/{repo:.+}", self._pushed)
        app.router.add_static("/", self._storage)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, self._port).start()
        return list(self._loops.values())

    async def _pushed(self, request: web.Request) -> web.Response:
        loop, url = self._loops["OCIRepository"], self._prefix + request.match_info["repo"]
        for key, source in loop.items.items():
            if source.get("spec", {}).get("url") == url:
                loop.enqueue(key)
        return web.Response()

    async def _reconcile(self, kind: str, source: Object, path: str) -> float | None:
        spec, content = source.get("spec", {}), _annotations(source).get(CONTENT)
        from_registry = kind == "OCIRepository" and spec.get("url", "").startswith(self._prefix)
        if spec.get("suspend") or not (from_registry or content):
            return None
        try:
            artifact = await self._pull(source) if from_registry else json.loads(content or "")
        except _FetchError as error:
            await self._write(kind, source, path, {}, _failed(error))
            return min(_RETRY_SECONDS, _interval(spec))
        artifact["url"] = f"http://{LOOPBACK}:{self._port}/{artifact['path']}"
        old = source.get("status", {}).get("artifact", {})
        unchanged = artifact.items() <= old.items()
        artifact["lastUpdateTime"] = old["lastUpdateTime"] if unchanged else now()
        status: Object = {"artifact": artifact}
        if kind != "ExternalArtifact":
            status["observedGeneration"] = source["metadata"]["generation"]
        await self._write(kind, source, path, status, _stored(kind, artifact["revision"]))
        return _interval(spec) if from_registry else None

    async def _write(
        self, kind: str, source: Object, path: str, changes: Object, conditions: list[Object]
    ) -> None:
        old = source.get("status", {})
        previous = {condition["type"]: condition for condition in old.get("conditions", [])}
        for condition in conditions:
            condition["observedGeneration"] = source["metadata"]["generation"]
            before = previous.get(condition["type"], {})
            same = before.get("status") == condition["status"]
            condition["lastTransitionTime"] = before["lastTransitionTime"] if same else now()
        if not changes and "ArtifactInStorage" in previous:
            conditions.append(previous["ArtifactInStorage"])
        status = old | changes | {"conditions": conditions}
        if (token := _annotations(source).get(REQUESTED_AT)) and kind != "ExternalArtifact":
            status["lastHandledReconcileAt"] = token
        if status != old:
            await self._api.request("PUT", f"{path}/status", source | {"status": status})

    async def _pull(self, source: Object) -> Object:
        meta, spec = source["metadata"], source["spec"]
        repo, ref = spec["url"].removeprefix(self._prefix), spec.get("ref", {})
        tag = "" if ref.get("digest") else await self._tag(repo, ref)
        body = await self._get(
            f"{repo}/manifests/{tag or ref['digest']}", "failed to determine artifact digest"
        )
        revision = f"{tag}@{digest_of(body)}" if tag else digest_of(body)
        if spec.get("verify"):
            raise _FetchError(
                "VerificationError",
                f"failed to verify the signature of {revision}: the sandbox cannot verify",
            )
        manifest = json.loads(body)
        layer = _select_layer(manifest, spec.get("layerSelector", {}).get("mediaType"))
        data = await self._get(f"{repo}/blobs/{layer['digest']}", "failed to pull artifact")
        artifact = store(self._storage, "OCIRepository", meta["namespace"], meta["name"], data)
        if manifest.get("annotations"):
            artifact["metadata"] = manifest["annotations"]
        return artifact | {"revision": revision}

    async def _tag(self, repo: str, ref: Object) -> str:
        if not (constraint := ref.get("semver")):
            return str(ref.get("tag") or "latest")
        failure = "failed to determine the artifact tag"
        tags = json.loads(await self._get(f"{repo}/tags/list", failure))["tags"] or []
        try:
            wanted = re.compile(ref.get("semverFilter", ""))
            tag = semver.highest(filter(wanted.search, tags), constraint)
        except (ValueError, re.error) as exc:
            raise _FetchError("ReadOperationFailed", f"{failure}: {exc}") from exc
        if tag is None:
            message = f"{failure}: no match found for semver: {constraint}"
            raise _FetchError("ReadOperationFailed", message)
        return tag

    async def _get(self, path: str, failure: str) -> bytes:
        reason = "ReadOperationFailed" if path.endswith("/list") else "OCIArtifactPullFailed"
        try:
            async with self._registry.get(f"/v2/{path}", headers={"Accept": MANIFEST_TYPE}) as got:
                if got.ok:
                    return await got.read()
                raise _FetchError(reason, f"{failure}: {(await got.text()).strip()}")
        except aiohttp.ClientError as exc:
            raise _FetchError(reason, f"{failure}: {exc}") from exc


def _annotations(source: Object) -> dict[str, str]:
    return source["metadata"].get("annotations") or {}


def _inputs(source: Object) -> object:
    """What wakes the stand-in. Status is no part of it, so a test's edits to it stay."""
    meta, marks = source["metadata"], _annotations(source)
    return meta["uid"], meta["generation"], marks.get(REQUESTED_AT), marks.get(CONTENT)


def _interval(spec: Object) -> float:
    parts = re.findall(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)", spec.get("interval", ""))
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts) or 60


def _select_layer(manifest: Object, media_type: str | None) -> Object:
    layers: list[Object] = manifest.get("layers") or []
    for layer in layers:
        if not media_type or layer["mediaType"] == media_type:
            return layer
    wanted = f" with media type '{media_type}'" if media_type else ""
    raise _FetchError("OCIArtifactLayerOperationFailed", f"found no layer{wanted} in the artifact")


def _condition(type_: str, status: bool, reason: str, message: str) -> Object:
    return {"type": type_, "status": str(status), "reason": reason, "message": message}


def _stored(kind: str, revision: str) -> list[Object]:
    word = {"OCIRepository": "for digest", "Bucket": "revision"}.get(kind, "for revision")
    message = f"stored artifact {word} '{revision}'"
    types = ("Ready",) if kind == "ExternalArtifact" else ("Ready", "ArtifactInStorage")
    return [_condition(type_, True, "Succeeded", message) for type_ in types]


def _failed(error: _FetchError) -> list[Object]:
    if error.reason == "VerificationError":
        cause = _condition("SourceVerified", False, error.reason, str(error))
    else:
        cause = _condition("FetchFailed", True, error.reason, str(error))
    return [
        _condition("Reconciling", True, "ProgressingWithRetry", "building artifact"),
        _condition("Ready", False, error.reason, str(error)),
        cause,
    ]

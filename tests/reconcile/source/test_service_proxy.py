"""Fetching from outside the cluster, where a Service's name does not resolve."""

import json

import pytest

from ssa.client import Client
from tests.reconcile.source.servers import Server, answering, module

FILES = {"timoni.cue": "a"}
PROXY = "/api/v1/namespaces/flux-system/services/source-controller:80/proxy"


def in_cluster(scene, source, namespace="flux-system"):
    artifact = source["status"]["artifact"]
    host = f"source-controller.{namespace}.svc.cluster.local."
    artifact["url"] = artifact["url"].replace(scene.storage.host, host)
    return source


@pytest.fixture
async def api_server(scene, pki):
    """A stand-in, as a real API server refuses to proxy to loopback."""
    server = await scene.start(Server(), pki.server())
    cluster = {"server": server.url, "certificate-authority": str(pki.folder / "ca.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "c", "user": {"token": "mine"}}],
    }
    (scene.folder / "kubeconfig").write_text(json.dumps(config))
    async with Client.from_kubeconfig(scene.folder / "kubeconfig") as client:
        await scene.configure(artifact_proxy=client)
        yield server


async def test_an_artifact_comes_through_the_api_server_and_is_checked(scene, api_server):
    source = in_cluster(scene, scene.source(FILES))
    api_server.faults[PROXY] = answering(body=b"other")
    await scene.failure(scene.fetch(source), "do not match")
    api_server.faults.clear()
    api_server.files = {PROXY + path: data for path, data in scene.storage.files.items()}
    assert await scene.fetch(source) == FILES
    assert api_server.seen[-1].headers["Authorization"] == "Bearer mine"


async def test_another_address_is_reached_directly(scene, api_server, monkeypatch):
    assert await scene.fetch(scene.source(FILES)) == FILES
    monkeypatch.setenv("SOURCE_CONTROLLER_LOCALHOST", scene.storage.host)
    assert await scene.fetch(in_cluster(scene, scene.source(FILES))) == FILES
    assert not api_server.seen
    assert not any("Authorization" in seen.headers for seen in scene.storage.seen)


async def test_a_url_cannot_leave_the_services_proxy(scene, api_server):
    source = in_cluster(scene, scene.source(FILES, url=f"{scene.storage.url}/%2e%2e/%2e%2e/other"))
    await scene.failure(scene.fetch(source), "is invalid")
    assert not api_server.seen


async def test_an_oci_repository_falls_back_on_its_registry(scene, api_server):
    registry = scene.registry
    registry.auth = "bearer"
    digest = registry.push("1.0.0")
    source = in_cluster(scene, scene.module_source(digest))
    await scene.failure(scene.fetch(source), "through the API server", "registry failed too")

    spec = {"secretRef": scene.pull_secret(registry.host)}
    assert await scene.fetch(in_cluster(scene, scene.module_source(digest, **spec))) == module(
        "1.0.0"
    )
    other = registry.push("files", [FILES], config="application/vnd.oci.empty.v1+json")
    assert await scene.fetch(in_cluster(scene, scene.module_source(other, **spec))) == FILES


async def test_a_real_api_server_finds_the_service_and_its_port(scene, client, kube, namespace):
    metadata = {"name": "source-controller", "namespace": namespace}
    spec = {"ports": [{"name": "http", "port": 80}]}
    kube.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    kube.apply({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata})
    await scene.configure(artifact_proxy=client)
    source = in_cluster(scene, scene.source(FILES), namespace)
    await scene.failure(scene.fetch(source), "no endpoints available", "--source", "port-forward")

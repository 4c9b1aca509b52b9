"""Artifacts of Flux sources."""

import hashlib

import pytest
from blake3 import blake3

from api.flux import SOURCE_KINDS
from hack.sandbox.artifacts import tarball
from ssa.objects import Ref
from tests.reconcile.source import servers
from tests.reconcile.source.servers import VENDOR, answering, module

FILES = {"timoni.cue": "a", "templates/ü b.cue": "b"}
DIGEST = "sha256:" + "d" * 64
FLUX_CONFIG = "application/vnd.cncf.flux.config.v1+json"


async def test_every_kind_is_fetched_from_a_real_cluster(scene, sandbox, client, namespace):
    (scene.folder / "module/cue.mod").mkdir(parents=True)
    for name, text in module("1").items():
        (scene.folder / "module" / name).write_text(text)
    digest = sandbox.push_module(scene.folder / "module", namespace, "1.0.0")
    for kind in SOURCE_KINDS:
        if kind == "OCIRepository":
            source = sandbox.oci_repository(namespace, "app", namespace, "1.0.0")
        else:
            source = sandbox.publish(kind, namespace, "app", module("1"))
        pin = await scene.fetcher.pin_source(client, Ref.of(source))
        assert pin.revision == source["status"]["artifact"]["revision"]
        assert await scene.read(pin) == module("1")
    pin = await scene.pin_url("1.x", url=f"oci://{sandbox.registry}/{namespace}")
    assert (pin.revision, await scene.read(pin)) == (f"1.0.0@{digest}", module("1"))


@pytest.mark.parametrize("algorithm", ["", "sha256", "sha384", "sha512", "blake3"])
async def test_each_digest_algorithm_is_checked(scene, algorithm):
    def digest(data):
        hasher = blake3(data) if algorithm == "blake3" else hashlib.new(algorithm or "sha256", data)
        return f"{algorithm}:{hasher.hexdigest()}".lstrip(":")

    assert await scene.fetch(scene.source(FILES, digest=digest(tarball(FILES)))) == FILES
    await scene.failure(scene.fetch(scene.source(FILES, digest=digest(b""))), "do not match")


@pytest.mark.parametrize(
    ("artifact", "cause"),
    [
        ({"digest": ""}, "has no digest"),
        ({"digest": "md5:" + "0" * 32}, "is not a digest"),
        ({"digest": "sha256:../../x"}, "is not a digest"),
        ({"url": ""}, "not an http or https URL"),
        ({"url": "file:///artifact.tar.gz"}, "not an http or https URL"),
        ({"url": "http://127.0.0.1:99999/a"}, "not an http or https URL"),
    ],
)
async def test_a_malformed_status_is_named(scene, artifact, cause):
    await scene.failure(scene.fetch(scene.source(FILES, **artifact)), "GitRepository/a/app", cause)


async def test_a_source_without_an_artifact_says_why(scene):
    source = scene.source(FILES)
    message = f"cannot clone https://user:{servers.PASSWORD}@git.invalid/x"
    ready = {"type": "Ready", "status": "False", "reason": "GitFailed", "message": message}
    source["status"] = {"conditions": [ready]}
    await scene.failure(scene.pin(source), "no artifact", "GitFailed", "https://git.invalid/x")
    scene.objects.clear()
    await scene.failure(scene.pin(source), "GitRepository/a/app: not found")


async def test_pinning_makes_no_request_and_keys_follow_content(scene):
    first = await scene.pin(scene.source(FILES))
    assert (await scene.pin(scene.source(FILES, revision="main@sha1:e"))).key == first.key
    assert (await scene.pin(scene.source(FILES | {"new": ""}))).key != first.key
    assert (await scene.pin(scene.source(FILES, namespace="b"))).key != first.key
    assert not scene.storage.seen


async def test_a_module_is_pulled_by_the_digest_of_the_source_and_not_by_its_tag(scene):
    source = scene.module_source(scene.registry.push("1.0.0"))
    scene.registry.push("1.0.0", [VENDOR, {"timoni.cue": "moved"}])
    pin = await scene.pin(source)
    async with pin.open() as tree:
        assert tree.annotations == {"org.opencontainers.image.version": "1.0.0"}
    assert await scene.read(pin) == module("1.0.0")
    requests = scene.storage.count(), scene.registry.count()
    assert await scene.fetch(source) == module("1.0.0")
    assert (scene.storage.count(), scene.registry.count()) == requests


@pytest.mark.parametrize(
    ("part", "fault", "cause"),
    [
        ("/manifests/", answering(404), "was not found"),
        ("/manifests/", answering(body=b'{"layers": []}'), "do not match"),
        ("/blobs/", answering(body=tarball({"timoni.cue": "other"})), "do not match"),
        ("/blobs/", answering(404), "was not found"),
    ],
)
async def test_the_first_layer_alone_never_passes_for_the_module(scene, part, fault, cause):
    source = scene.module_source(scene.registry.push("1.0.0"))
    scene.registry.faults[part] = fault
    await scene.failure(scene.fetch(source), "OCIRepository/a/app", "only the first layer", cause)
    scene.registry.faults.clear()
    assert await scene.fetch(source) == module("1.0.0")


async def test_an_artifact_of_one_layer_needs_no_registry(scene):
    source = scene.source(
        module("1"), "OCIRepository", spec={"url": scene.registry.repository}, revision=DIGEST
    )
    assert await scene.fetch(source) == module("1")
    assert not scene.registry.seen


async def test_an_artifact_that_really_holds_only_cue_mod_is_used_as_served(scene):
    digest = scene.registry.push("1.0.0", [VENDOR, FILES], config=FLUX_CONFIG)
    assert await scene.fetch(scene.module_source(digest)) == VENDOR


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (answering(404), "does not have the artifact"),
        (answering(503), "HTTP 503"),
        (answering(body=b"<html>Sign in</html>"), "do not match"),
        (answering(302, Location="/loop"), "redirected over 10 times"),
        (answering(302, Location="ftp://127.0.0.1/"), "not an http or https URL"),
        (answering(302), "not an http or https URL"),
        (answering(body=b"x" * 5000), "over the limit of 4096 bytes"),
        (servers.streaming(b"x" * 1000), "over the limit of 4096 bytes"),
        (servers.cut_short, "cut the download short"),
        (servers.hang_up, "closed the connection"),
    ],
)
async def test_a_faulty_server_is_reported_and_leaves_nothing_behind(scene, fault, cause):
    await scene.configure(limits={"download_bytes": 4096})
    source = scene.source(FILES)
    scene.storage.faults["/"] = fault
    await scene.failure(scene.fetch(source), "GitRepository/a/app", cause)
    assert not scene.cached_files()
    scene.storage.faults.clear()
    assert await scene.fetch(source) == FILES


@pytest.mark.parametrize(
    ("limit", "fault", "cause"),
    [
        ("silence_seconds", servers.silent, "went silent"),
        ("download_seconds", servers.streaming(b"x", 0.01), "did not finish answering"),
    ],
)
async def test_a_slow_server_times_out(scene, limit, fault, cause):
    await scene.configure(limits={limit: 0.1})
    scene.storage.faults["/"] = fault
    await scene.failure(scene.fetch(scene.source(FILES)), scene.storage.host, cause)


async def test_a_server_that_was_down_is_used_once_it_is_back(scene):
    source = scene.source(FILES)
    await scene.storage.stop_listening()
    await scene.failure(scene.fetch(source), "connection refused")
    await scene.storage.listen()
    assert await scene.fetch(source) == FILES


@pytest.mark.parametrize(
    "detour", ["", "/gitrepository/b/app/../../..", "/gitrepository/b/app/%2e%2e/%2E%2E/.%2e", "/"]
)
async def test_a_source_cannot_serve_the_artifact_of_another_namespace(scene, detour):
    artifact = scene.source(FILES)["status"]["artifact"]
    url = artifact["url"].replace(scene.storage.url, scene.storage.url + detour)
    await scene.failure(scene.fetch(scene.source(FILES, namespace="b", url=url)), "namespace 'a'")
    scene.storage.faults["/b/"] = answering(302, Location=url)
    await scene.failure(scene.fetch(scene.source(FILES, namespace="b")), "namespace 'a'")
    assert not scene.storage.count("/a/")


async def test_the_localhost_variable_replaces_the_host(scene, monkeypatch):
    source = scene.source(FILES)
    artifact = source["status"]["artifact"]
    artifact["url"] = artifact["url"].replace(scene.storage.host, scene.registry.host)
    monkeypatch.setenv("SOURCE_CONTROLLER_LOCALHOST", scene.storage.host)
    assert await scene.fetch(source) == FILES

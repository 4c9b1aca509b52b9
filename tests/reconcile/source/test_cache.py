"""The cache on disk: its bound, its repair, and whom it serves."""

import asyncio
import errno
import pathlib
import shutil

import pytest

from hack.sandbox.artifacts import tarball
from reconcile.errors import TerminalError
from reconcile.source.local import pin_directory
from tests.reconcile.source.servers import Proxy, Registry, answering, module

FILES = {"timoni.cue": "a", "templates/b.cue": "b"}


def large(name):
    return {name: "x" * 100_000}


async def test_content_is_downloaded_once(scene):
    source = scene.source(FILES)
    assert [await scene.fetch(source) for _ in range(3)] == [FILES] * 3
    assert (scene.storage.count(), scene.hits) == (1, [False, True, True])


async def test_the_least_recently_used_content_goes_first(scene):
    await scene.configure(max_bytes=250_000)
    pins = {name: await scene.pin(scene.source(large(name))) for name in "abc"}
    for name in "abac":
        await scene.read(pins[name])
    assert {path.name for path in scene.cached_files()} == {"a", "c"}
    assert await scene.read(pins["b"]) == large("b")


async def test_content_in_use_is_kept_even_above_the_bound(scene):
    await scene.configure(max_bytes=1)
    async with (await scene.pin(scene.source(large("a")))).open() as tree:
        assert await scene.fetch(scene.source(large("b"))) == large("b")
        assert scene.cached_files() == [tree.path / "a"]
    assert not scene.cached_files()


DAMAGE = {
    "wiped": lambda scene, tree: shutil.rmtree(scene.cache),
    "file removed": lambda scene, tree: (tree / "templates/b.cue").unlink(),
    "file emptied": lambda scene, tree: (tree / "timoni.cue").write_text(""),
    "file added": lambda scene, tree: (tree / "extra.cue").touch(),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_damaged_content_is_fetched_again(scene, damage):
    pin = await scene.pin(scene.source(FILES))
    async with pin.open() as tree:
        pass
    DAMAGE[damage](scene, tree.path)
    assert await scene.read(pin) == FILES
    assert len(scene.cached_files()) == len(FILES)


@pytest.mark.parametrize("blames_the_module", [False, True])
async def test_no_result_stands_if_files_vanished_while_in_use(scene, blames_the_module):
    pin = await scene.pin(scene.source(FILES))

    async def render():
        async with pin.open() as tree:
            DAMAGE["file removed"](scene, tree.path)
            if blames_the_module:
                raise TerminalError("BuildFailed", "no such package")

    await scene.failure(render(), "changed while in use")
    assert await scene.read(pin) == FILES


async def test_a_wipe_during_a_download_fails_it_and_heals(scene):
    async def wiping(request):
        shutil.rmtree(scene.cache)
        return await scene.storage.answer(request)

    source = scene.source(FILES)
    scene.storage.faults["/"] = wiping
    await scene.failure(scene.fetch(source), "cannot write to the cache directory")
    scene.storage.faults.clear()
    assert await scene.fetch(source) == FILES


async def test_a_full_disk_is_cleared_of_unused_content_and_else_reported(scene, monkeypatch):
    real_open, room = pathlib.Path.open, 3

    def open_if_room(path, mode="r", *args, **kwargs):
        if "w" in mode and len(scene.cached_files()) >= room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(pathlib.Path, "open", open_if_room)
    assert await scene.fetch(scene.source(FILES)) == FILES
    assert await scene.fetch(scene.source(large("a"))) == large("a")
    source = scene.source(dict.fromkeys("abcd", ""))
    await scene.failure(scene.fetch(source), str(scene.cache), "No space left on device")
    assert not scene.cached_files()
    room = 100
    assert len(await scene.fetch(source)) == 4


async def test_a_cache_directory_that_cannot_be_made_is_reported(scene):
    scene.cache.touch()
    source = scene.source(FILES)
    await scene.failure(scene.fetch(source), "it must be writable")
    scene.cache.unlink()
    assert await scene.fetch(source) == FILES


async def test_a_start_removes_what_a_dead_process_left_and_nothing_else(scene):
    await scene.fetch(scene.source(FILES))
    for folder in ("timoni-controller-sources-dead", "sources-of-the-user"):
        (scene.cache / folder).mkdir()
        (scene.cache / folder / folder).touch()
    await scene.configure()
    assert {path.name for path in scene.cached_files()} == {
        "timoni.cue",
        "b.cue",
        "sources-of-the-user",
    }


async def test_a_cancelled_caller_does_not_fail_the_others(scene):
    asked, release = asyncio.Event(), asyncio.Event()

    async def held(request):
        asked.set()
        await release.wait()
        return await scene.storage.answer(request)

    source = scene.source(FILES)
    scene.storage.faults["/"] = held
    first = asyncio.create_task(scene.fetch(source))
    await asked.wait()
    second = asyncio.create_task(scene.fetch(source))
    first.cancel()
    release.set()
    assert await second == FILES
    assert scene.storage.count() == 1


async def test_a_private_module_in_the_cache_is_not_given_to_another_tenant(scene):
    registry = scene.registry
    registry.auth, digest = "bearer", registry.push("1.0.0")
    spec = {"secretRef": scene.pull_secret(registry.host)}
    wanted = [("1.0.0", None), ("1.x", None), (None, digest)]
    for version, pinned in wanted:
        await scene.pull(version, pinned, **spec)
    await scene.fetch(scene.module_source(digest, **spec))

    scene.pull_secret(registry.host, "b", username="user", password="guess")
    for theirs in ({}, spec):
        for version, pinned in wanted:
            await scene.failure(scene.pin_url(version, pinned, "b", age=600, **theirs), "HTTP 401")
        await scene.failure(scene.fetch(scene.module_source(digest, "b", **theirs)), "HTTP 401")

    scene.pull_secret(registry.host, "b")
    assert await scene.pull("1.0.0", namespace="b", **spec) == module("1.0.0")
    assert registry.count("/blobs/") == 2


async def test_a_copied_manifest_does_not_open_cached_layers(scene):
    digest = scene.registry.push("1.0.0")
    original = await scene.pin_url("1.0.0")
    await scene.read(original)
    copy = await scene.start(Registry())
    assert copy.push("1.0.0") == digest
    copy.faults["/blobs/"] = answering(404)

    pin = await scene.pin_url("1.0.0", namespace="b", url=copy.repository)
    assert pin.key != original.key
    await scene.failure(scene.read(pin), "was not found")
    proxy = scene.secret("proxy", {"address": (await scene.start(Proxy(copy.port))).url}, "b")
    await scene.failure(scene.fetch(scene.module_source(digest, "b", proxySecretRef=proxy)), "404")


async def test_a_copied_digest_does_not_open_a_cached_artifact(scene):
    source = scene.source(FILES)
    await scene.fetch(source)
    claim = scene.source({}, namespace="b", digest=source["status"]["artifact"]["digest"])
    await scene.failure(scene.fetch(claim), "do not match")
    assert await scene.fetch(scene.source(tarball(FILES), namespace="b")) == FILES
    assert len(scene.cached_files()) == len(FILES)


async def test_a_local_folder_is_pinned_anew_after_an_edit(scene, tmp_path):
    (tmp_path / "timoni.cue").write_text("a")
    before = pin_directory(tmp_path)
    assert pin_directory(tmp_path).key == before.key
    (tmp_path / "timoni.cue").write_text("bb")
    assert pin_directory(tmp_path).key != before.key
    assert await scene.read(before) == {"timoni.cue": "bb"}
    with pytest.raises(TerminalError, match="is not a directory"):
        pin_directory(tmp_path / "timoni.cue")

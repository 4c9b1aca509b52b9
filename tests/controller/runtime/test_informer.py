import asyncio
import uuid
from contextlib import asynccontextmanager

import pytest

from controller.runtime.informer import Informer
from hack.proxy import Answer, Expire, Silence
from hack.sandbox.crds import open_crd
from ssa.client import Client
from tests.controller.runtime.clock import until


@pytest.fixture
def put(kube, namespace):
    def put(name, value, **labels):
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        kube.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": value}}
        )

    return put


@pytest.fixture
def follow(proxy, namespace):
    """Runs an informer through the proxy; it gains the lists `changes` and `syncs`."""

    @asynccontextmanager
    async def follow(what=("v1", "ConfigMap"), kubeconfig=None, **options):
        changes, syncs = [], []
        defaults = {
            "project": lambda obj: obj["data"]["v"],
            "on_change": lambda key, old, new: changes.append((key[1], old, new)),
            "on_synced": syncs.append,
            "namespace": namespace,
            "min_backoff": 0.02,
            "max_backoff": 0.1,
        }
        async with Client.from_kubeconfig(kubeconfig or proxy.kubeconfig) as client:
            informer = Informer(client, *what, **(defaults | options))
            informer.changes, informer.syncs = changes, syncs
            task = asyncio.create_task(informer.run())
            try:
                async with asyncio.timeout(60):
                    await informer.settled()
                yield informer
                assert not task.done()
            finally:
                task.cancel()
                await asyncio.wait([task])

    return follow


def lists(proxy):
    return [r for r in proxy.requests if r.path.endswith("/configmaps") and not r.is_watch]


def watches(proxy):
    return [r for r in proxy.requests if r.is_watch]


async def sees(informer, *change):
    await until(lambda: change in informer.changes)


async def test_reports_each_change_of_the_projection_and_no_other(follow, put, kube, namespace):
    put("a", "1")
    async with follow() as informer:
        assert informer.synced and informer.items == {(namespace, "a"): "1"}
        put("a", "1", irrelevant="yes")
        put("a", "2")
        kube.delete("v1", "ConfigMap", namespace, "a")
        await sees(informer, "a", "2", None)
        assert informer.changes == [("a", None, "1"), ("a", "1", "2"), ("a", "2", None)]
        assert informer.items == {}


async def test_lists_in_pages(follow, put, proxy, monkeypatch):
    monkeypatch.setattr("ssa.client.PAGE_SIZE", 2)
    for name in "abcde":
        put(name, "1")
    async with follow() as informer:
        assert (len(informer.items), len(lists(proxy))) == (5, 3)


async def test_object_that_leaves_a_metadata_selection_counts_as_deleted(follow, put):
    put("a", "1", ours="yes")
    put("b", "1")
    options = {"label_selector": "ours", "metadata_only": True, "project": lambda o: "data" in o}
    async with follow(**options) as informer:
        put("a", "1")
        await sees(informer, "a", False, None)
        assert informer.changes == [("a", None, False), ("a", False, None)]


async def test_expired_watch_relists_and_notices_a_deletion(follow, put, proxy, kube, namespace):
    put("gone", "1")
    put("kept", "1")
    async with follow() as informer:
        await until(lambda: proxy.open_watches)
        proxy.silence_watches()
        kube.delete("v1", "ConfigMap", namespace, "gone")
        faults = iter([Expire()])
        proxy.add_rule(lambda r: next(faults, None) if r.is_watch else None)
        proxy.cut_watches()
        await sees(informer, "gone", "1", None)
        await until(lambda: proxy.open_watches)
        put("kept", "2")
        await sees(informer, "kept", "1", "2")
        proxy.expire_watches()
        await until(lambda: informer.syncs == [True, False, True, False, True])
        assert informer.changes[2:] == [("gone", "1", None), ("kept", "1", "2")]


async def test_routine_reconnects_stay_synced_and_list_nothing(follow, put, proxy, patient_watches):
    async with follow(watch_timeout=0.6) as informer:
        await until(lambda: len(watches(proxy)) >= 2 and proxy.open_watches)
        put("a", "1")
        await sees(informer, "a", None, "1")
        assert (informer.syncs, len(lists(proxy))) == ([True], 1)


async def test_cut_watch_resumes_and_lists_nothing(follow, put, proxy):
    async with follow() as informer:
        put("a", "1")
        await sees(informer, "a", None, "1")
        proxy.cut_watches()
        put("a", "2")
        await sees(informer, "a", "1", "2")
        assert (informer.syncs, len(lists(proxy))) == ([True], 1)


async def test_silent_connection_is_given_up_at_the_deadline(follow, put, proxy):
    async with follow(watch_timeout=0.6) as informer:
        await until(lambda: proxy.open_watches)
        with proxy.rule(lambda r: Silence() if r.is_watch else None):
            proxy.silence_watches()
            put("a", "1")
            await sees(informer, "a", None, "1")
        assert informer.syncs[:2] == [True, False]


async def test_periodic_relist_stays_synced(follow, proxy, patient_watches):
    async with follow(watch_timeout=0.6, relist_period=0.1) as informer:
        await until(lambda: len(lists(proxy)) >= 2)
        assert informer.syncs == [True]


@pytest.mark.parametrize("answer", [Answer(401), Answer(503, text="no healthy upstream")])
async def test_outage_shows_as_failing_and_heals(follow, put, proxy, answer):
    async with follow() as informer:
        await until(lambda: proxy.open_watches)
        with proxy.rule(lambda r: answer):
            proxy.cut_watches()
            await until(lambda: informer.failing_for() > 0.2)
            assert not informer.synced and not informer.kind_missing
            put("a", "1")
        await sees(informer, "a", None, "1")
        put("a", "2")
        await until(lambda: informer.synced and informer.failing_for() == 0)


async def test_right_to_list_without_the_right_to_watch_never_looks_healthy(
    follow, proxy, monkeypatch
):
    monkeypatch.setattr("controller.runtime.informer._OPEN_AFTER", 60)
    proxy.add_rule(lambda r: Answer(403) if r.is_watch else None)
    async with follow() as informer:
        await until(lambda: len(lists(proxy)) >= 4)
        assert informer.syncs == [True, False]
        assert informer.failing_for() > 0


async def test_replaced_token_file_is_picked_up(follow, put, proxy, sandbox, namespace, tmp_path):
    old, file = sandbox.token_for(namespace, "default"), tmp_path / "token"
    sandbox.kube.kubectl(
        *("-n", namespace, "create", "rolebinding", "all", "--clusterrole=cluster-admin"),
        f"--serviceaccount={namespace}:default",
    )
    file.write_text(old)
    async with follow(kubeconfig=proxy.kubeconfig_for(tokenFile=str(file))) as informer:
        await until(lambda: proxy.open_watches)
        file.write_text(sandbox.token)
        proxy.add_rule(lambda r: Answer(401) if r.token == old else None)
        proxy.cut_watches()
        put("a", "1")
        await sees(informer, "a", None, "1")


async def test_failing_callbacks_do_not_end_the_watch(follow, put, proxy, namespace):
    put("unreadable", "x")
    options = {"project": lambda obj: int(obj["data"]["v"]), "on_change": lambda *_: 1 / 0}
    async with follow(**options, on_synced=lambda _: 1 / 0) as informer:
        put("a", "1")
        put("b", "2")
        await until(lambda: informer.items == {(namespace, "a"): 1, (namespace, "b"): 2})
        assert (len(lists(proxy)), len(watches(proxy))) == (1, 1)


async def test_kind_may_be_installed_and_removed_later(follow, sandbox, kube, namespace):
    what = (f"g{uuid.uuid4().hex[:8]}.example.com/v1", "Widget")
    crd = open_crd(*what, "widgets")
    options = {"project": lambda obj: obj["kind"], "min_backoff": 600, "max_backoff": 600}
    async with follow(what, **options) as informer:
        assert (informer.kind_missing, informer.synced, informer.failing_for()) == (True, False, 0)
        sandbox.install_crds([crd])
        metadata = {"namespace": namespace, "name": "w"}
        kube.create({"apiVersion": what[0], "kind": what[1], "metadata": metadata})
        await until(lambda: informer.nudge() or informer.synced)
        assert informer.changes == [("w", None, "Widget")] and not informer.kind_missing
        kube.delete(crd["apiVersion"], crd["kind"], "", crd["metadata"]["name"])
        await until(lambda: informer.nudge() or informer.kind_missing)
        assert informer.changes[1:] == [("w", "Widget", None)]

"""The client against a real API server, directly and through a proxy that misbehaves."""

import asyncio
import contextlib
import itertools
import threading

import pytest

from hack.proxy import Answer, Expire, Intercept, Silence
from hack.sandbox import wait_for
from hack.sandbox.process import free_port
from ssa import client as client_module
from ssa.client import Client
from ssa.connection import transport
from ssa.errors import ApiError, UnknownKindError
from ssa.objects import Ref
from tests.ssa.samples import (
    MANAGER,
    config_map,
    edited,
    manifest,
    ref_args,
    version_before_a_change,
    widget_crd,
)

DEFAULT = Ref.to("v1", "Namespace", "", "default")


def first(count, fault):
    """A rule that spoils the first requests for objects, and leaves discovery alone."""
    seen = itertools.count()
    return lambda r: fault if "/namespaces/" in r.path and next(seen) < count else None


def statuses(proxy):
    return [request.status for request in proxy.requests if "/namespaces/" in request.path]


async def test_version_is_the_servers(client, kube):
    assert f"v{await client.version()}" in kube.request("GET", "/version")["gitVersion"]


async def test_list_joins_its_pages(proxied, proxy, kube, namespace, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    for index in range(7):
        item = config_map(namespace, f"c{index}", big="x" * 100_000)
        kube.create(edited(item, "metadata", "labels", to={"late": str(index > 3)}))
    found = await proxied.list("v1", "ConfigMap", namespace, label_selector="late")
    assert [str(Ref.of(item)) for item in found] == [
        f"ConfigMap/{namespace}/c{i}" for i in range(7)
    ]
    assert len(statuses(proxy)) == 4

    late = await proxied.list(
        "v1", "ConfigMap", namespace, label_selector="late in (True)", metadata_only=True
    )
    assert [sorted(item) for item in late] == [["apiVersion", "kind", "metadata"]] * 3

    with (
        proxy.rule(lambda request: Answer(410) if "continue" in request.query else None),
        pytest.raises(ApiError) as expired,
    ):
        await proxied.list("v1", "ConfigMap", namespace)
    assert expired.value.transient


async def test_delete_keeps_its_preconditions_and_tells_gone_from_going(client, kube, namespace):
    plain = kube.create(config_map(namespace))
    held = kube.create(
        edited(config_map(namespace, "held"), "metadata", "finalizers", to=["a.b/c"])
    )
    for precondition in ({"uid": held["metadata"]["uid"]}, {"resource_version": "1"}):
        with pytest.raises(ApiError) as refused:
            await client.delete(Ref.of(plain), **precondition)
        assert refused.value.status == 409
    assert await client.delete(Ref.of(plain), uid=plain["metadata"]["uid"])
    assert await client.delete(Ref.of(plain))
    assert not await client.delete(Ref.of(held))


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "../secrets", "a%2Fb"])
async def test_impossible_name_never_reaches_the_server(proxied, proxy, namespace, name):
    for ref in (Ref.to("v1", "ConfigMap", namespace, name), Ref.to("v1", "ConfigMap", name, "a")):
        assert await proxied.get(ref) is None
        assert await proxied.delete(ref)
    with pytest.raises(ApiError, match=r"needs a name|is invalid"):
        await proxied.apply(config_map(namespace, name), MANAGER)
    assert statuses(proxy) == []


async def test_unusual_name_names_its_own_object(client, namespace):
    role = manifest("rbac.authorization.k8s.io/v1", "Role", namespace, "a:b c?d#é__f")
    await client.apply(role, MANAGER)
    assert Ref.of(await client.get(Ref.parse(Ref.of(role).id, "v1"))) == Ref.of(role)


async def test_impersonation_has_only_that_users_rights(client, kube, namespace):
    rbac = "rbac.authorization.k8s.io"
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch"]}]
    kube.create(manifest(f"{rbac}/v1", "Role", namespace, rules=rules))
    subjects = [{"kind": "ServiceAccount", "name": "tenant"}]
    role = {"apiGroup": rbac, "kind": "Role", "name": "app"}
    kube.create(manifest(f"{rbac}/v1", "RoleBinding", namespace, subjects=subjects, roleRef=role))
    user = f"system:serviceaccount:{namespace}:tenant"
    asked = {
        "user": user,
        "resourceAttributes": {"namespace": namespace, "verb": "patch", "resource": "configmaps"},
    }
    review = manifest("authorization.k8s.io/v1", "SubjectAccessReview", "", "", spec=asked)
    wait_for(lambda: kube.create(review)["status"]["allowed"], "the binding to take effect")

    async with client.impersonating(user) as tenant:
        settings = await tenant.apply(config_map(namespace), MANAGER)
        for attempt in (
            tenant.apply(config_map("default"), MANAGER),
            tenant.get(Ref.of(settings)),
            tenant.delete(Ref.of(settings)),
            tenant.list("v1", "Secret", namespace),
            anext(tenant.watch("v1", "Secret", namespace, resource_version="", timeout=5)),
        ):
            with pytest.raises(ApiError, match=f'User "{user}" cannot'):
                await attempt
    assert await client.get(Ref.of(settings))


async def test_throttled_write_is_sent_again_after_the_stated_delay(
    proxied, proxy, namespace, monkeypatch
):
    delays, sleep = [], asyncio.sleep

    class Clock:
        def __getattr__(self, name):
            return getattr(asyncio, name)

        async def sleep(self, seconds):
            delays.append(seconds)
            await sleep(0)

    monkeypatch.setattr(transport, "asyncio", Clock())
    proxy.add_rule(first(2, Answer(429, "Too many requests", retry_after=4)))
    await proxied.apply(config_map(namespace), MANAGER)
    assert statuses(proxy) == [429, 429, 201]
    assert len(delays) == 2 and all(4 <= delay <= 5 for delay in delays)


@pytest.mark.parametrize(("retry_after", "attempts"), [(0, 4), (3600, 1)])
async def test_lasting_throttling_is_reported(proxied, proxy, retry_after, attempts):
    proxy.add_rule(first(99, Answer(429, "Too many requests", retry_after)))
    with pytest.raises(ApiError, match="429: Too many requests") as refused:
        await proxied.get(DEFAULT)
    assert refused.value.transient and len(statuses(proxy)) == attempts


@pytest.mark.parametrize("fault", [Answer(500), Answer(502, "<html>"), Intercept(lose_answer=True)])
async def test_failed_read_is_repeated_but_a_write_is_not(proxied, proxy, namespace, fault):
    with proxy.rule(first(2, fault)):
        assert await proxied.get(DEFAULT)
    with proxy.rule(first(1, fault)), pytest.raises(ApiError) as failed:
        await proxied.apply(config_map(namespace), MANAGER)
    assert failed.value.transient
    assert len([request for request in proxy.requests if request.is_write]) == 1


async def test_answer_that_is_not_kubernetes_is_an_error(proxied, proxy):
    proxy.add_rule(first(1, Answer(200, "<html>Please sign in</html>")))
    with pytest.raises(ApiError, match="not a JSON object"):
        await proxied.get(DEFAULT)


async def test_silent_connection_times_out_and_the_next_request_works(proxied, proxy, monkeypatch):
    await proxied.get(DEFAULT)
    with monkeypatch.context() as patched, proxy.rule(lambda _: Silence()):
        patched.setattr(transport, "REQUEST_TIMEOUT", 0.1)
        with pytest.raises(ApiError, match="did not answer in time") as silence:
            await proxied.get(DEFAULT)
    assert silence.value.transient and await proxied.get(DEFAULT)


async def test_server_that_is_down_is_named(sandbox):
    server = f"https://127.0.0.1:{free_port()}"
    text = sandbox.kubeconfig_text("t0ken").replace(sandbox.server, server)
    async with Client.from_untrusted(text.encode()) as client:
        with pytest.raises(ApiError, match=f"cannot reach {server}: connection refused") as down:
            await client.get(DEFAULT)
    assert down.value.transient


async def test_cancelled_write_lands_before_its_caller_ends(proxied, proxy, kube, namespace):
    arrived, release = threading.Event(), threading.Event()
    proxy.on_write(1, before=lambda: (arrived.set(), release.wait(30)))
    write = asyncio.create_task(proxied.apply(config_map(namespace), MANAGER))
    await asyncio.to_thread(arrived.wait, 30)
    write.cancel()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await write
    assert kube.get(*ref_args(config_map(namespace)))


async def test_process_that_may_not_write_still_reads(client, kube, namespace):
    view = client.impersonating("admin")
    client.may_write = lambda: False
    assert await client.apply(config_map(namespace), MANAGER, dry_run=True)
    for attempt in (view.apply(config_map(namespace), MANAGER), client.delete(DEFAULT)):
        with pytest.raises(ApiError, match="not the leader"):
            await attempt
    assert kube.get(*ref_args(config_map(namespace))) is None


async def test_watch_delivers_large_events(client, kube, namespace):
    start = kube.create(config_map(namespace, "start"))["metadata"]["resourceVersion"]
    big = kube.create(config_map(namespace, big="é" * 450_000))
    kube.delete(*ref_args(big))
    events = client.watch(
        "v1",
        "ConfigMap",
        namespace,
        resource_version=start,
        field_selector="metadata.name=app",
        timeout=60,
    )
    async with contextlib.aclosing(events):
        changes = ((type_, obj["data"]) async for type_, obj in events if type_ != "BOOKMARK")
        assert await anext(changes) == ("ADDED", big["data"])
        assert await anext(changes) == ("DELETED", big["data"])


async def test_watch_ends_at_its_timeout(client, kube, namespace, patient_watches):
    start = version_before_a_change(kube, namespace)
    events = client.watch("v1", "Secret", namespace, resource_version=start, timeout=1)
    assert {type_ async for type_, _ in events} <= {"BOOKMARK"}


@pytest.mark.parametrize(("ending", "status"), [("cut", 0), ("expire", 410), ("silence", 0)])
async def test_broken_watch_raises(proxied, proxy, kube, namespace, ending, status, monkeypatch):
    start = version_before_a_change(kube, namespace)
    if ending == "silence":
        monkeypatch.setattr("ssa.client._watch_deadline", lambda _: 5)
    events = proxied.watch("v1", "ConfigMap", namespace, resource_version=start, timeout=60)
    async with contextlib.aclosing(events):
        await anext(events)
        getattr(proxy, f"{ending}_watches")()
        with pytest.raises(ApiError) as broken:
            async for _ in events:
                pass
    assert (broken.value.status, broken.value.transient) == (status, True)


async def test_expired_version_is_an_error_and_not_an_object(proxied, proxy, namespace):
    proxy.add_rule(first(1, Expire()))
    with pytest.raises(ApiError) as expired:
        await anext(proxied.watch("v1", "ConfigMap", namespace, resource_version="1", timeout=5))
    assert expired.value.status == 410


async def test_open_watches_do_not_hold_up_requests(client, kube, namespace):
    start = version_before_a_change(kube, namespace)
    watches = [
        client.watch("v1", "ConfigMap", namespace, resource_version=start, timeout=60)
        for _ in range(110)
    ]
    await asyncio.gather(*map(anext, watches))
    assert await client.get(DEFAULT)
    await asyncio.gather(*(watch.aclose() for watch in watches))


async def test_removed_kind_counts_as_absent(client, sandbox, kube, namespace):
    crd, api_version = widget_crd()
    sandbox.install_crds([crd])
    widget = await client.apply(manifest(api_version, "Widget", namespace), MANAGER)
    assert await client.get(Ref.to(api_version + "beta9", "Widget", namespace, "app"))
    kube.delete(*ref_args(crd))
    wait_for(lambda: not kube.serves(api_version, "Widget"), "the kind to go")
    assert await client.get(Ref.of(widget)) is None
    assert await client.delete(Ref.of(widget))
    with pytest.raises(UnknownKindError, match="is its CRD installed"):
        await client.apply(widget, MANAGER)


async def test_dead_group_is_an_outage_and_spares_the_others(proxied, proxy, namespace):
    app = Ref.to("apps/v1", "Deployment", namespace, "app")
    dead = Answer(503, "service unavailable")
    with proxy.rule(lambda request: dead if request.path.startswith("/apis/apps") else None):
        for attempt in (proxied.get(app), proxied.delete(app)):
            with pytest.raises(ApiError, match="discovery of /apis/apps/v1 failed") as outage:
                await attempt
            assert outage.value.transient
        assert await proxied.apply(config_map(namespace), MANAGER)
    assert await proxied.get(app) is None


@pytest.mark.parametrize("known", [False, True])
async def test_gateway_that_answers_404_to_everything_confirms_nothing(proxied, proxy, known):
    refs = [DEFAULT, Ref.to("rbac.authorization.k8s.io/v1", "ClusterRole", "", "view")]
    if known:
        assert all([await proxied.get(ref) for ref in refs])
    proxy.add_rule(lambda _: Answer(404, "404 page not found"))
    for ref in refs:
        with pytest.raises(ApiError) as outage:
            await proxied.delete(ref)
        assert outage.value.transient


async def test_concurrent_requests_share_their_discovery(proxied, proxy):
    await asyncio.gather(*(proxied.get(DEFAULT) for _ in range(20)))
    assert [request.path for request in proxy.requests].count("/api/v1") == 1

"""Faults between the controller and what it talks to are reported truthfully, and heal alone."""

import itertools
import shutil
import socket

import httpx
import pytest

from hack.proxy import Answer, Expire, Intercept, Silence
from hack.sandbox import ControllerProcess, KubeError, Sandbox, wait_for
from hack.sandbox.crds import SOURCE_API
from tests.e2e.app import RAW, RAW_REPOSITORY, App
from tests.e2e.lifecycle import NO_TIMERS, data, is_repaired, renders, shows, version
from tests.e2e.objects import config_map, crd, deployment, obj, secret


@pytest.fixture
def app(own_app):
    return own_app


@pytest.fixture
def start(start_controller, proxy):
    return lambda *flags: start_controller(*flags, kubeconfig=proxy.kubeconfig)


def probe(controller, path):
    return httpx.get(controller.health_url + path, trust_env=False, timeout=60).status_code


def watching(proxy, plural):
    wait_for(lambda: any(w.path.endswith(plural) for w in proxy.open_watches), f"{plural} watch")


def passes(controller):
    return controller.metric("controller_runtime_reconcile_total")


def more_passes(controller, count):
    before = passes(controller)
    wait_for(lambda: passes(controller) >= before + count, f"{count} more passes")


def test_idle_passes_and_a_restart_render_nothing_and_write_nothing(app, start, proxy):
    controller = start()
    app.deploy(version("1"), deployment("web"), secret("login", {"a": "b"}), interval="1s")
    more_passes(controller, 2)
    rendered = renders(controller)
    proxy.requests.clear()
    more_passes(controller, 3)
    assert renders(controller) == rendered
    assert [r.path for r in proxy.requests if not r.is_watch] == []
    controller.kill()
    shutil.rmtree(controller.dir / "cache")
    controller.start()
    more_passes(controller, 2)
    assert renders(controller) == 0
    assert [r.path for r in proxy.requests if r.is_write] == []
    assert any(r.path.endswith("/deployments/web") for r in proxy.requests)


def test_api_server_restart_loses_no_change(tmp_path):
    with Sandbox(tmp_path / "sandbox", controller_manager=False, kubelet=False) as sandbox:
        sandbox.push_module(RAW, RAW_REPOSITORY, "1.0.0")
        app = App(sandbox, "default")
        with ControllerProcess(sandbox.kubeconfig, tmp_path / "controller") as controller:
            app.deploy(version("1"), version("1", "stale"), **NO_TIMERS)
            sandbox.stop_apiserver()
            wait_for(lambda: probe(controller, "/readyz") == 503, "readiness to fail")
            sandbox.start_apiserver()
            is_repaired(app)
            app.deploy(version("2"), **NO_TIMERS)
            assert data(app, "stale") is None


def test_silent_watches_are_replaced_and_nothing_is_missed(app, start, proxy):
    start("--watch-timeout=1s")
    app.deploy(version("1"), **NO_TIMERS)
    watching(proxy, "configmaps")
    proxy.silence_watches()
    is_repaired(app)
    proxy.silence_watches()
    app.deploy(version("2"), **NO_TIMERS)


def test_deletion_during_an_expired_watch_is_noticed(app, start, proxy):
    start()
    leaving = app.sibling("leaving")
    app.deploy(version("1"), **NO_TIMERS)
    leaving.deploy(version("1", "other"), **NO_TIMERS)
    watching(proxy, "configmaps")
    proxy.silence_watches()
    app.remove("ConfigMap", "settings")
    leaving.delete(wait=False)
    resumed = set()

    def expire_once(request):
        if request.is_watch and request.path not in resumed:
            resumed.add(request.path)
            return Expire()
        return None

    proxy.add_rule(expire_once)
    proxy.cut_watches()
    shows(app, "1")
    leaving.gone()
    assert data(app, "other") is None


def test_broken_watch_brings_back_the_full_check(app, start, proxy):
    start()
    app.deploy(version("1"), interval="10m", retryInterval="1s")
    watching(proxy, "configmaps")
    proxy.add_rule(lambda r: Answer(500) if r.path == "/api/v1/configmaps" else None)
    proxy.cut_watches(lambda r: r.path == "/api/v1/configmaps")
    is_repaired(app)
    is_repaired(app)


def test_refused_credentials_fail_liveness_until_they_work_again(app, start, proxy):
    controller = start("--liveness-timeout=1s")
    app.deploy(version("1"), **NO_TIMERS)
    with proxy.rule(lambda _: Answer(401)):
        proxy.cut_watches()
        app.apply(version("2"), **NO_TIMERS)
        wait_for(lambda: probe(controller, "/healthz") == 503, "liveness to fail")
    app.ready()
    assert probe(controller, "/healthz") == 200


def test_rotated_token_is_used_without_a_restart(app, start_controller, sandbox, proxy, tmp_path):
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": app.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    binding = "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", app.namespace
    sandbox.kube.apply(obj(*binding, subjects=[subject], roleRef=role))
    token = tmp_path / "token"
    token.write_text(sandbox.token)
    start_controller(kubeconfig=proxy.kubeconfig_for(tokenFile=str(token)))
    app.deploy(version("1"), **NO_TIMERS)
    token.write_text(sandbox.token_for(app.namespace, "default"))
    proxy.add_rule(lambda r: Answer(401) if r.token == sandbox.token else None)
    proxy.cut_watches()
    app.deploy(version("2"), **NO_TIMERS)
    is_repaired(app)


@pytest.mark.parametrize(
    "fault",
    [
        Answer(429, retry_after=0),
        Answer(500),
        Answer(502, "Bad Gateway"),
        Intercept(lose_answer=True),
    ],
    ids=["429", "500", "502", "answer lost"],
)
def test_every_request_failing_once_changes_no_result(app, start, proxy, fault):
    start("--min-retry-delay=10ms", "--max-retry-delay=50ms")
    failed = set()

    def fail_once(request):
        signature = request.method, request.path, request.dry_run
        if request.is_watch or signature in failed or "/namespaces/" not in request.path:
            return None
        failed.add(signature)
        return fault

    proxy.add_rule(fail_once)
    app.deploy(version("1"), version("1", "stale"))
    uid = app.uid("ConfigMap", "settings")
    failed.clear()
    app.deploy(version("2"))
    assert (app.inventory(), data(app, "stale")) == ({"ConfigMap/settings"}, None)
    assert (app.uid("ConfigMap", "settings"), data(app)) == (uid, {"v": "2"})
    failed.clear()
    app.delete()
    assert (data(app), app.state_secrets(), app.live("Secret", "timoni.app")) == (None, [], None)


def test_lasting_server_error_is_reported_and_prunes_nothing(app, start, proxy):
    start()
    app.deploy(version("1", "old"))
    with proxy.rule(lambda r: Answer(500) if r.path.endswith("/new") and r.is_write else None):
        app.apply(version("1", "new"))
        assert "says the fault proxy" in app.fails("ReconciliationFailed", "ConfigMap")
        assert app.inventory() == {"ConfigMap/old", "ConfigMap/new"}
    app.ready()
    assert data(app, "old") is None


def test_dead_aggregated_api_spares_others_and_its_objects_stay_tracked(app, start, proxy):
    group = f"{app.namespace}.example.com"
    app.sandbox.install_crds([crd(group, "Widget")])
    controller = start()
    app.deploy(version("1"), obj(f"{group}/v1", "Widget", "w"))
    with proxy.rule(lambda r: Answer(503, "service unavailable") if group in r.path else None):
        controller.kill()
        app.apply(version("2"))
        controller.start()
        app.sibling("unrelated").deploy(version("1", "unrelated"))
        app.reaches("Ready", "False", text="service unavailable")
        assert "Widget/w" in app.inventory()
    app.ready()
    assert app.live("Widget", "w", f"{group}/v1") is None


def test_webhook_that_times_out_is_named_and_recreates_nothing(app, start_controller):
    start_controller()
    app.deploy(version("1"), force=True)
    uid, kind = app.uid("ConfigMap", "settings"), "ValidatingWebhookConfiguration"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}

    def is_refused():
        path = app.kube.path("v1", "ConfigMap", app.namespace)
        try:
            app.kube.request("POST", path, config_map("probe"), {"dryRun": "All"})
        except KubeError:
            return True
        return False

    with socket.create_server(("127.0.0.1", 0)) as mute:
        webhook = {
            "name": "mute.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{mute.getsockname()[1]}"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": app.namespace}},
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 1,
        }
        app.kube.apply(
            obj("admissionregistration.k8s.io/v1", kind, app.namespace, webhooks=[webhook])
        )
        wait_for(is_refused, "the webhook to take effect")
        app.apply(version("2"), force=True)
        app.fails("ReconciliationFailed", "mute.example.com")
        app.kube.delete("admissionregistration.k8s.io/v1", kind, "", app.namespace)
    app.ready()
    assert (app.uid("ConfigMap", "settings"), data(app)) == (uid, {"v": "2"})


def test_request_that_is_never_answered_holds_up_no_other_bundle(app, start, proxy):
    start()
    asked = itertools.count()
    proxy.add_rule(lambda r: Silence() if r.path.endswith("/stuck") and not next(asked) else None)
    app.apply(version("1", "stuck"))
    wait_for(lambda: any(r.path.endswith("/stuck") for r in proxy.requests), "the silent request")
    app.sibling("other").deploy(version("1"))
    app.deploy(version("2", "stuck"))


def test_suspension_just_before_the_last_status_write_loses_neither(app, start, proxy):
    start()
    suspend = Intercept(before=lambda: app.patch({"spec": {"suspend": True}}))
    last = b'"reason":"ReconciliationSucceeded"'
    proxy.add_rule(lambda r: suspend if r.path.endswith("/status") and last in r.body else None)
    app.apply(version("1"))
    bundle = app.wait(lambda b: b["status"].get("observedGeneration") == 2, "both to persist")
    assert bundle["spec"]["suspend"]
    assert bundle["status"]["history"][0]["result"] == "Succeeded"
    assert 409 in {r.status for r in proxy.requests if r.path.endswith("/status")}


def test_artifact_with_other_bytes_or_no_server_prunes_nothing(app, start_controller):
    start_controller()
    source = app.sandbox.publish("GitRepository", app.namespace, "git", RAW)
    module = {"sourceRef": {"kind": "GitRepository", "name": "git"}}
    app.deploy(version("1", "old"))
    app.kube.patch(SOURCE_API, "GitRepository", app.namespace, "git", {"spec": {"suspend": True}})
    good = source["status"]["artifact"]

    def announce(**artifact):
        status = {"status": {"artifact": good | artifact}}
        app.kube.patch(
            SOURCE_API, "GitRepository", app.namespace, "git", status, subresource="status"
        )

    announce(digest="sha256:" + "0" * 64)
    app.apply(instances=[app.instance(version("1"), module=module)])
    app.fails("ArtifactFailed", "digest")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        announce(url=str(httpx.URL(good["url"]).copy_with(netloc=host.encode())))
        app.fails("ArtifactFailed", host)
    assert data(app, "old")
    announce()
    app.ready()


@pytest.mark.parametrize("damage", ["wiped", "emptied"])
def test_damaged_cache_directory_deletes_nothing(app, start_controller, damage):
    cache = start_controller().dir / "cache"
    app.deploy(version("1"), version("1", "kept"))
    uid = app.uid("ConfigMap", "kept")
    if damage == "wiped":
        shutil.rmtree(cache)
    for path in cache.rglob("*.cue"):
        path.chmod(0o600)
        path.write_text("")
    app.deploy(version("2"), version("1", "kept"), allowEmpty=True)
    assert (data(app), app.uid("ConfigMap", "kept")) == ({"v": "2"}, uid)


def test_old_state_goes_though_its_deletion_and_then_the_sweep_fail(app, start, proxy):
    start()
    spec = NO_TIMERS | {"retryInterval": "1s"}
    for number in range(5):
        app.deploy(version(str(number)), **spec)
    refused = []

    def refuse(request):
        if request.method == "DELETE" and "/secrets/tb." in request.path and len(refused) < 2:
            refused.append(request)
            return Answer(403)
        return None

    with proxy.rule(refuse):
        app.apply(version("5"), **spec)
        wait_for(lambda: len(refused) == 2, "both refusals")
    wait_for(lambda: len(app.state_secrets()) == 5, "the oldest revision to go", 30)

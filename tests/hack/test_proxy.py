import json
import subprocess
import threading
from contextlib import closing

import pytest

from hack.proxy import Answer, FaultProxy, Lag, Stale
from hack.sandbox import Kube, wait_for
from hack.tools import program


@pytest.fixture
def through(proxy, sandbox):
    with closing(Kube(proxy.server, proxy.ca_file, sandbox.token, proxy.kubeconfig)) as kube:
        yield kube


def config_map(namespace, name):
    metadata = {"namespace": namespace, "name": name}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def test_records_dry_runs_and_impersonation(proxy, through, namespace):
    flags = ("--dry-run=server", "--as=someone", "--as-group=system:masters")
    through.kubectl("-n", namespace, "create", "configmap", "a", *flags)
    (post,) = [r for r in proxy.requests if r.method == "POST"]
    assert (post.dry_run, post.is_write, post.user, post.status) == (True, False, "someone", 201)


def test_rule_answers_only_within_its_block(proxy, through):
    with proxy.rule(lambda r: Answer(429, text="slow down", retry_after=2)):
        answer = through.http.get("/version")
    assert (answer.status_code, answer.text) == (429, "slow down")
    assert answer.headers["Retry-After"] == "2"
    assert through.http.get("/version").is_success


def test_calls_back_around_the_nth_write(proxy, through, kube, namespace):
    counts = []

    def count():
        counts.append(len(kube.list("v1", "ConfigMap", namespace)))

    proxy.on_write(2, before=count, after=count)
    for name in "abc":
        through.create(config_map(namespace, name))
    assert counts == [1, 2]


def test_write_of_a_caller_killed_before_it_never_lands(sandbox, kube, namespace, tmp_path):
    started = threading.Event()

    def kill():
        started.wait()
        caller.kill()
        caller.wait()

    with FaultProxy(sandbox, tmp_path) as proxy:
        proxy.on_write(1, before=kill)
        flags = [f"--kubeconfig={proxy.kubeconfig}", f"--cache-dir={tmp_path}", "-n", namespace]
        caller = subprocess.Popen([program("kubectl"), *flags, "create", "configmap", "a"])
        started.set()
        assert caller.wait(60) < 0
    assert [r.status for r in proxy.requests if r.is_write] == [0]
    assert kube.get("v1", "ConfigMap", namespace, "a") is None


def test_stale_list_shows_an_earlier_state(proxy, through, kube, namespace):
    version = kube.create(config_map(namespace, "old"))["metadata"]["resourceVersion"]
    kube.create(config_map(namespace, "new"))
    with proxy.rule(lambda r: Stale(version) if r.path.endswith("/configmaps") else None):
        listed = through.list("v1", "ConfigMap", namespace)
    assert [obj["metadata"]["name"] for obj in listed] == ["old"]


def test_lagging_watch_asks_before_it_delivers_and_keeps_the_order(proxy, through, kube, namespace):
    asked = []

    def seconds():
        asked.append(True)
        return 0.2 if len(asked) == 1 else 0

    version = kube.create(config_map(namespace, "first"))["metadata"]["resourceVersion"]
    proxy.add_rule(lambda r: Lag(seconds) if r.is_watch else None)
    query = {"watch": "true", "resourceVersion": version}
    with through.http.stream("GET", kube.path("v1", "ConfigMap", namespace), params=query) as watch:
        kube.create(config_map(namespace, "a"))
        wait_for(lambda: asked, "the first event to be held")
        kube.create(config_map(namespace, "b"))
        names = (json.loads(line)["object"]["metadata"]["name"] for line in watch.iter_lines())
        assert [next(names), next(names)] == ["a", "b"]

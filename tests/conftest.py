"""Fixtures shared by all tests. One sandbox serves a whole session; tests keep to a namespace."""

import gc
import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from api.v1alpha1 import names
from hack.proxy import FaultProxy
from hack.sandbox import ControllerProcess, Kube, KubeError, Sandbox
from hack.sandbox.controller import cue_program
from hack.sandbox.forked import ForkedController
from hack.sandbox.process import Process
from hack.sandbox.prometheus import Prometheus
from tests.e2e.app import RAW, RAW_REPOSITORY, SHARD, SHARED, App

if TYPE_CHECKING:
    from ssa.client import Client

# A cloud's library that finds no credentials asks the machine's metadata server for some.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:1",
    GCE_METADATA_IP="127.0.0.1:1",
    AZURE_POD_IDENTITY_AUTHORITY_HOST="http://127.0.0.1:1",
    AZURE_TOKEN_CREDENTIALS="WorkloadIdentityCredential",
)
# The Go programs' heaps stay small in tests, so collecting them less often only saves time.
os.environ.setdefault("GOGC", "400")
# Many of them share few cores, so their idle threads would spin at the others' cost.
os.environ.setdefault("GOMAXPROCS", "1")


def pytest_collection_finish() -> None:
    """What was imported stays to the end, so the collector need not look at it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        running.push_module(RAW, RAW_REPOSITORY, "1.0.0")
        yield running


@pytest.fixture(scope="session")
def kube(sandbox: Sandbox) -> Kube:
    return sandbox.kube


@pytest.fixture
def namespace(kube: Kube) -> str:
    """A fresh namespace. It is left behind: deleting one costs more than most tests do."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    # Pods are refused until this exists, and the controller-manager may be a moment late.
    account = {"name": "default", "namespace": name}
    kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    return name


@pytest.fixture
def patient_watches(monkeypatch: pytest.MonkeyPatch) -> None:
    """For watches of one second, which a stall of two would otherwise make look silent."""
    monkeypatch.setattr("ssa.client._watch_deadline", lambda _: 60)


@pytest.fixture(scope="session")
def cue() -> Path:
    return cue_program()


@pytest.fixture(scope="session")
def prometheus(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Prometheus]:
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as running:
        yield running


@pytest.fixture
async def client(sandbox: Sandbox) -> AsyncIterator["Client"]:
    """The controller's own client, as the administrator."""
    from ssa.client import Client

    async with Client.from_kubeconfig(sandbox.kubeconfig) as opened:
        yield opened


@pytest.fixture
def proxy(sandbox: Sandbox, tmp_path: Path) -> Iterator[FaultProxy]:
    with FaultProxy(sandbox, tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def controller(
    sandbox: Sandbox, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[ControllerProcess]:
    """The controller that tests share. It takes only the Bundles that `app` labels for it."""
    folder = tmp_path_factory.mktemp("controller")
    flags = f"--watch-label-selector={SHARD}={SHARED}", "--min-retry-delay=200ms"
    with ControllerProcess(sandbox.kubeconfig, folder, *flags) as running:
        yield running
    assert "internal error" not in running.log.read_text(), f"see {running.log}"


@pytest.fixture
def app(sandbox: Sandbox, namespace: str, controller: ControllerProcess) -> Iterator[App]:
    """A Bundle of the shared controller, which lets go of the namespace's Bundles afterwards."""
    yield App(sandbox, namespace)
    for bundle in sandbox.kube.list(names.API_VERSION, names.KIND, namespace):
        with suppress(KubeError):
            leave = {"metadata": {"labels": {SHARD: None}}}
            App(sandbox, namespace, bundle["metadata"]["name"]).patch(leave)


@pytest.fixture
def own_app(sandbox: Sandbox, namespace: str) -> App:
    """A Bundle for the controllers of `start_controller`."""
    return App(sandbox, namespace, shard=namespace)


@pytest.fixture
def start_controller(
    sandbox: Sandbox, namespace: str, tmp_path: Path
) -> Iterator[Callable[..., ControllerProcess]]:
    """Starts a controller of the test's own, to kill or to give flags. It takes `own_app`."""
    started: list[ControllerProcess] = []
    with ExitStack() as stack:

        def start(*flags: str, kubeconfig: Path | None = None) -> ControllerProcess:
            shard = f"--watch-label-selector={SHARD}={namespace}", "--min-retry-delay=200ms"
            folder = tmp_path / f"controller{len(started)}"
            process = ControllerProcess(kubeconfig or sandbox.kubeconfig, folder, *shard, *flags)
            # Forks start sooner, but all hash strings alike. A test's later processes are new ones,
            # so that it notices if what they store depends on the order of a set.
            process.launcher = Process if started else ForkedController
            started.append(stack.enter_context(process))
            process.launcher = Process
            return process

        yield start
    for process in started:
        assert "internal error" not in process.log.read_text(), f"see {process.log}"

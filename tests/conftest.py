"""Fixtures shared by all tests. One sandbox serves a whole session; tests keep to a namespace."""

import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from hack.sandbox import Kube, Sandbox
from hack.sandbox.controller import cue_program

if TYPE_CHECKING:
    from ssa.client import Client


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as running:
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


@pytest.fixture(scope="session")
def cue() -> Path:
    return cue_program()


@pytest.fixture
async def client(sandbox: Sandbox) -> AsyncIterator["Client"]:
    """The controller's own client, as the administrator."""
    from ssa.client import Client

    async with Client.from_kubeconfig(sandbox.kubeconfig) as opened:
        yield opened

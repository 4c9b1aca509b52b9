import pytest

from hack.proxy import FaultProxy
from ssa.client import Client


@pytest.fixture
def proxy(sandbox, tmp_path):
    with FaultProxy(sandbox, tmp_path) as running:
        yield running


@pytest.fixture
async def proxied(proxy):
    """The administrator's client, through the fault proxy."""
    async with Client.from_kubeconfig(proxy.kubeconfig) as client:
        yield client

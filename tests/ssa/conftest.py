import pytest

from ssa.client import Client


@pytest.fixture
async def proxied(proxy):
    """The administrator's client, through the fault proxy."""
    async with Client.from_kubeconfig(proxy.kubeconfig) as client:
        yield client

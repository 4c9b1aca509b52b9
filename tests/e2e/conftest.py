import pytest

from tests.e2e.fleet import Fleet, light_clusters


@pytest.fixture(scope="module")
def remotes(tmp_path_factory):
    with light_clusters(tmp_path_factory.mktemp("remotes"), 2) as clusters:
        yield clusters


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with light_clusters(tmp_path_factory.mktemp("remote"), 1) as (cluster,):
        yield cluster


@pytest.fixture
def fleet(app, tmp_path):
    return Fleet(app, tmp_path)

import pytest
from harness import Cluster, Headrace

pytest_plugins = ["services", "databases", "failover"]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Shared by all tests that leave its processes alone."""
    with Cluster(tmp_path_factory.mktemp("cluster"), memory="2g") as running:
        yield running


@pytest.fixture
def embedded(tmp_path):
    return Headrace(tmp_path)


@pytest.fixture
def clustered(tmp_path, cluster):
    return Headrace(tmp_path, cluster.master)


@pytest.fixture(params=["embedded", "clustered"])
def headrace(request):
    """Runs the test once in each way."""
    return request.getfixturevalue(request.param)

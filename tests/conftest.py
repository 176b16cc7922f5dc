import os

import pytest
from hypothesis import settings

from tests.fake_pbs import Server
from tests.keepers import keepers
from tests.support import Cluster, require, require_root, wait_until

os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def pbs(tmp_path):
    server = Server(tmp_path / "pbs").install()
    yield server
    server.qdel(server.live(), None)
    wait_until(lambda: not server.live(), 30)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    require("slurmctld", "slurmd", "munged", "ip", "nsenter")
    require_root("the test cluster")
    with Cluster(tmp_path_factory.mktemp("cluster")).running() as cluster:
        yield cluster


@pytest.fixture
def slurm(cluster):
    """The two-node cluster, which must be as idle and clean after a test as before."""
    yield cluster
    left = cluster.queue()
    cluster.call("scancel", "--user=root")
    wait_until(lambda: not cluster.queue())
    assert not left
    wait_until(lambda: not cluster.leftovers(), 20)


@pytest.fixture(scope="session")
def execute():
    with keepers() as execute:
        yield execute


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(autouse=True)
def only_marked_tests_start_dragon(request, tmp_path):
    yield
    if not request.node.get_closest_marker("dragon"):
        assert not list(tmp_path.glob("**/jobs/*/ready")), "this test starts Dragon; mark it with pytest.mark.dragon"

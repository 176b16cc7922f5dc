import os
import subprocess

import pytest
from hypothesis import settings

from pipeline.experiment.tree import libc
from tests.fake_pbs import Server
from tests.keepers import keepers
from tests.support import Cluster, require, require_root, wait_until

os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
CLONE_NEWNS = 0x20000


def can_mount():
    return subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0


def pytest_xdist_auto_num_workers():
    """Tests look for leftovers in /dev/shm, so they can run side by side only if each worker can have its own."""
    return 2 if can_mount() else 0


def pytest_configure(config):
    if hasattr(config, "workerinput") and can_mount():
        assert libc.unshare(CLONE_NEWNS) == 0
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs all tests of the cluster and of MPI, and tests that share a Dragon job stay together."""
    for item in items:
        if {"cluster", "mpi_study", "undisturbed"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("cluster"))
        elif item.get_closest_marker("dragon"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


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
    cluster.require_clean()
    assert not left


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

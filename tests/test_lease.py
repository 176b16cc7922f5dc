import os
import subprocess
import sys
import time

import pytest

from pipeline.errors import InputError
from pipeline.records.lease import EXPIRY_S, Holder, Lease


def test_a_lease_has_one_holder_until_it_is_released(tmp_path):
    with Lease(tmp_path).held("busy"), pytest.raises(InputError, match=f"busy .pid {os.getpid()}"):
        Lease(tmp_path).held("busy").__enter__()
    assert Lease(tmp_path).holder() is None


def test_a_dead_holders_lease_is_taken_over_at_once(tmp_path):
    code = "import os, sys, pathlib, pipeline.records.lease as l\nwith l.Lease(pathlib.Path('.')).held(''): os._exit(0)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=30)
    assert (tmp_path / "1.json").stat().st_mtime
    with Lease(tmp_path).held("busy"):
        assert Lease(tmp_path).holder().pid == os.getpid()


def test_a_holder_on_another_host_lives_as_long_as_its_heartbeat(tmp_path):
    Holder(host="login2", pid=1, pid_space="other", birth=0).save(tmp_path / "1.json")
    assert Lease(tmp_path).holder().host == "login2"
    os.utime(tmp_path / "1.json", (time.time() - EXPIRY_S - 1,) * 2)
    assert Lease(tmp_path).holder() is None

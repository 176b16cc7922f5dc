"""Dragon's workarounds, on real Dragon. Affinity and the solver's environment are in test_local_sweep.py."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.dragon


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    launcher = "from pipeline.runtime.workarounds import script_main; script_main('dragon')"
    command = [sys.executable, "-c", launcher, "-s", ROOT / "tests" / "dragon_probe.py"]
    done = subprocess.run(command, cwd=tmp_path_factory.mktemp("probe"), capture_output=True, text=True, timeout=120)
    assert "SEEN" in done.stdout, done.stderr
    return json.loads(done.stdout.split("SEEN")[1].splitlines()[0])


def test_a_task_starts_at_once_beside_more_long_ones_than_there_are_cores(seen):
    assert seen["task"]["seconds"] == 0


def test_the_monitor_does_not_spin_here_or_in_dragons_own_processes(seen):
    assert seen["monitor_cpu_s"] < 0.05
    assert seen["task"]["poll"] == "_dozing_poll"


def test_a_second_of_waiting_on_a_queue_is_spent_asleep(seen):
    assert seen["waiting_cpu_s"] < 0.1


def test_telemetrys_web_stack_is_not_imported(seen):
    assert not seen["task"]["flask"]


def test_batch_forgets_its_tasks(seen):
    assert seen["remembered"] == 0


def test_full_bulk_storage_says_so_and_blocks_no_flag(seen):
    assert (seen["stored"][0], seen["stored"][-1], seen["flag"], seen["keys"]) == (True, False, "stop", 0)
    assert seen["room_again"]

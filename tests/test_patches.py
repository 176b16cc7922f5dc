"""Dragon's patches, on real Dragon. Affinity and the solver's environment are in test_local_sweep.py."""

import importlib.metadata
import json
import subprocess
import sys
import tomllib

import pytest

from pipeline.cli import main
from pipeline.runtime.commands import script_command
from pipeline.runtime.patching import DRAGON_VERSION, PatchError, patch, patch_module
from tests.support import REFERENCE, ROOT


def test_a_patch_replaces_its_target_or_names_it():
    table, owner = {"tcp": 1}, type("Launcher", (), {"clean_up": 1})
    assert (patch(table, "tcp", 2), patch(owner, "clean_up", 2), table["tcp"], owner.clean_up) == (1, 1, 2, 2)
    with pytest.raises(PatchError, match="udp"):
        patch(table, "udp", 2)
    with pytest.raises(PatchError, match=r"Launcher\.cleanup"):
        patch(owner, "cleanup", 2)
    with pytest.raises(PatchError, match=r"dragon\.telemetry\.moved"):
        patch_module("dragon.telemetry.moved")


def test_the_launcher_does_not_start_if_the_call_of_dragon_cleanup_cannot_be_removed():
    renamed = (
        "from pipeline.runtime.patches.entry import script_main\n"
        "from dragon.launcher.frontend import LauncherFrontEnd\n"
        "del LauncherFrontEnd._dragon_cleanup_bumpy_exit\n"
        "script_main('dragon')"
    )
    done = subprocess.run([sys.executable, "-c", renamed, "--help"], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot patch LauncherFrontEnd._dragon_cleanup_bumpy_exit" in done.stderr


def test_the_version_that_is_patched_is_the_one_that_is_pinned():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"dragonhpc[telemetry]=={DRAGON_VERSION}" in dependencies


@pytest.mark.parametrize("command", [["sweep", "local"], ["campaign"]])
def test_another_dragon_is_refused_before_anything_is_written(monkeypatch, capsys, out, command):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.15.1" if name == "dragonhpc" else version(name))
    assert main([*command, str(REFERENCE), "--out", str(out)]) == 2
    assert f"needs dragonhpc {DRAGON_VERSION}, but 0.15.1 is installed" in capsys.readouterr().err
    assert not out.exists()


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    command = script_command("dragon", "-s", ROOT / "tests" / "dragon_probe.py")
    done = subprocess.run(command, cwd=tmp_path_factory.mktemp("probe"), capture_output=True, text=True, timeout=120)
    assert "SEEN" in done.stdout, done.stderr
    return json.loads(done.stdout.split("SEEN")[1].splitlines()[0])


@pytest.mark.dragon
def test_a_task_starts_at_once_beside_more_long_ones_than_there_are_cores(seen):
    assert seen["task"]["seconds"] == 0


@pytest.mark.dragon
def test_the_monitor_does_not_spin_here_or_in_dragons_own_processes(seen):
    assert seen["monitor_cpu_s"] < 0.05
    assert seen["task"]["poll"] == "sleeping_poll"


@pytest.mark.dragon
def test_a_second_of_waiting_on_a_queue_is_spent_asleep(seen):
    assert seen["waiting_cpu_s"] < 0.1


@pytest.mark.dragon
def test_a_tcp_agent_without_messages_starts_no_spinning_wait(seen):
    assert seen["agents_stock_waits"] == 0


@pytest.mark.dragon
def test_a_groups_manager_is_placed_on_the_node_that_has_its_queue(seen):
    assert [seen["manager_host"]] == seen["hosts"]


@pytest.mark.dragon
def test_telemetrys_web_stack_is_not_imported(seen):
    assert not seen["task"]["flask"]


@pytest.mark.dragon
def test_batch_forgets_its_tasks(seen):
    assert seen["remembered"] == 0


@pytest.mark.dragon
def test_full_bulk_storage_says_so_and_blocks_no_flag(seen):
    assert (seen["stored"][0], seen["stored"][-1], seen["keys"]) == (True, False, [])
    assert seen["flags"] == [["run", True], ["run", False]]
    assert seen["room_again"]

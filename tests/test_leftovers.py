import contextlib
import mmap
import os
import subprocess
import sys
import time

import pytest

from pipeline.runtime import leftovers


@pytest.fixture
def shared(tmp_path, monkeypatch):
    (shared := tmp_path / "shm").mkdir()
    monkeypatch.setattr(leftovers, "SHARED_MEMORY", shared)
    return shared


def test_only_dragons_files_that_are_new_and_that_nobody_has_mapped_are_removed(shared, out):
    (shared / "DD047def0D").touch()
    with leftovers.cleaning_up(out):
        for name in ("DD048inf0M", "DDDaed7828e-0_1429455D", "DD0298log_0D", "DDPM_train.npy"):
            (shared / name).write_text("data")
        with (shared / "DD0298log_0D").open("r+b") as file:
            mapping = mmap.mmap(file.fileno(), 0)
    mapping.close()
    assert sorted(path.name for path in shared.iterdir()) == ["DD0298log_0D", "DD047def0D", "DDPM_train.npy"]


@contextlib.contextmanager
def guard_that_is_killed(out):
    code = "from pipeline.runtime.leftovers import *\nwith cleaning_up(Path(input())): input('ready\\n')"
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, text=True) as guard:
        print(out, file=guard.stdin, flush=True)
        guard.stdout.readline()
        yield
        guard.kill()


def test_what_a_dead_guards_dragon_still_uses_is_removed_when_the_next_job_ends(shared, out):
    with guard_that_is_killed(out):
        (segment := shared / "DD047defD").touch()
    still_open = segment.open()
    with leftovers.cleaning_up(out), still_open:
        assert segment.exists()
    assert [*shared.iterdir(), *out.glob("guards/*")] == []


def test_a_guards_work_is_taken_over_only_once_it_is_dead(shared, out):
    with guard_that_is_killed(out):
        (segment := shared / "DD047defD").touch()
        leftovers.reclaim(out)
        assert segment.exists()
    (later := shared / "DD999defD").touch()
    os.utime(later, (time.time() + 3600,) * 2)
    leftovers.reclaim(out)
    assert [*shared.iterdir(), *out.glob("guards/*")] == [later]


def test_a_damaged_note_stops_no_guard_and_costs_nobody_their_memory(shared, out):
    (out / "guards").mkdir(parents=True)
    (out / "guards" / "old.json").touch()
    (shared / "DD047defD").touch()
    with leftovers.cleaning_up(out):
        pass
    assert [*shared.iterdir(), *out.glob("guards/*")] == [shared / "DD047defD"]

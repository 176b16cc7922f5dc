"""Starting Dragon for a job, and leaving nothing of it behind, however it ends."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from pipeline.experiment import tree
from pipeline.experiment.pool import THREAD_VARIABLES
from pipeline.records.job import Cause, Ending, Job

SHARED_MEMORY = Path("/dev/shm")
MIN_SHARED_MEMORY_MB = 512
# How long Dragon gets to end by itself once the head has ended or was asked to. It does not heed signals.
PATIENCE_S = 15


@contextlib.contextmanager
def signals_noted(received: list[int]) -> Iterator[None]:
    """Collect the signals that ask us to end, instead of dying of them. One that `nohup` ignores stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run_job(job: Job, received: list[int], tick: Callable[[], None] = lambda: None) -> Ending:
    """Run the job to its end, or until a signal is `received`. This process must have no other children."""
    with job.lease.held(f"job {job.name} is already running"):
        if (free_mb := shutil.disk_usage(SHARED_MEMORY).free >> 20) < MIN_SHARED_MEMORY_MB:
            need = f"Dragon needs {MIN_SHARED_MEMORY_MB} MB. In Docker, run with --shm-size=2g"
            return job.end(Cause.REFUSED, f"{SHARED_MEMORY} has {free_mb} MB free, and {need}")
        tree.adopt_orphans()
        segments: dict[Path, int] = {}
        launcher = _start(job)
        try:
            _attend(launcher, job, received, segments, tick)
        finally:
            for process in tree.descendants():
                segments.update(_mapped_segments(process.pid))
            tree.kill_descendants()
            _remove(segments)
            for path in job.path.glob("ddict_orc_*"):
                path.unlink()
        if received or job.stop_requested():
            return job.end(Cause.STOPPED)
        return job.end(Cause.CRASHED, f"Dragon {tree.describe_exit(launcher.returncode or 0)} before the job had ended")


def _start(job: Job) -> subprocess.Popen[bytes]:
    environment = {
        **os.environ,
        **dict.fromkeys(THREAD_VARIABLES, "1"),
        # Dragon finds its own programs by name, and the environment may not be activated.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
    }
    launcher = [sys.executable, "-Pc", "from pipeline.campaign.workarounds import launcher_main; launcher_main()"]
    with job.log_path.open("ab") as log:
        return subprocess.Popen(
            [*launcher, "-s", sys.executable, "-Pm", "pipeline.campaign.head", job.path],
            cwd=job.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )


def _attend(
    launcher: subprocess.Popen[bytes],
    job: Job,
    received: list[int],
    segments: dict[Path, int],
    tick: Callable[[], None],
) -> None:
    ending_since = None
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            launcher.wait(0.2)
            return
        segments.update(_mapped_segments(launcher.pid))
        tick()
        if received:
            job.request_stop()
        if ending_since is None and (job.stop_requested() or job.ending()):
            ending_since = time.monotonic()
        if ending_since and time.monotonic() - ending_since > PATIENCE_S:
            return


def _mapped_segments(pid: int) -> dict[Path, int]:
    """Dragon's shared-memory files that a process has mapped, with their inodes. Their names identify no job."""
    try:
        rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "/dev/shm/DD" in line]
    except OSError:
        return {}
    return {Path(row[5]): int(row[4]) for row in rows}


def _remove(segments: dict[Path, int]) -> None:
    for path, inode in segments.items():
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_ino == inode:
                path.unlink()

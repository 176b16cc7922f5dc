"""Starting Dragon for a job, and seeing it to its end."""

import math
import os
import sys
import sysconfig
import time
from collections.abc import Callable

from pipeline.errors import InputError
from pipeline.experiment.pool import THREAD_VARIABLES
from pipeline.experiment.tree import describe_exit
from pipeline.records.job import Cause, Ending, Job
from pipeline.runtime.allocation import launch_options
from pipeline.runtime.guard import run_guarded

# How long Dragon gets to end by itself once the head has ended or was asked to. It does not heed signals.
PATIENCE_S = 15
START_TIMEOUT_S = 900


def run_job(job: Job, signals: list[int], tick: Callable[[], None] = lambda: None, elapsed_s: float = 0) -> Ending:
    """Run the job to its end, to shortly before its walltime, or until a signal is noted in `signals`."""
    with job.lease.held(f"job {job.name} is already running"):
        try:
            code = 0 if job.stop_requested() else _run_dragon(job, signals, tick, elapsed_s)
        except InputError as error:
            return job.end(Cause.REFUSED, str(error))
        for path in job.path.glob("ddict_orc_*"):
            path.unlink()
        if signals:
            job.request_stop()
        if request := job.stop_requested():
            return job.end(request.cause)
        return job.end(Cause.CRASHED, f"Dragon's launcher {describe_exit(code)} before the job had ended")


def margin_s(walltime_s: float) -> float:
    """How long before its walltime a job starts to save and end."""
    return min(max(walltime_s / 20, 20), 120, walltime_s / 3)


def _run_dragon(job: Job, signals: list[int], tick: Callable[[], None], elapsed_s: float) -> int:
    environment = {
        **os.environ,
        **dict.fromkeys(THREAD_VARIABLES, "1"),
        # Dragon finds its own programs by name, and the environment may not be activated.
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")]),
    }
    launcher = [sys.executable, "-Pc", "from pipeline.runtime.workarounds import script_main; script_main('dragon')"]
    command = [
        *launcher,
        *launch_options(job, environment),
        sys.executable,
        "-Pm",
        "pipeline.campaign.head",
        str(job.path),
    ]
    started, walltime_s = time.monotonic(), job.ticket.shape.walltime_s
    save_at = started - elapsed_s + walltime_s - margin_s(walltime_s) if walltime_s else math.inf
    kill_at = math.inf

    def give_up() -> bool:
        nonlocal kill_at
        tick()
        now = time.monotonic()
        if signals or now >= save_at:
            job.request_stop(Cause.STOPPED if signals else Cause.WALLTIME)
        if now > started + START_TIMEOUT_S and not job.ready_mark.exists():
            job.end(Cause.CRASHED, f"Dragon did not start within {START_TIMEOUT_S} s")
        if job.stop_requested() or job.ending():
            # PBS follows its SIGTERM with SIGKILL after 10 s, and we must have cleaned up by then.
            kill_at = min(kill_at, now + (PATIENCE_S / 3 if signals else PATIENCE_S))
        return now >= kill_at

    with job.log_path.open("ab") as log:
        return run_guarded(job.out, command, give_up, environment, cwd=job.path, stdout=log, stderr=log)

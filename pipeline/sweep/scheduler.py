"""What the driver needs of a scheduler, beyond the provider that writes and submits the script.

Parsl's own status calls are not used: they report failed and unknown jobs as completed, and one purged id freezes all.
"""

import logging
import os
import re
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

import psutil

from pipeline.records.job import Job

logger = logging.getLogger(__name__)

QUERY_TIMEOUT_S = 120
NO_ANSWER = -1  # In place of the exit code of a command that could not start, or timed out.
_MATCHES_NOTHING = r"(?!)"
# An enclosing job's variables would leak into ours, SBATCH_* would override the script, and SQUEUE_* hide jobs.
_MISLEADING = re.compile(
    r"SLURM_(?!CONF|JWT|CLUSTERS)|SLURMD_|SQUEUE_|SCANCEL_|SACCT_"
    r"|SBATCH_(JOB_NAME|TIMELIMIT|OUTPUT|ERROR|REQUEUE|ARRAY_INX|WAIT$)"
)


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    STUCK = "stuck"  # In the queue, and will never start.
    ENDED = "ended"
    TIMED_OUT = "timed out"
    CANCELLED = "cancelled"
    EVICTED = "evicted"  # Preempted, or its node failed.
    UNKNOWN = "unknown"  # The scheduler answered, and has no such job.


@dataclass(frozen=True)
class JobStatus:
    """A definite answer about one job. `words` are the scheduler's own."""

    state: State
    words: str = ""
    id: str | None = None

    @property
    def in_queue(self) -> bool:
        return self.state in (State.QUEUED, State.RUNNING, State.STUCK)


class Answer(NamedTuple):
    """What a command gave. `code` is its exit code, or NO_ANSWER."""

    code: int
    stdout: str
    stderr: str


class Scheduler(ABC):
    name: ClassVar[str]
    commands: ClassVar[tuple[str, ...]] = ()
    provider: ClassVar[type[Any]]
    # What the submit command says when it is worth trying later, and when the job may exist all the same.
    try_later: ClassVar[str] = _MATCHES_NOTHING
    in_doubt: ClassVar[str] = _MATCHES_NOTHING

    @abstractmethod
    def look(self, jobs: list[Job]) -> dict[str, JobStatus]:
        """How the jobs stand, by name, from a bounded number of calls. One without a definite answer is left out."""

    @abstractmethod
    def cancel(self, jobs: list[Job]) -> None:
        """Ask for the jobs to be ended. `look` tells when they have been."""

    @abstractmethod
    def adapt(self, provider: Any) -> None:
        """Add what our jobs need to a site's provider."""

    def script_dir(self, job: Job) -> str:
        """Where the provider is to write the job's script."""
        return str(job.path)

    def being_submitted(self, jobs: list[Job]) -> set[str]:
        """The names of the jobs whose submit command is still running. It may be that of a driver that has died."""
        return set(script_users([job for job in jobs if job.ticket.id is None]))


def call(command: list[str] | str, timeout_s: float = QUERY_TIMEOUT_S, unset: tuple[str, ...] = ()) -> Answer:
    """Run a scheduler's command. Failures are routine, and the caller decides what one means."""
    environment = {
        name: value for name, value in os.environ.items() if not _MISLEADING.match(name) and name not in unset
    }
    try:
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout_s,
            process_group=0,  # Ctrl-C must not leave a submission half done.
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        answer = Answer(NO_ANSWER, "", str(error))
    else:
        answer = Answer(done.returncode, done.stdout, done.stderr)
    if answer.code != 0:
        logger.debug("%s failed with code %d: %s", command, answer.code, answer.stderr.strip())
    return answer


def script_users(jobs: list[Job]) -> dict[str, int]:
    """By job name, a process on this machine that is submitting or running the job's script."""
    scripts = {}
    for job in jobs:
        if script_name := job.script_name:
            scripts[job.name] = re.compile(rf"/{re.escape(script_name)}(\s|$)")
    if not scripts:
        return {}
    pids: dict[str, int] = {}
    for process in psutil.process_iter(["cmdline"]):
        line = " ".join(process.info["cmdline"] or ())
        for name, script in scripts.items():
            if script.search(line) and re.search(r"\b(sbatch|qsub|bash) ", line):
                pids.setdefault(name, process.pid)
    return pids

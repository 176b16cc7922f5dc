"""One job's folder: what it was asked to do, and how it ended."""

import time
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pipeline.errors import InputError
from pipeline.records.files import Record, last_lines
from pipeline.records.lease import Lease
from pipeline.study.solver import MPIRUN


class Shape(Record):
    """The machine that a job expects. What is None is found out in the job."""

    scheduler: Literal["local", "slurm", "pbs"] = "local"
    nodes: int = 1
    cores_per_node: int | None = None
    gpus_per_node: int | None = None
    walltime_s: int | None = None
    mpi_launcher: str = MPIRUN
    dragon_options: list[str] = []

    def require_nodes(self, found: int, finder: str) -> None:
        if found < self.nodes:
            raise InputError(f"the job was given {self.nodes} nodes, but {finder} has only {found}")


class Ticket(Record):
    """Written before a job is submitted. The driver adds the scheduler's `id`, and closes it once the job is gone."""

    campaigns: list[str]
    shape: Shape
    finished_before: int = 0  # The campaigns' finished runs when the job was made, to tell if it made progress.
    submitted_to: str = "local"  # Also for a job that someone started by hand inside an allocation.
    cluster: str | None = None
    id: str | None = None
    closed: bool = False


class Cause(StrEnum):
    FINISHED = "finished"
    STOPPED = "stopped"  # By a signal, or on request.
    WALLTIME = "walltime"
    REFUSED = "refused"  # Another try would end the same way.
    CRASHED = "crashed"


class Ending(Record):
    """A job's own word on how it ended. Dragon's exit code and the scheduler's state cannot be relied on."""

    cause: Cause
    message: str = ""


class LiveRun(Record):
    campaign: str
    experiment: str
    step: int | float
    metrics: dict[str, float]
    started: float = 0.0
    quiet_s: int = 0
    straggles: bool = False

    def as_straggler(self) -> str:
        return f"{self.campaign}: straggler: {self.describe_delay(time.time())}"

    def describe_delay(self, now: float) -> str:
        age, quiet = (timedelta(seconds=round(max(seconds, 0))) for seconds in (now - self.started, self.quiet_s))
        silence = f", and silent for {quiet}" if self.quiet_s else ""
        return f"{self.experiment} has been running for {age}{silence}, at step {self.step}"


class Running(Record):
    """What a job is running, about a second ago, or was running when it was asked to end."""

    runs: list[LiveRun]
    at: float = 0.0


@dataclass
class Job:
    path: Path
    ticket: Ticket

    @classmethod
    def open(cls, path: Path) -> "Job | None":
        ticket = Ticket.read(path / "ticket.json")
        return cls(path, ticket) if ticket else None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def label(self) -> str:
        """What a message calls the job: the scheduler's id, once that is known."""
        return self.ticket.id or self.name

    @property
    def out(self) -> Path:
        """The sweep's output folder."""
        return self.path.parents[1]

    @property
    def lease(self) -> Lease:
        return Lease(self.path / "lease")

    @property
    def log_path(self) -> Path:
        return self.path / "job.log"

    @property
    def running_path(self) -> Path:
        return self.path / "running.json"

    @property
    def ready_mark(self) -> Path:
        """Exists once Dragon has started the job's program."""
        return self.path / "ready"

    @property
    def script_name(self) -> str | None:
        """The name that Parsl gave the script and the scheduler's job: ours, and the time."""
        return min((path.name for path in self.path.glob(f"{self.name}.*")), default=None)

    def save(self) -> None:
        self.ticket.save(self.path / "ticket.json")

    def running(self) -> Running:
        return Running.read(self.running_path) or Running(runs=[])

    def ending(self) -> Ending | None:
        return Ending.read(self.path / "ending.json")

    def end(self, cause: Cause, message: str = "") -> Ending:
        """Record how the job ended. The first word on that stands."""
        ending = self.ending()
        if ending is None:
            ending = Ending(cause=cause, message=message)
            ending.save(self.path / "ending.json")
        return ending

    def close(self) -> None:
        self.ticket.closed = True
        self.save()

    def request_stop(self, cause: Cause = Cause.STOPPED) -> None:
        """Ask the job to save and end. A file reaches it on any node, and also if it starts later."""
        if not self.stop_requested():
            Ending(cause=cause).save(self.path / "stop.json")

    def stop_requested(self) -> Ending | None:
        return Ending.read(self.path / "stop.json")

    def describe_failure(self, cause: str) -> str:
        """The job's id, the cause, and each log's path and last lines."""
        lines = [f"job {self.label}: {cause}"]
        for pattern in ("*.stdout", "*.stderr", "*.err", self.log_path.name):
            for path in self.path.glob(pattern):
                if tail := last_lines(path):
                    lines += [f"log: {path}", *(f"  | {line}" for line in tail.splitlines())]
        return "\n".join(lines)

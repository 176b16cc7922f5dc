"""One job's folder: what it was asked to do, and how it ended."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pipeline.records.files import Record, last_lines
from pipeline.records.lease import Lease


class Shape(Record):
    """The machine that a job expects. What is None is found out in the job."""

    scheduler: Literal["local", "slurm", "pbs"] = "local"
    nodes: int = 1
    cores_per_node: int | None = None


class Ticket(Record):
    """Written before a job is submitted. The driver adds the scheduler's `id`, and closes it once the job is gone."""

    campaigns: list[str]
    shape: Shape
    finished_before: int = 0  # The campaigns' finished runs when the job was made, to tell if it made progress.
    id: str | None = None
    closed: bool = False


class Cause(StrEnum):
    FINISHED = "finished"
    STOPPED = "stopped"  # By a signal, or on request.
    REFUSED = "refused"  # Another try would end the same way.
    CRASHED = "crashed"


class Ending(Record):
    """A job's own word on how it ended. Dragon's exit code and the scheduler's state cannot be relied on."""

    cause: Cause
    message: str = ""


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
    def lease(self) -> Lease:
        return Lease(self.path / "lease")

    @property
    def log_path(self) -> Path:
        return self.path / "job.log"

    def save(self) -> None:
        self.ticket.save(self.path / "ticket.json")

    def ending(self) -> Ending | None:
        return Ending.read(self.path / "ending.json")

    def end(self, cause: Cause, message: str = "") -> Ending:
        """Record how the job ended. The first word on that stands."""
        if (ending := self.ending()) is None:
            (ending := Ending(cause=cause, message=message)).save(self.path / "ending.json")
        return ending

    def close(self) -> None:
        self.ticket.closed = True
        self.save()

    def request_stop(self) -> None:
        """Ask the job to save and end. A file reaches it on any node."""
        (self.path / "stop").touch()

    def stop_requested(self) -> bool:
        return (self.path / "stop").exists()

    def describe_failure(self, cause: str) -> str:
        """The job's id, the cause, and each log's path and last lines."""
        lines = [f"job {self.ticket.id or self.name}: {cause}"]
        for pattern in ("*.stdout", "*.stderr", "*.err", self.log_path.name):
            for path in self.path.glob(pattern):
                if tail := last_lines(path):
                    lines += [f"log: {path}", *(f"  | {line}" for line in tail.splitlines())]
        return "\n".join(lines)

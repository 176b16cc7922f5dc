"""What the driver needs of a scheduler, beyond the provider that writes and submits the script."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum

import psutil

from pipeline.records.job import Job


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"


@dataclass(frozen=True)
class Sighting:
    """A definite answer about one job. `words` are the scheduler's own."""

    state: State
    words: str = ""
    id: str | None = None

    @property
    def alive(self) -> bool:
        return self.state in (State.QUEUED, State.RUNNING)


class Scheduler(ABC):
    @abstractmethod
    def look(self, jobs: list[Job]) -> dict[str, Sighting]:
        """How the jobs stand, by name. A job on which there is no definite answer is left out."""

    @abstractmethod
    def cancel(self, jobs: list[Job]) -> None:
        """Ask for the jobs to be ended. `look` tells when they have been."""

    def script_dir(self, job: Job) -> str:
        """Where the provider is to write the job's script."""
        return str(job.path)


def processes_naming(jobs: list[Job]) -> dict[str, int]:
    """For each job whose script a process on this machine has on its command line, that process's id."""
    found: dict[str, int] = {}
    for process in psutil.process_iter(["cmdline"]):
        line = " ".join(process.info["cmdline"] or ())
        for job in jobs:
            if f"/{job.name}." in line and not line.endswith((".out", ".err", ".stdout", ".stderr")):
                found.setdefault(job.name, process.pid)
    return found

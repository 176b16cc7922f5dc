"""The output folder of a sweep."""

import os
import secrets
from functools import cached_property
from pathlib import Path
from typing import Literal

from pipeline.errors import InputError
from pipeline.records.aborts import AbortRequests
from pipeline.records.campaign import Campaign, Frozen
from pipeline.records.files import Record
from pipeline.records.job import Job, Shape, Ticket
from pipeline.records.lease import Lease
from pipeline.study.base import unknown


class Manifest(Record):
    """Every campaign that the folder has held. `sharing` is how many campaigns the first job ran side by side."""

    format: Literal[1, 2] = 2
    name: str
    sharing: int
    campaigns: list[Frozen]


def finished_runs(campaigns: list[Campaign]) -> int:
    return sum(sum(campaign.result().counts.values()) for campaign in campaigns)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.manifest_path = self.path / "sweep.json"
        self.cancel_mark = self.path / "cancelled"
        self.aborts = AbortRequests(self.path / "aborts")
        self.driver = Lease(self.path / "driver")

    def __reduce__(self) -> tuple[type["Folder"], tuple[Path]]:
        """Another process reads the manifest for itself."""
        return Folder, (self.path,)

    @cached_property
    def manifest(self) -> Manifest:
        manifest = Manifest.read(self.manifest_path)
        if manifest is None:
            raise InputError(f"{self.path} is not the output folder of a sweep: it has no sweep.json")
        return manifest

    @cached_property
    def campaigns(self) -> dict[str, Campaign]:
        return {frozen.id: self.campaign(frozen) for frozen in self.manifest.campaigns}

    @classmethod
    def for_study(cls, name: str, out: str | os.PathLike[str] | None) -> "Folder":
        return cls(Path(out) if out else Path("runs", name))

    def named(self, name: str) -> Campaign:
        if name not in self.campaigns:
            raise InputError(unknown("campaign", name, self.campaigns))
        return self.campaigns[name]

    def campaign(self, frozen: Frozen) -> Campaign:
        return Campaign(frozen, self.path / "campaigns" / frozen.id)

    def store(self, manifest: Manifest) -> None:
        manifest.save(self.manifest_path)
        self.manifest = manifest
        self.__dict__.pop("campaigns", None)

    def create(self) -> None:
        """Make the folder, refusing one whose files we might overwrite."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--out {self.path}: cannot make this folder: {error.strerror}") from None
        ours = (
            "campaigns",
            "jobs",
            "inputs",
            "summary.json",
            "report.html",
            "campaigns.csv",
            "experiments.csv",
            "history.csv",
        )
        if not self.manifest_path.exists() and (taken := [name for name in ours if (self.path / name).exists()]):
            raise InputError(f"--out {self.path} already has {taken[0]} but is not a sweep's folder; choose another")

    def jobs(self) -> list[Job]:
        """All jobs, oldest first."""
        return [job for path in sorted(self.path.glob("jobs/*")) if (job := Job.open(path))]

    def open_jobs(self) -> list[Job]:
        """The jobs that no driver has seen the end of."""
        return [job for job in self.jobs() if not job.ticket.closed]

    def new_job(self, campaigns: list[Campaign], shape: Shape, submitted_to: str = "local") -> Job:
        """Record a job under a name that no other job in the scheduler has."""
        number = sum(1 for _ in self.path.glob("jobs/*")) + 1
        ticket = Ticket(
            campaigns=[c.id for c in campaigns],
            shape=shape,
            finished_before=finished_runs(campaigns),
            submitted_to=submitted_to,
        )
        job = Job(self.path / "jobs" / f"j{number:05}-{secrets.token_hex(4)}", ticket)
        job.save()
        return job

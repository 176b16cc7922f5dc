"""The output folder of a sweep."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Final, Literal, Self

from pydantic import model_validator

from pipeline.errors import InputError
from pipeline.options import option_with
from pipeline.records.aborts import AbortRequests
from pipeline.records.campaign import Campaign, Frozen
from pipeline.records.dispensable import read_dispensable, warn_once
from pipeline.records.files import Record
from pipeline.records.invocation import UNKNOWN_SITE, Invocation
from pipeline.records.job import Job, Shape, Ticket
from pipeline.records.lease import Claim, Lease
from pipeline.records.place import Place
from pipeline.study.base import unknown

FIRST_FORMAT_WITH_CONFIRM = 5
FIRST_FORMAT_WITH_FUNCTIONS: Final = 6


class Manifest(Record):
    """Every campaign that the folder has held. `sharing` is how many campaigns the first job ran side by side."""

    format: Literal[1, 2, 3, 4, 5, 6] = 5
    name: str
    sharing: int
    campaigns: list[Frozen]

    @model_validator(mode="after")
    def _older_campaigns_owe_no_confirmation(self) -> Self:
        if self.format < FIRST_FORMAT_WITH_CONFIRM:
            for frozen in self.campaigns:
                search = frozen.spec.campaign.model_copy(update={"confirm": 0})
                frozen.spec = frozen.spec.model_copy(update={"campaign": search})
        return self

    @model_validator(mode="after")
    def _older_releases_refuse_stored_functions(self) -> Self:
        if any(frozen.sources.functions for frozen in self.campaigns):
            self.format = FIRST_FORMAT_WITH_FUNCTIONS
        return self


def finished_runs(campaigns: list[Campaign]) -> int:
    return sum(campaign.result().ended_runs for campaign in campaigns)


class Folder:
    """Whoever works on it under a `claim` can change it, its campaigns and its jobs only while that claim stands."""

    def __init__(self, path: Path, claim: Claim | None = None) -> None:
        self.path = path.resolve()
        self._claim = claim
        self.manifest_path = self.path / "sweep.json"
        self.cancel_mark = self.path / "cancelled"
        self.aborts = AbortRequests(self.path / "aborts")
        self.driver = Lease(self.path / "driver")

    def __reduce__(self) -> tuple[type["Folder"], tuple[Path, Claim | None]]:
        """Another process reads the manifest for itself."""
        return Folder, (self.path, self._claim)

    @cached_property
    def manifest(self) -> Manifest:
        manifest = Manifest.read(self.manifest_path)
        if manifest is None:
            raise InputError(f"{self.path} is not the output folder of a sweep: it has no sweep.json")
        return manifest

    @cached_property
    def campaigns(self) -> dict[str, Campaign]:
        return {frozen.id: self.campaign(frozen) for frozen in self.manifest.campaigns}

    @cached_property
    def invocation(self) -> Invocation:
        """For a folder without that record, it is what the manifest and the jobs show."""
        if stored := read_dispensable(Invocation, self.path / "invocation.json", "the site may be unknown"):
            return stored
        frozen = self.manifest.campaigns
        edition = max(each.edition for each in frozen)
        is_local = all(job.ticket.shape.scheduler == job.ticket.submitted_to == "local" for job in self.jobs())
        return Invocation(
            command=["sweep", "local" if is_local else UNKNOWN_SITE],
            campaigns=[each.id for each in frozen if each.edition == edition],
        )

    def note_invocation(self, command: list[str], campaigns: list[Campaign]) -> None:
        self.require_lease()
        self.invocation = Invocation(command=command, campaigns=[campaign.id for campaign in campaigns])
        self.invocation.save(self.path / "invocation.json")

    @classmethod
    def for_study(cls, name: str, out: str | os.PathLike[str] | None) -> "Folder":
        return cls(Path(out) if out else Path("runs", name))

    @classmethod
    def for_job(cls, job: Job) -> "Folder":
        """The folder as a running job's processes may use it."""
        return cls(job.out, job.lease.current_claim())

    @contextlib.contextmanager
    def taken(self, refusal: str) -> Iterator[None]:
        """Be the folder's only driver, or raise InputError with `refusal` and the name of the one that is."""
        with self.driver.held(refusal) as self._claim:
            try:
                self.mention_damage()
                for job in self._jobs_as_stored():
                    if self._belongs_to_original(job):
                        job.close()
                    elif job.ticket.rebuilt and not job.ticket.closed:
                        job.dismiss()  # It could be at work on any campaign.
                yield
            finally:
                self._claim = None

    def require_lease(self) -> None:
        """Raise LeaseLost if we work under a claim that no longer stands. Call it just before each change."""
        if self._claim:
            self._claim.require()

    def mention_damage(self) -> None:
        """Warn of each damaged file of the driver and the jobs, also of those that nothing needs any more."""
        self.driver.holder()
        for job in self.jobs():
            for read in (job.lease.holder, job.ending, job.stop_requested, job.running):
                read()

    def named(self, name: str) -> Campaign:
        if name not in self.campaigns:
            raise InputError(unknown("campaign", name, self.campaigns))
        return self.campaigns[name]

    def campaign(self, frozen: Frozen) -> Campaign:
        return Campaign(frozen, self.path / "campaigns" / frozen.id, self.require_lease)

    def store(self, manifest: Manifest) -> None:
        self.require_lease()
        manifest.save(self.manifest_path)
        self.manifest = manifest
        self.__dict__.pop("campaigns", None)

    def create(self) -> None:
        """Make the folder, refusing one whose files we might overwrite."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self._as_given}: cannot make this folder: {error.strerror}") from None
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
            raise InputError(f"{self._as_given} already has {taken[0]} but is not a sweep's folder; choose another")

    @property
    def _as_given(self) -> str:
        return option_with("--out", self.path)

    def jobs(self) -> list[Job]:
        """All jobs, oldest first. In a copy of a folder, those of the original count as closed."""
        jobs = self._jobs_as_stored()
        for job in filter(self._belongs_to_original, jobs):
            job.ticket.closed = True
        return jobs

    def _jobs_as_stored(self) -> list[Job]:
        return [job for path in sorted(self.path.glob("jobs/*")) if (job := Job.open(path, self.require_lease))]

    def _belongs_to_original(self, job: Job) -> bool:
        if job.ticket.closed or not job.copied:
            return False
        warn_once(f"{self.path} is a copy. The jobs that were submitted for the original are left alone")
        return True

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
        job = Job(self.path / "jobs" / f"j{number:05}-{secrets.token_hex(4)}", ticket, self.require_lease)
        self.require_lease()
        job.path.mkdir(parents=True)
        ticket.place = Place.of(job.path)
        job.save()
        return job

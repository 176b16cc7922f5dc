"""What `sweep` and `campaign` both do before any job: check the study, and freeze it into the output folder."""

import contextlib
import shlex
from collections.abc import Iterator

from pipeline.campaign.guard import signals_noted
from pipeline.errors import InputError
from pipeline.experiment.preflight import inspect
from pipeline.records.campaign import Campaign, Result
from pipeline.records.folder import Folder
from pipeline.records.freeze import freeze
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Job
from pipeline.report.tables import gather
from pipeline.study.load import Grid


def require_fit(grid: Grid, cores_per_node: int | None) -> None:
    """Refuse a study whose experiments can never be placed."""
    for point in grid.points:
        if cores_per_node and (cores := point.study.experiment.cores) > cores_per_node:
            raise InputError(f"experiment.cores = {cores:g} can never fit: a node has {cores_per_node} usable cores")


@contextlib.contextmanager
def driving(
    folder: Folder, grid: Grid, sharing: int, scheduler: str | None, received: list[int]
) -> Iterator[list[Campaign]]:
    """Become the folder's only driver, and give the grid's campaigns, frozen and cleared for another try.

    It can watch the open jobs of one `scheduler`. From then on, signals are noted in `received`.
    """
    sources = inspect(grid)
    folder.create()
    with signals_noted(received), folder.driver.held(f"another driver is at work on {folder.path}"):
        for job in folder.open_jobs():
            if job.ticket.submitted_to != scheduler:
                _require_over(job)
        campaigns = freeze(folder, grid, sources, sharing)
        folder.cancel_mark.unlink(missing_ok=True)
        for campaign in campaigns:
            campaign.reopen()
        yield campaigns


def _require_over(job: Job) -> None:
    """Close a job that this driver could not watch, or refuse to go on beside it."""
    if job.lease.holder() or not (job.ticket.submitted_to == "local" or job.ending()):
        out = shlex.quote(str(job.path.parents[1]))
        raise InputError(
            f"job {job.ticket.id or job.name} may still be at work. To end it: python -m pipeline cancel {out}"
        )
    job.close()


def conclude(folder: Folder) -> dict[str, Result]:
    """Gather the results, as a driver's last act."""
    if folder.cancel_mark.exists():
        for campaign in folder.campaigns.values():
            if campaign.result().status is CampaignStatus.INCOMPLETE:
                campaign.give_up(CampaignStatus.CANCELLED, "cancelled; the same sweep command resumes it")
    return gather(folder)

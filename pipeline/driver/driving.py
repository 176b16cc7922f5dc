"""Taking charge of an output folder as its only driver, and concluding the sweep."""

import contextlib
import shlex
from collections.abc import Iterator

from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.errors import InputError
from pipeline.logs import output_may_close
from pipeline.options import option
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Job
from pipeline.report.gather import Gathered, gather
from pipeline.runtime.guard import signals_noted
from pipeline.runtime.leftovers import reclaim
from pipeline.study.load import Study


@contextlib.contextmanager
def driving(
    folder: Folder,
    study: Study,
    sharing: int,
    scheduler: str | None,
    signals: list[int],
    retry_failed: bool,
    amend: bool = False,
) -> Iterator[list[Campaign]]:
    """Become the folder's only driver, and give the study's campaigns, frozen and cleared for another try.

    It can watch the open jobs of one `scheduler`. From then on, signals are noted in `signals`.
    """
    sources = inspect(study)
    folder.create()
    with output_may_close(), folder.taken(f"another driver is at work on {folder.path}"), signals_noted(signals):
        for job in folder.open_jobs():
            if job.ticket.submitted_to != scheduler:
                _require_over(job)
        folder.require_lease()
        campaigns = freeze(folder, study, sources, sharing, amend)
        folder.cancel_mark.unlink(missing_ok=True)
        if retry_failed:
            _require_no_job_on_failures(folder, campaigns)
        _drop_stale_aborts(folder)
        for campaign in campaigns:
            if retry_failed:
                campaign.retry_failed()
            campaign.reopen()
        yield campaigns


def _require_no_job_on_failures(folder: Folder, campaigns: list[Campaign]) -> None:
    ours = {campaign.id: campaign for campaign in campaigns}
    for job in folder.open_jobs():
        if job.ending():
            continue
        results = [ours[name].result() for name in job.ticket.campaigns if name in ours]
        if any(result.counts[Status.FAILED] for result in results):
            raise InputError(
                f"{option('--retry-failed')}: job {job.label} may still be at work on a campaign with failed runs. "
                "Run the command without that option until the job has ended, or cancel the sweep first"
            )


def _drop_stale_aborts(folder: Folder) -> None:
    for name, experiment in folder.aborts.pending():
        if name not in folder.campaigns or experiment not in folder.campaigns[name].history().unfinished:
            folder.aborts.remove(name, experiment)


def _require_over(job: Job) -> None:
    """Close a job that this driver could not watch, or refuse to go on beside it."""
    may_be_queued = job.ticket.submitted_to != "local" and not job.ending()
    if may_be_queued or job.lease.settled_holder():
        out = shlex.quote(str(job.out))
        raise InputError(f"job {job.label} may still be at work. To end it: python -m pipeline cancel {out}")
    job.close()


def conclude(folder: Folder) -> Gathered:
    """Gather the results, as a driver's last act."""
    folder.require_lease()
    reclaim(folder.path)
    if folder.cancel_mark.exists():
        for campaign in folder.campaigns.values():
            if campaign.result().status is CampaignStatus.INCOMPLETE:
                campaign.give_up(CampaignStatus.CANCELLED, "cancelled; the same sweep command resumes it")
    return gather(folder)

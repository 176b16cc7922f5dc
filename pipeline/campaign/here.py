"""Running a study's campaigns in this allocation, without Parsl."""

from pipeline.campaign.launch import run_job
from pipeline.campaign.machine import usable_cores
from pipeline.campaign.prepare import driving, require_fit
from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause, Shape
from pipeline.report.progress import progress
from pipeline.report.tables import gather
from pipeline.report.terminal import show_results
from pipeline.study.load import Grid


def run_here(grid: Grid, folder: Folder, received: list[int]) -> list[Campaign]:
    """Run the campaigns as one job, until they are over or a signal is `received`, and gather the results."""
    require_fit(grid, usable_cores())
    for job in folder.jobs():
        if not job.ticket.closed and (holder := job.lease.holder()):
            raise InputError(f"job {job.name} is still at work on {folder.path} ({holder})")
    with driving(folder, grid, len(grid.points), received) as campaigns:
        if waiting := [campaign for campaign in campaigns if campaign.unfinished()]:
            job = folder.new_job(waiting, Shape())
            with progress(lambda: waiting) as tick:
                ending = run_job(job, received, tick)
            for campaign in waiting:
                if campaign.unfinished() and ending.cause is not Cause.STOPPED:
                    campaign.give_up(CampaignStatus.FAILED, job.describe_failure(ending.message))
            job.close()
        show_results(gather(folder))
    return campaigns

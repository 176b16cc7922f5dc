"""Running a study's campaigns in this allocation, without Parsl."""

import subprocess

from pipeline.campaign.allocation import current_shape, is_this_node
from pipeline.campaign.launch import run_job
from pipeline.campaign.prepare import conclude, driving, expected_machines, require_environment, require_fit
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause
from pipeline.report.progress import progress
from pipeline.report.terminal import show_results
from pipeline.study.load import Grid


def run_here(
    grid: Grid, folder: Folder, dragon_options: list[str], received: list[int], retry_failed: bool = False
) -> list[Campaign]:
    """Run the campaigns as one job, until they are over or a signal is `received`, and gather the results."""
    shape = current_shape()
    shape.dragon_options = dragon_options
    require_fit(grid, expected_machines(shape, is_this_node(shape)), len(grid.points))
    require_environment(
        grid, shape, lambda test: not subprocess.run(["bash", "-c", test], capture_output=True).returncode
    )
    with driving(folder, grid, len(grid.points), None, received, retry_failed) as campaigns:
        if waiting := [campaign for campaign in campaigns if campaign.unfinished()]:
            job = folder.new_job(waiting, shape)
            with progress(lambda: [job], folder) as tick:
                ending = run_job(job, received, tick)
            for campaign in waiting:
                if campaign.unfinished() and ending.cause is not Cause.STOPPED and not received:
                    campaign.give_up(CampaignStatus.FAILED, job.describe_failure(ending.message))
            job.close()
        show_results(conclude(folder))
    return campaigns

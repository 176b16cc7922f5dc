"""Running a study's campaigns in this allocation, without Parsl."""

import shlex
import subprocess
from collections.abc import Callable

from pipeline.driver.checks import expected_ledger, require_environment, require_fit
from pipeline.driver.driving import conclude, driving
from pipeline.driver.extent import require_extent
from pipeline.driver.launch import run_job
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause
from pipeline.report.progress import progress
from pipeline.report.results import Gathered
from pipeline.report.terminal import show_results
from pipeline.runtime.allocation import current_shape, is_this_node
from pipeline.study.load import Study


def run_in_allocation(
    study: Study,
    folder: Folder,
    dragon_options: list[str],
    signals: list[int],
    retry_failed: bool = False,
    amend: bool = False,
    show: Callable[[Gathered], None] = show_results,
) -> list[Campaign]:
    """Run the campaigns as one job, until they are over or a signal is noted in `signals`, and gather the results."""
    shape = current_shape()
    shape.dragon_options = dragon_options
    ledger = expected_ledger(shape, is_this_node(shape))
    require_fit(study, ledger.machines, len(study.points))
    require_extent(study, folder, ledger, len(study.points), jobs=1)
    require_environment(
        study, shape, lambda test: not subprocess.run(["bash", "-c", test], capture_output=True).returncode
    )
    with driving(folder, study, len(study.points), None, signals, retry_failed, amend) as campaigns:
        options = [f"--dragon-options={shlex.join(dragon_options)}"] if dragon_options else []
        folder.note_invocation(["campaign", *options], campaigns)
        if waiting := [campaign for campaign in campaigns if campaign.unfinished()]:
            job = folder.new_job(waiting, shape)
            with progress(lambda: [job], folder) as tick:
                ending = run_job(job, signals, tick)
            status = CampaignStatus.INCOMPLETE if ending.cause is Cause.STEP_LIMIT else CampaignStatus.FAILED
            for campaign in waiting:
                if campaign.unfinished() and ending.cause is not Cause.STOPPED and not signals:
                    campaign.give_up(status, job.describe_failure(ending.message))
            job.close()
        show(conclude(folder))
    return campaigns

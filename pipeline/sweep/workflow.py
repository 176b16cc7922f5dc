"""The driver: one Parsl task per job, and one that gathers their results."""

import concurrent.futures
import functools
import shlex
import shutil
from collections.abc import Callable, Sequence

import parsl
from parsl.executors import ThreadPoolExecutor

from pipeline.campaign.ledger import Ledger
from pipeline.driver.checks import expected_ledger, require_environment, require_fit
from pipeline.driver.driving import conclude, driving
from pipeline.driver.extent import require_extent
from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.invocation import UNKNOWN_SITE
from pipeline.records.job import Job
from pipeline.report.gather import Gathered
from pipeline.report.progress import progress
from pipeline.report.terminal import say, show_results
from pipeline.study.load import Study
from pipeline.study.site import Site
from pipeline.study.site_options import site_arguments
from pipeline.sweep.cap import require_cap
from pipeline.sweep.executor import JobExecutor, Unfinished
from pipeline.sweep.group import Group, form_groups, shape_of
from pipeline.sweep.model_check import require_model
from pipeline.sweep.submit import SCHEDULERS, as_in_job, build_provider, require_gpus, require_plain_path, submit

TICK_S = 0.1
MIN_PROGRESS_INTERVAL_S = 0.5
PROGRESS_UPDATES_PER_POLL = 10


def ledger_of(site: Site) -> Ledger[None]:
    return expected_ledger(shape_of(site), site.scheduler == "local")


def per_job(site: Site, study: Study) -> int:
    """How many campaigns share a job."""
    if site.campaigns_per_job == "all":
        return len(study.points)
    return min(site.campaigns_per_job, len(study.points))


def require_submittable(site: Site, study: Study, folder: Folder) -> None:
    """Raise InputError for whatever can be seen to be wrong without asking the scheduler."""
    site.require_account()
    site.jobs_in_flight()
    build_provider(site)
    require_plain_path(site, folder.path)
    require_cap(site, folder)
    require_gpus(site, study)
    require_fit(study, ledger_of(site).machines, per_job(site, study))


def require_commands(site: Site) -> None:
    if missing := [name for name in SCHEDULERS[site.scheduler].commands if not shutil.which(name)]:
        raise InputError(
            f"site {site.name} needs {', '.join(missing)}, which is not on PATH. "
            "Run this on the cluster's login node, or add --dry-run to see the job scripts."
        )


def require_job_programs(site: Site, study: Study) -> None:
    """Look for the study's programs and key as a job would, after the site's set-up."""
    require_environment(study, shape_of(site), lambda test: as_in_job(site, test).code == 0)
    require_model(site, study)


def run_sweep(
    site: Site,
    study: Study,
    folder: Folder,
    signals: list[int],
    accepted: Callable[[], None] = lambda: None,
    retry_failed: bool = False,
    show: Callable[[Gathered], None] = show_results,
    amend: bool = False,
) -> list[Campaign]:
    """Drive the sweep until it is over, is cancelled or a signal is noted in `signals`, and gather the results.

    `accepted` is called once the study has passed every check, before anything is submitted.
    """
    require_submittable(site, study, folder)
    require_extent(study, folder, ledger_of(site), per_job(site, study), site.jobs_in_flight())
    require_commands(site)
    require_gpus(site, study, asking=SCHEDULERS[site.scheduler]())
    require_job_programs(site, study)
    size = per_job(site, study)
    with driving(folder, study, size, site.scheduler, signals, retry_failed, amend) as campaigns:
        folder.note_invocation(["sweep", *(site_arguments(site) or [UNKNOWN_SITE])], campaigns)
        accepted()
        show(_run_groups(site, folder, form_groups(site, folder, campaigns, size), signals))
    left = folder.open_jobs()
    if left and not folder.cancel_mark.exists():
        say(
            f"\nStill in the scheduler: job {', '.join(job.label for job in left)}. The same command "
            f"re-attaches. To end them: python -m pipeline cancel {shlex.quote(str(folder.path))}"
        )
    return campaigns


def _run_groups(site: Site, folder: Folder, groups: list[Group], signals: list[int]) -> Gathered:
    scheduler = SCHEDULERS[site.scheduler]()

    def stopping() -> bool:
        folder.require_lease()
        return bool(signals) or folder.cancel_mark.exists()

    executor = JobExecutor(site, scheduler, functools.partial(submit, site, scheduler), stopping)
    config = parsl.Config(
        executors=[executor, ThreadPoolExecutor(label="driver", max_threads=1)],
        retry_handler=_retry_cost,
        run_dir=str(folder.path / "parsl"),
        strategy="none",
        initialize_logging=False,
    )
    with parsl.DataFlowKernel(config) as kernel:
        run_job = parsl.python_app(_next_job, data_flow_kernel=kernel, executors=[executor.label])
        gather_results = parsl.python_app(_gather, data_flow_kernel=kernel, executors=["driver"])
        tasks = [run_job(group) for group in groups]
        gathering = gather_results(folder, inputs=tasks)
        interval_s = max(MIN_PROGRESS_INTERVAL_S, site.poll_s / PROGRESS_UPDATES_PER_POLL)
        with progress(executor.jobs, folder, interval_s) as tick:
            acknowledged = False
            while not concurrent.futures.wait([gathering], TICK_S).done:
                if signals and not acknowledged:
                    say("Stopping, and writing the results so far.")
                    acknowledged = True
                tick()
        for task in tasks:
            task.result()  # Raises the task's own error, where `gathering` would only say that a dependency failed.
        gathered: Gathered = gathering.result()
    return gathered


def _retry_cost(error: Exception, _task: object) -> float:
    """Parsl's budget for retries is zero, so it retries only what costs nothing."""
    return 0 if isinstance(error, Unfinished) else 1


def _next_job(group: Group) -> Job:
    return group.next_job()


def _gather(folder: Folder, inputs: Sequence[None] = ()) -> Gathered:
    return conclude(folder)

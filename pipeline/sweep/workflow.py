"""The driver: one Parsl task per job, and one that gathers their results."""

import concurrent.futures
import shlex
import shutil
from collections.abc import Callable, Sequence
from typing import TypeVar

import parsl
from parsl.executors import ThreadPoolExecutor

from pipeline.driver.checks import expected_machines, require_environment, require_fit
from pipeline.driver.driving import conclude, driving
from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.job import Job
from pipeline.report.gather import Gathered
from pipeline.report.progress import progress
from pipeline.report.terminal import say, show_results
from pipeline.runtime.machine import Machine
from pipeline.study.load import Study
from pipeline.study.site import Site
from pipeline.sweep.executor import JobExecutor, Unfinished
from pipeline.sweep.group import Group, shape_of
from pipeline.sweep.submit import SCHEDULERS, as_in_job, build_provider, require_plain_path

T = TypeVar("T")


def machines_of(site: Site) -> list[Machine]:
    return expected_machines(shape_of(site), site.scheduler == "local")


def per_job(site: Site, study: Study) -> int:
    return len(study.points) if site.campaigns_per_job == "all" else min(site.campaigns_per_job, len(study.points))


def packed(items: list[T], size: int) -> list[list[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def require_submittable(site: Site, study: Study, folder: Folder) -> None:
    """Raise InputError for whatever can be seen to be wrong without asking the scheduler."""
    site.require_account()
    site.jobs_in_flight()
    build_provider(site)
    require_plain_path(site, folder.path)
    require_fit(study, machines_of(site), per_job(site, study))


def require_commands(site: Site) -> None:
    if missing := [name for name in SCHEDULERS[site.scheduler].commands if not shutil.which(name)]:
        raise InputError(
            f"site {site.name} needs {', '.join(missing)}, which is not on PATH. "
            "Run this on the cluster's login node, or add --dry-run to see the job scripts."
        )


def require_job_programs(site: Site, study: Study) -> None:
    """Look for the study's programs and key as a job would, after the site's set-up."""
    require_environment(study, shape_of(site), lambda test: as_in_job(site, test)[0] == 0)


def run_sweep(
    site: Site,
    study: Study,
    folder: Folder,
    signals: list[int],
    accepted: Callable[[], None] = lambda: None,
    retry_failed: bool = False,
) -> list[Campaign]:
    """Drive the sweep until it is over, is cancelled or a signal is noted in `signals`, and gather the results.

    `accepted` is called once the study has passed every check, before anything is submitted.
    """
    require_submittable(site, study, folder)
    require_commands(site)
    require_job_programs(site, study)
    with driving(folder, study, per_job(site, study), site.scheduler, signals, retry_failed) as campaigns:
        accepted()
        executor = JobExecutor(site, lambda: bool(signals) or folder.cancel_mark.exists())
        config = parsl.Config(
            executors=[executor, ThreadPoolExecutor(label="driver", max_threads=1)],
            retry_handler=lambda error, _: 0 if isinstance(error, Unfinished) else 1,
            run_dir=str(folder.path / "parsl"),
            strategy="none",
            initialize_logging=False,
        )
        with parsl.DataFlowKernel(config) as kernel:
            run_job = parsl.python_app(_next_job, data_flow_kernel=kernel, executors=[executor.label])
            gather_results = parsl.python_app(_gather, data_flow_kernel=kernel, executors=["driver"])
            jobs = [run_job(group) for group in _groups(site, folder, campaigns, per_job(site, study))]
            gathered = gather_results(folder, inputs=jobs)
            with progress(executor.jobs, folder, max(0.5, site.poll_s / 10)) as tick:
                while not concurrent.futures.wait([gathered], 0.1).done:
                    tick()
            for job in jobs:
                job.result()
            show_results(gathered.result())
    if (left := folder.open_jobs()) and not folder.cancel_mark.exists():
        say(
            f"\nStill in the scheduler: job {', '.join(job.ticket.id or job.name for job in left)}. The same command "
            f"re-attaches. To end them: python -m pipeline cancel {shlex.quote(str(folder.path))}"
        )
    return campaigns


def _next_job(group: Group) -> Job:
    return group.next_job()


def _gather(folder: Folder, inputs: Sequence[None] = ()) -> Gathered:
    return conclude(folder)


def _groups(site: Site, folder: Folder, campaigns: list[Campaign], size: int) -> list[Group]:
    """The jobs that an earlier driver left open, and then the campaigns that need a new one."""
    left = folder.open_jobs()
    taken = {name for job in left for name in job.ticket.campaigns}
    waiting = [campaign for campaign in campaigns if campaign.id not in taken and campaign.unfinished()]
    return [
        *(Group(site, folder, [folder.campaigns[name] for name in job.ticket.campaigns], job) for job in left),
        *(Group(site, folder, pack) for pack in packed(waiting, size)),
    ]

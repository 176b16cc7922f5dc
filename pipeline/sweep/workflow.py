"""The driver: one Parsl task per job, and one that gathers their results."""

import concurrent.futures
from collections.abc import Sequence

import parsl
from parsl.executors import ThreadPoolExecutor

from pipeline.campaign.machine import usable_cores
from pipeline.campaign.prepare import driving, require_fit
from pipeline.records.campaign import Campaign, Result
from pipeline.records.folder import Folder
from pipeline.records.job import Job, Shape
from pipeline.report.progress import progress
from pipeline.report.tables import gather
from pipeline.report.terminal import show_results
from pipeline.study.load import Grid
from pipeline.study.site import Site
from pipeline.sweep.executor import JobExecutor, Unfinished
from pipeline.sweep.group import Group
from pipeline.sweep.local import Local


def run_sweep(site: Site, grid: Grid, folder: Folder, received: list[int]) -> list[Campaign]:
    """Drive the sweep until it is over or a signal is `received`, and gather the results."""
    require_fit(grid, min(usable_cores(), site.cores_per_node or usable_cores()))
    per_job = len(grid.points) if site.campaigns_per_job == "all" else min(site.campaigns_per_job, len(grid.points))
    with driving(folder, grid, per_job, received) as campaigns:
        executor = JobExecutor(site, Local())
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
            jobs = [run_job(group) for group in _groups(site, folder, campaigns, per_job)]
            gathered = gather_results(folder, inputs=jobs)
            with progress(executor.running) as tick:
                while not concurrent.futures.wait([gathered], 0.1).done:
                    executor.stopping = bool(received)
                    tick()
            for job in jobs:
                job.result()
            show_results(gathered.result())
    return campaigns


def _next_job(group: Group) -> Job:
    return group.next_job()


def _gather(folder: Folder, inputs: Sequence[None] = ()) -> dict[str, Result]:
    return gather(folder)


def _groups(site: Site, folder: Folder, campaigns: list[Campaign], per_job: int) -> list[Group]:
    """The jobs that an earlier driver left open, and then the campaigns that need a new one."""
    shape = Shape(cores_per_node=site.cores_per_node)
    left = [job for job in folder.jobs() if not job.ticket.closed]
    members = [[folder.campaigns[name] for name in job.ticket.campaigns] for job in left]
    taken = {name for job in left for name in job.ticket.campaigns}
    waiting = [campaign for campaign in campaigns if campaign.id not in taken and campaign.unfinished()]
    packs = [waiting[first : first + per_job] for first in range(0, len(waiting), per_job)]
    return [
        *(Group(folder, pack, shape, site.max_continuations, job) for pack, job in zip(members, left, strict=True)),
        *(Group(folder, pack, shape, site.max_continuations) for pack in packs),
    ]

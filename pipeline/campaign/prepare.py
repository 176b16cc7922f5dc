"""What `sweep` and `campaign` both do before any job: check the study, and freeze it into the output folder."""

import contextlib
import shlex
from collections.abc import Callable, Iterator

from pipeline.campaign.guard import signals_noted
from pipeline.campaign.ledger import Ledger
from pipeline.campaign.leftovers import reclaim
from pipeline.campaign.machine import Machine, numbered, survey
from pipeline.campaign.orders import without_service_gpus
from pipeline.errors import InputError
from pipeline.experiment.gpus import has_gpu_device
from pipeline.experiment.preflight import inspect
from pipeline.llm.key import read_key
from pipeline.llm.needs import service_for
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.freeze import freeze
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Job, Shape
from pipeline.report.gather import Gathered, gather
from pipeline.study.load import Grid

UNKNOWN = 1024


def expected_machines(shape: Shape, here: bool) -> list[Machine]:
    """The nodes that a job will have, as far as can be told. What cannot is taken to be plenty."""
    if here:
        machine = survey(shape.cores_per_node, shape.gpus_per_node, numbered(UNKNOWN if has_gpu_device() else 0))
        return [machine]
    gpus = numbered(UNKNOWN if shape.gpus_per_node is None else shape.gpus_per_node)
    return [Machine("", shape.cores_per_node or UNKNOWN, gpus)] * shape.nodes


def require_fit(grid: Grid, machines: list[Machine], per_job: int) -> None:
    """Refuse a study whose experiments or model can never be placed, or whose key cannot be read."""
    studies = [point.study for point in grid.points]
    for llm in {study.llm.api_key_file: study.llm for study in studies if study.uses_llm}.values():
        if llm.api_key_file:
            read_key(llm, grid.base)
    services = [service_for(studies[first : first + per_job]) for first in range(0, len(studies), per_job)]
    if largest := max(filter(None, services), key=lambda llm: llm.service_gpus, default=None):
        machines = [without_service_gpus(machines[0], largest), *machines[1:]]
    solvers = (point.study.experiment for point in grid.points)
    for solver in {(solver.cores, solver.ranks, solver.gpus): solver for solver in solvers}.values():
        Ledger[None](machines).capacity(solver)


def programs(grid: Grid, shape: Shape) -> dict[str, str]:
    """The programs and launchers that runs will look for outside their own folder, each with its setting."""
    solvers = [point.study.experiment for point in grid.points]
    names = {solver.program: "command" for solver in solvers if solver.command}
    names |= {shlex.split(solver.launcher or shape.mpi_launcher)[0]: "command" for solver in solvers if solver.ranks}
    names |= {shlex.split(line)[0]: "setup" for solver in solvers for line in solver.setup}
    return {name: key for name, key in names.items() if "{" not in name and (name.startswith("/") or "/" not in name)}


def require_environment(grid: Grid, shape: Shape, succeeds: Callable[[str], bool]) -> None:
    """Refuse a study whose jobs will lack a program or a key. `succeeds` tries a shell command as a job would."""
    for name in {point.study.llm.api_key_env for point in grid.points if point.study.uses_llm} - {None}:
        if not succeeds(f'test -n "${name}"'):
            raise InputError(f"llm.api_key_env: {name} will not be set in the job. Under PBS, use llm.api_key_file.")
    for name, setting in sorted(programs(grid, shape).items()):
        if not succeeds(f"command -v {shlex.quote(name)}"):
            hint = f" To run the one beside the study, write ./{name}" if (grid.base / name).is_file() else ""
            raise InputError(f"experiment.{setting}: there is no program {name} on the job's PATH.{hint}")


@contextlib.contextmanager
def driving(
    folder: Folder, grid: Grid, sharing: int, scheduler: str | None, received: list[int], retry_failed: bool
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
        if not job.ending() and any(
            ours[name].result().counts["failed"] for name in ours.keys() & job.ticket.campaigns
        ):
            raise InputError(
                f"--retry-failed: job {job.ticket.id or job.name} may still be at work on a campaign with failed runs. "
                "Run the command without that option until the job has ended, or cancel the sweep first"
            )


def _drop_stale_aborts(folder: Folder) -> None:
    for name, experiment in folder.aborts.standing():
        if name not in folder.campaigns or experiment not in folder.campaigns[name].history().pending:
            folder.aborts.remove(name, experiment)


def _require_over(job: Job) -> None:
    """Close a job that this driver could not watch, or refuse to go on beside it."""
    if job.lease.holder() or not (job.ticket.submitted_to == "local" or job.ending()):
        out = shlex.quote(str(job.out))
        raise InputError(
            f"job {job.ticket.id or job.name} may still be at work. To end it: python -m pipeline cancel {out}"
        )
    job.close()


def conclude(folder: Folder) -> Gathered:
    """Gather the results, as a driver's last act."""
    reclaim(folder.path)
    if folder.cancel_mark.exists():
        for campaign in folder.campaigns.values():
            if campaign.result().status is CampaignStatus.INCOMPLETE:
                campaign.give_up(CampaignStatus.CANCELLED, "cancelled; the same sweep command resumes it")
    return gather(folder)

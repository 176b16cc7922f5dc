"""`abort`: a person stops one run."""

import time
from argparse import ArgumentParser, Namespace

from pipeline.cli import common
from pipeline.errors import InputError, PipelineError
from pipeline.records.experiment import Experiment
from pipeline.records.folder import Folder
from pipeline.records.history import History

TIMEOUT_S = 60


def add_arguments(parser: ArgumentParser) -> None:
    common.add_folder(parser)
    parser.add_argument("campaign", metavar="CAMPAIGN")
    parser.add_argument("experiment", metavar="EXPERIMENT", help="such as it1-e0")


def run(options: Namespace) -> int:
    ended = abort_run(options.folder, options.campaign, options.experiment)
    if ended is None:
        print(f"{options.experiment} will be aborted when a job takes up {options.campaign}")
    else:
        print(f"{ended.id} is {ended.status.value}, after {ended.steps} steps")
    return 0


def abort_run(folder: Folder, name: str, experiment: str) -> Experiment | None:
    """Ask for a planned run to be aborted. Returns its record, or None if the request waits for a later job."""
    campaign = folder.named(name)
    journal = campaign.journal()
    history = History(campaign.spec, journal, campaign.frozen.amendments)
    if experiment not in history.unfinished:
        pending = ", ".join(history.unfinished) or "none"
        raise InputError(f"{experiment} is neither running nor waiting in {name}. These are: {pending}")
    folder.aborts.add(name, experiment)
    jobs = [job for job in folder.open_jobs() if name in job.ticket.campaigns]
    deadline = time.monotonic() + TIMEOUT_S + campaign.spec.experiment.grace_s
    while experiment in history.unfinished:
        at_work = any(job.lease.holder() for job in jobs)
        time.sleep(0.1)
        history.update(journal)
        if experiment in history.unfinished and not at_work:
            return None
        if time.monotonic() > deadline:
            raise PipelineError(f"the job has not ended {experiment} yet; the request stands")
    folder.aborts.remove(name, experiment)
    return history.result_of(experiment)

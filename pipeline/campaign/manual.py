"""`abort`: a person stops one run."""

import time

from pipeline.errors import InputError, PipelineError
from pipeline.records.experiment import Experiment
from pipeline.records.folder import Folder
from pipeline.records.history import History

TIMEOUT_S = 60


def abort_run(folder: Folder, name: str, experiment: str) -> Experiment:
    """Have the supervisor abort a run that is live or waiting for a slot, and return its record."""
    campaign = folder.named(name)
    journal = campaign.journal()
    history = History(campaign.study, journal)
    jobs = [job for job in folder.open_jobs() if name in job.ticket.campaigns and job.lease.holder()]
    if not jobs:
        raise InputError(f"campaign {name} is not running")
    if not (candidate := history.pending.get(experiment)):
        raise InputError(f"{experiment} is not running in {name}. These are: {', '.join(history.pending) or 'none'}")
    jobs[-1].request_abort(name, experiment)
    deadline = time.monotonic() + TIMEOUT_S + campaign.study.experiment.grace_s
    while experiment in history.pending:
        if time.monotonic() > deadline:
            raise PipelineError(f"the job has not ended {experiment} yet; the request stands")
        time.sleep(0.1)
        history.update(journal)
    return history.finished([candidate])[0]

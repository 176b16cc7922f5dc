"""A job without Dragon, for testing what is around it. It takes its lease, journals made-up runs, and ends.

As a program it is given a job script's real command line. It then finishes its campaigns at once, unless their
parameter `mode` is "waits" or "hangs": such a job finishes no run, and stops at SIGTERM.
"""

import argparse
import shlex
import signal
import sys
from pathlib import Path

from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.folder import Folder
from pipeline.records.job import Cause, Job
from pipeline.records.journal import Entry, Writer

# For a site's worker_init. A job script ends with `exec COMMAND`, which this shell function takes over.
WORKER_INIT = f'exec() {{ builtin exec {shlex.join([sys.executable, "-P", __file__])} "$@"; }}'


def run_round(campaign):
    """Journal the next round of an unfinished campaign, with every run done."""
    number = len(campaign.history().rounds)
    size = campaign.spec.campaign.candidates
    planned = [Candidate(round=number, index=index, params={"x": 0.5}, proposer="test") for index in range(size)]
    metrics = dict.fromkeys(campaign.spec.watched, 1.0)
    runs = [Experiment(**dict(each), status=Status.DONE, score=1.0, reports=1, metrics=metrics) for each in planned]
    Writer(campaign.journal_path).append(Entry(planned=planned), *(Entry(ended=run) for run in runs))


def run_job(job):
    folder = Folder(job.out)
    for campaign in (folder.campaigns[name] for name in job.ticket.campaigns):
        if campaign.spec.parameters["mode"].value in ("waits", "hangs"):
            signal.sigwait([signal.SIGTERM])
            return Cause.STOPPED
        while campaign.unfinished():
            run_round(campaign)
    return Cause.FINISHED


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", type=Path)
    parser.add_argument("--job")
    options, _ = parser.parse_known_args()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Before the lease shows that we are here.
    job = Job.open(options.out / "jobs" / options.job)
    with job.lease.held(f"job {job.name} is already running"):
        ending = job.end(run_job(job))
    return 0 if ending.cause is Cause.FINISHED else 1


if __name__ == "__main__":
    sys.exit(main())

"""Slurm."""

import os
from typing import Any

from parsl.providers import SlurmProvider

from pipeline.records.job import Job
from pipeline.sweep.scheduler import JobStatus, Scheduler, State, call

# Any other state means that the job is still there.
_STATES = {
    "PENDING": State.QUEUED,
    "COMPLETED": State.ENDED,
    "FAILED": State.ENDED,
    "OUT_OF_MEMORY": State.ENDED,
    "DEADLINE": State.ENDED,
    "TIMEOUT": State.TIMED_OUT,
    "CANCELLED": State.CANCELLED,
    "PREEMPTED": State.EVICTED,
    "NODE_FAIL": State.EVICTED,
    "BOOT_FAIL": State.EVICTED,
}
# Without EnforcePartLimits, Slurm accepts such a job and lets it wait for ever.
_HOPELESS = ("PartitionTimeLimit", "PartitionConfig", "PerJobLimit", "InvalidAccount", "InvalidQOS")


class Slurm(Scheduler):
    name = "slurm"
    commands = ("sbatch", "squeue", "scancel")
    provider = SlurmProvider
    try_later = r"(Max|Grp)SubmitJob|Unable to contact slurm controller|temporarily"
    in_doubt = r"Socket timed out|Zero Bytes were transmitted"

    def adapt(self, provider: Any) -> None:
        provider.scheduler_options += "#SBATCH --no-requeue\n"  # The driver decides whether a job runs again.

    def look(self, jobs: list[Job]) -> dict[str, JobStatus]:
        # By user and name, not by id: that also finds a job whose id was never recorded.
        query = ["--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"]
        code, listing, _ = call(["squeue", *_cluster(jobs), *query])
        if code:
            return {}
        known = _job_statuses(listing)
        if purged := [job.ticket.id for job in jobs if job.name not in known and job.ticket.id]:
            query = ["-XnP", f"--jobs={','.join(purged)}", "--format=jobid,state,exitcode,jobname%100"]
            accounted = _job_statuses(call(["sacct", *_cluster(jobs), *query])[1])
            known |= {name: seen for name, seen in accounted.items() if name not in known and not seen.in_queue}
        return {job.name: known.get(job.name, JobStatus(State.UNKNOWN)) for job in jobs}

    def cancel(self, jobs: list[Job]) -> None:
        if ids := [job.ticket.id for job in jobs if job.ticket.id]:
            call(["scancel", *_cluster(jobs), *ids])


def _cluster(jobs: list[Job]) -> list[str]:
    clusters = sorted({job.ticket.cluster for job in jobs if job.ticket.cluster})
    return [f"--clusters={','.join(clusters)}"] if clusters else []


def _job_statuses(listing: str) -> dict[str, JobStatus]:
    statuses = {}
    for fields in (line.split("|", 3) for line in listing.splitlines()):
        if len(fields) == 4:
            job_id, word, detail, name = fields
            state = _STATES.get(word.partition(" ")[0], State.RUNNING)
            if state is State.QUEUED and detail.endswith(_HOPELESS):
                state = State.STUCK
            words = word if detail in ("None", "") else f"{word} ({detail})"
            statuses[name.partition(".")[0]] = JobStatus(state, words, job_id)
    return statuses

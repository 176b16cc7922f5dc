"""Deciding when a job is really gone. One answer proves little: schedulers forget, and shared files lag."""

from collections import Counter

from pipeline.records.job import Job
from pipeline.sweep.scheduler import JobStatus, Scheduler, State, script_users

CONFIRMATIONS = 3


class Watcher:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._doubts: Counter[str] = Counter()
        self._stuck: dict[str, JobStatus] = {}
        self.last: dict[str, JobStatus] = {}
        self.seen_alive: set[str] = set()

    def doubtful(self, job: Job) -> bool:
        """Whether the job seems to have ended, which is still to be confirmed."""
        return self._doubts[job.name] > 0

    def gone(self, jobs: list[Job]) -> dict[str, JobStatus]:
        """Ask the scheduler once, record any id that was missing, and return the jobs that have left it."""
        submitting = script_users([job for job in jobs if job.ticket.id is None])
        statuses = self._scheduler.look(jobs)
        gone = {}
        for job in jobs:
            status = statuses.get(job.name)
            if status:
                self._note(job, status)
            if job.name not in submitting and self._is_gone(job, status):
                gone[job.name] = self._stuck.get(job.name) or status or JobStatus(State.UNKNOWN)
                if not job.ending():
                    job.request_stop()  # Should it start after all, it ends at once.
        return gone

    def _note(self, job: Job, status: JobStatus) -> None:
        self.last[job.name] = status
        if status.id and not job.ticket.id:
            job.ticket.id = status.id
            job.save()
        if status.in_queue:
            self.seen_alive.add(job.name)
        if status.state is State.STUCK:
            self._stuck[job.name] = status
            self._scheduler.cancel([job])

    def _is_gone(self, job: Job, status: JobStatus | None) -> bool:
        certain = status is not None and status.state is not State.UNKNOWN
        if (status and status.in_queue) or (not certain and job.lease.holder()):
            self._doubts[job.name] = 0
            return False
        if status is None and not job.lease.ever_held():
            return False  # A failed query is no answer, and the job itself has shown no sign of life or death.
        if status and (job.ending() or not job.script_name):
            return True
        self._doubts[job.name] += 1
        return self._doubts[job.name] >= CONFIRMATIONS - certain

"""Deciding when a job is really gone. One answer proves little: schedulers forget, and shared files lag."""

from collections import Counter

from pipeline.records.job import Job
from pipeline.sweep.scheduler import JobStatus, Scheduler, State

# How many polls must agree before a job that wrote no ending counts as gone.
POLLS_IF_SAID_TO_HAVE_ENDED = 2
POLLS_IF_UNKNOWN = 3


class Watcher:
    """Asks the scheduler about jobs, and remembers its answers by job name."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._polls_missed: Counter[str] = Counter()
        self._stuck: dict[str, JobStatus] = {}
        self.last_status: dict[str, JobStatus] = {}
        self.seen_alive: set[str] = set()

    def doubtful(self, job: Job) -> bool:
        """Whether the job seems to have ended, which is still to be confirmed."""
        return self._polls_missed[job.name] > 0

    def gone(self, jobs: list[Job]) -> dict[str, JobStatus]:
        """Ask the scheduler once, record any id that was missing, and return the jobs that have left it."""
        being_submitted = self._scheduler.being_submitted(jobs)
        statuses = self._scheduler.look(jobs)
        gone = {}
        for job in jobs:
            status = statuses.get(job.name)
            if status:
                self._note(job, status)
            if job.name not in being_submitted and self._is_gone(job, status):
                gone[job.name] = self._stuck.get(job.name) or status or JobStatus(State.UNKNOWN)
                if not job.ending():
                    job.request_stop()  # Should it start after all, it ends at once.
        return gone

    def _note(self, job: Job, status: JobStatus) -> None:
        self.last_status[job.name] = status
        if status.id and not job.ticket.id:
            job.ticket.id = status.id
            job.save()
        if status.in_queue:
            self.seen_alive.add(job.name)
        if status.state is State.STUCK:
            self._stuck[job.name] = status
            self._scheduler.cancel([job])

    def _is_gone(self, job: Job, status: JobStatus | None) -> bool:
        if status and status.in_queue:
            self._polls_missed[job.name] = 0
            return False
        said_to_have_ended = status is not None and status.state is not State.UNKNOWN
        if not said_to_have_ended and job.lease.holder():
            self._polls_missed[job.name] = 0
            return False
        if status is None and not job.lease.ever_held():
            return False  # A failed query is no answer, and the job itself has shown no sign of life or death.
        if status and (job.ending() or not job.script_name):
            return True  # It says so itself, or it was never submitted.
        self._polls_missed[job.name] += 1
        needed = POLLS_IF_SAID_TO_HAVE_ENDED if said_to_have_ended else POLLS_IF_UNKNOWN
        return self._polls_missed[job.name] >= needed

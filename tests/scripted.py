"""A scheduler in memory, and a driver that steps the real JobExecutor against it on a clock of its own."""

import contextlib
from collections import deque
from dataclasses import dataclass, field

from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.folder import Folder
from pipeline.records.job import Cause, Job
from pipeline.study.load import Study, SweepPoint
from pipeline.study.site import Site
from pipeline.sweep.executor import JobExecutor, Unfinished
from pipeline.sweep.group import Group, form_groups
from pipeline.sweep.scheduler import JobStatus, Scheduler, State
from pipeline.sweep.submit import Rejected, TryLater
from tests.quick_job import run_round
from tests.support import spec

POLL_S = 30


class DriverKilled(BaseException):
    """The driver dies in a submit command that has reached the scheduler. No `except Exception` sees that."""


@dataclass
class ScriptedJob:
    """A job as the scheduler has it. It does only what a test tells it to."""

    id: str
    job: Job
    campaigns: list
    state: State = State.QUEUED
    words: str = ""
    lease: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @property
    def status(self):
        return JobStatus(self.state, self.words, self.id)

    @property
    def unfinished(self):
        return [campaign for campaign in self.campaigns if campaign.unfinished()]

    def start(self):
        self.state = State.RUNNING
        self.lease.enter_context(self.job.lease.held("the job is already running"))
        return self

    def work(self):
        """Run one round of each campaign."""
        for campaign in self.unfinished:
            run_round(campaign)
        return self

    def finish(self):
        while self.unfinished:
            self.work()
        self.leave(State.ENDED, Cause.FINISHED)

    def leave(self, state, cause=None, words=""):
        """Leave the queue. Without a `cause` the job writes no ending, as if it was killed."""
        if cause:
            self.job.end(cause)
        self.lease.close()
        self.state = state
        self.words = words


class ScriptedScheduler(Scheduler):
    """It answers truly, unless told otherwise.

    `answers` say what the next submissions meet: "rejected", "later", "unclear" (the job exists), "lost" (unclear, and
    it does not) or "killed" (the job exists, and the driver dies). While `down`, queries fail. It denies knowing the
    jobs whose ids are in `forgotten`.
    """

    name = "scripted"

    def __init__(self, folder, clock):
        self.folder = folder
        self.clock = clock
        self.jobs = []
        self.answers = deque()
        self.down = False
        self.forgotten = set()
        self.submit_commands = set()  # The names of the jobs whose submit command is still running.
        self.submit_times = []
        self.look_times = []
        self.told = {}  # By id, the last state that the driver was given.

    def live(self):
        return [job for job in self.jobs if job.status.in_queue]

    def submit(self, job):
        self.submit_times.append(self.clock())
        answer = self.answers.popleft() if self.answers else "accepted"
        (job.path / f"{job.name}.script").touch()
        if answer == "rejected":
            raise Rejected("no such queue")
        if answer == "later":
            raise TryLater("too many jobs")
        if answer == "lost":
            return None
        accepted = self.accept(job)
        if answer == "killed":
            raise DriverKilled
        return None if answer == "unclear" else accepted.id

    def accept(self, job):
        campaigns = [self.folder.campaigns[name] for name in job.ticket.campaigns]
        self.jobs.append(ScriptedJob(str(len(self.jobs)), Job.open(job.path), campaigns))
        return self.jobs[-1]

    def look(self, jobs):
        self.look_times.append(self.clock())
        if self.down:
            return {}
        known = {each.job.name: each.status for each in self.jobs if each.id not in self.forgotten}
        statuses = {job.name: known.get(job.name, JobStatus(State.UNKNOWN)) for job in jobs}
        self.told.update({status.id: status.state for status in statuses.values() if status.id})
        return statuses

    def cancel(self, jobs):
        names = {job.name for job in jobs}
        for each in self.live():
            if each.job.name not in names:
                continue
            if each.job.ticket.submitted_to == "local":
                each.job.request_stop()
            else:
                each.leave(State.CANCELLED)

    def adapt(self, provider):
        raise AssertionError("this scheduler has no provider")

    def being_submitted(self, jobs):
        return self.submit_commands


class Driver:
    """What `run_sweep` and Parsl do around a JobExecutor. Each campaign has `rounds` rounds of one run."""

    def __init__(self, out, campaigns=1, rounds=2, per_job=1, scheduler="slurm", **settings):
        self.site = Site(name="test", scheduler=scheduler, provider=lambda site: None, poll_s=POLL_S, **settings)
        self.folder = Folder(out)
        self.per_job = per_job
        points = [
            SweepPoint({"campaign.seed": seed}, spec(campaign={"seed": seed, "rounds": rounds, "candidates": 1}))
            for seed in range(campaigns)
        ]
        self.campaigns = freeze(self.folder, Study("study", out, points), [Sources()] * campaigns, per_job)
        self.now = 0.0
        self.scheduler = ScriptedScheduler(self.folder, lambda: self.now)
        self.restart()

    def restart(self):
        """Abandon the executor, as if the driver was killed, and run the same command again."""
        self.stopping = False
        self.executor = JobExecutor(
            self.site, self.scheduler, self.scheduler.submit, lambda: self.stopping, lambda: self.now
        )
        for campaign in self.campaigns:
            campaign.reopen()
        groups = form_groups(self.site, self.folder, self.campaigns, self.per_job)
        self.tasks = {group: self.executor.submit(Group.next_job, {}, group) for group in groups}

    def step(self, seconds=POLL_S):
        """Let time pass, take one step, and retry tasks as Parsl does. Raises the error of a task that has failed."""
        self.now += seconds
        self.executor.step()
        for group, future in list(self.tasks.items()):
            if not future.done():
                continue
            del self.tasks[group]
            try:
                future.result()
            except Unfinished:
                self.tasks[group] = self.executor.submit(Group.next_job, {}, group)

    def steps(self, count, seconds=POLL_S):
        for _ in range(count):
            self.step(seconds)

    def next_job(self):
        """Step until the scheduler has one more job, and give that."""
        before = len(self.scheduler.jobs)
        self.step_until(lambda: len(self.scheduler.jobs) > before)
        return self.scheduler.jobs[before]

    def run_out(self, seconds=POLL_S):
        """Step until every task is over, and give the campaigns' results."""
        self.step_until(lambda: not self.tasks, seconds)
        return [campaign.result() for campaign in self.campaigns]

    def step_until(self, condition, seconds=POLL_S):
        for _ in range(100):
            if condition():
                return
            self.step(seconds)
        raise AssertionError("not true within 100 steps")

    def close(self):
        for job in self.scheduler.jobs:
            job.lease.close()

"""A Parsl executor on which one task is one job. A single thread makes all calls to the scheduler."""

import functools
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from parsl.executors.base import ParslExecutor

from pipeline.errors import PipelineError
from pipeline.records.campaign import Campaign
from pipeline.records.job import Job
from pipeline.report.terminal import say
from pipeline.study.site import Site
from pipeline.sweep.group import Group
from pipeline.sweep.scheduler import Scheduler
from pipeline.sweep.submit import submit

TICK_S = 0.05


class Unfinished(PipelineError):
    """The job ended with work left. Parsl retries the task, which submits the next job."""


@dataclass
class _Task:
    group: Group
    next_job: Callable[[], Job]
    future: Future[None]


class JobExecutor(ParslExecutor):
    """Runs tasks that take a Group and return its next Job. A task is over when that job has left the scheduler."""

    label = "jobs"

    def __init__(self, site: Site, scheduler: Scheduler) -> None:
        super().__init__()
        self._site = site
        self._scheduler = scheduler
        self._waiting: deque[_Task] = deque()
        self._active: dict[str, tuple[_Task, Job]] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._poll_due = 0.0
        self.stopping = False

    def start(self) -> None:
        self._thread.start()

    def submit(self, func: Callable[..., Any], resource_specification: Any, *args: Any, **kwargs: Any) -> Future[None]:
        task = _Task(args[0], functools.partial(func, *args, **kwargs), Future())
        self._waiting.append(task)  # Parsl holds a lock here, so the work is left to our thread.
        return task.future

    def shutdown(self) -> None:
        self._closed.set()
        self._thread.join()
        super().shutdown()

    def monitor_resources(self) -> bool:
        return False

    def running(self) -> list[Campaign]:
        return [campaign for task, _ in list(self._active.values()) for campaign in task.group.campaigns]

    def _serve(self) -> None:
        failure = None
        while not self._closed.wait(TICK_S):
            try:
                if failure is None:
                    self._step()
            except Exception as error:
                failure = error
            if failure:
                self._release(failure)

    def _release(self, failure: Exception) -> None:
        while self._active or self._waiting:
            task = self._active.popitem()[1][0] if self._active else self._waiting.popleft()
            task.future.set_exception(failure)

    def _step(self) -> None:
        if self.stopping:
            self._scheduler.cancel([job for _, job in self._active.values()])
            while self._waiting:
                self._waiting.popleft().future.set_result(None)
        while self._waiting and len(self._active) < self._site.max_jobs and not self.stopping:
            self._start(self._waiting[0])
        if self._active and time.monotonic() >= self._poll_due:
            self._poll()
            self._poll_due = time.monotonic() + self._site.poll_s

    def _start(self, task: _Task) -> None:
        job = task.next_job()
        if not isinstance(job, Job):
            job.reraise()  # Parsl returns an app's exception wrapped.
        self._active[job.name] = (self._waiting.popleft(), job)
        if task.group.adopted is job:
            say(f"job {job.ticket.id or job.name}: re-attached")
            return
        job.ticket.id = submit(self._site, job, self._scheduler.script_dir(job))
        job.save()
        count = len(job.ticket.campaigns)
        say(f"job {job.ticket.id}: submitted with {count} campaign{'s' * (count > 1)}")

    def _poll(self) -> None:
        sightings = self._scheduler.look([job for _, job in self._active.values()])
        for name, sighting in sightings.items():
            task, job = self._active[name]
            if not sighting.alive:
                again = task.group.goes_on_after(job, sighting)
                job.close()
                del self._active[name]
                if again:
                    task.future.set_exception(Unfinished())
                else:
                    task.future.set_result(None)

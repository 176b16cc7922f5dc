"""A Parsl executor on which one task is one job. A single thread makes all calls to the scheduler."""

import functools
import math
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from parsl.executors.base import ParslExecutor

from pipeline.errors import PipelineError
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Job
from pipeline.report.terminal import say
from pipeline.study.site import Site
from pipeline.sweep.group import Group
from pipeline.sweep.scheduler import JobStatus, State
from pipeline.sweep.submit import SCHEDULERS, Rejected, TryLater, submit
from pipeline.sweep.watch import Watcher

TICK_S = 0.05
# All jobs have one shape, so after this many rejections in a row the rest are not tried.
MAX_REJECTIONS = 3
# A limit can be zero. This is how long we wait for one to clear while none of our jobs is in the queue.
LIMIT_PATIENCE_S = 48 * 3600


class Unfinished(PipelineError):
    """The job ended with work left. Parsl retries the task, which submits the next job."""


@dataclass
class _Task:
    group: Group
    next_job: Callable[[], Any]
    future: Future[None]


class JobExecutor(ParslExecutor):
    """Runs tasks that take a Group and return its next Job. A task is over when that job has left the scheduler.

    Once `stopping()` is true nothing more is submitted. Local jobs are then ended; a cluster's are left to run.
    """

    label = "jobs"

    def __init__(self, site: Site, stopping: Callable[[], bool]) -> None:
        super().__init__()
        self._site = site
        self._stopping = stopping
        self._scheduler = SCHEDULERS[site.scheduler]()
        self._watcher = Watcher(self._scheduler)
        self._cap = site.jobs_in_flight()
        self._waiting: deque[_Task] = deque()
        self._active: dict[str, tuple[_Task, Job]] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._polled = -math.inf
        self._ending_since: float | None = None
        self._refused_since: float | None = None
        self._submit_due = 0.0
        self._rejections: list[str] = []

    def start(self) -> None:
        self._thread.start()

    def submit(self, func: Callable[..., Any], resource_specification: Any, *args: Any, **kwargs: Any) -> Future[None]:
        task = _Task(args[0], functools.partial(func, *args, **kwargs), Future())
        # Parsl holds a lock here, so the work is left to our thread.
        (self._waiting.appendleft if task.group.adopted else self._waiting.append)(task)
        return task.future

    def shutdown(self) -> None:
        self._closed.set()
        self._thread.join()
        super().shutdown()

    def monitor_resources(self) -> bool:
        return False

    def jobs(self) -> list[Job]:
        return [job for _, job in list(self._active.values())]

    def _serve(self) -> None:
        failure = None
        while not self._closed.wait(min(max(self._site.poll_s / 2, TICK_S), 0.5)):
            try:
                if failure is None:
                    self._step()
            except Exception as error:
                failure = error
            while failure and (self._active or self._waiting):
                task = self._active.popitem()[1][0] if self._active else self._waiting.popleft()
                task.future.set_exception(failure)

    def _step(self) -> None:
        if self._stopping():
            if self._site.scheduler == "local":
                self._scheduler.cancel([job for _, job in self._active.values()])
            else:
                self._waiting.extend(self._active.pop(name)[0] for name in list(self._active))
            while self._waiting:
                self._waiting.popleft().future.set_result(None)
        while self._waiting and not self._stopping() and (self._waiting[0].group.adopted or self._has_room()):
            self._start(self._waiting.popleft())
        if self._active and time.monotonic() >= self._polled + self._poll_interval_s():
            self._poll()

    def _has_room(self) -> bool:
        return len(self._active) < self._cap and time.monotonic() >= self._submit_due

    def _poll_interval_s(self) -> float:
        """The site's interval, or less for a while once a job seems to have ended."""
        if self._ending_since is None:
            if not any(job.ending() or self._watcher.doubtful(job) for _, job in self._active.values()):
                return self._site.poll_s
            self._ending_since = time.monotonic()
        doubtful = any(self._watcher.doubtful(job) for _, job in self._active.values())
        return min(self._site.poll_s, max(10 if doubtful else 1, (time.monotonic() - self._ending_since) / 3))

    def _start(self, task: _Task) -> None:
        if len(self._rejections) >= MAX_REJECTIONS and not task.group.adopted:
            self._reject(task, self._rejections[-1])
            return
        try:
            job = task.next_job()
            if not isinstance(job, Job):
                job.reraise()  # Parsl returns an app's exception wrapped.
            self._active[job.name] = (task, job)
        except Exception:
            self._waiting.append(task)
            raise
        if task.group.adopted:
            say(f"job {job.ticket.id or job.name}: re-attached")
            return
        try:
            job.ticket.id = submit(self._site, self._scheduler, job)
        except Rejected as refusal:
            shutil.rmtree(job.path)
            del self._active[job.name]
            self._refused(task, refusal)
            return
        job.save()
        self._rejections, self._refused_since = [], None
        if len(self._active) == 1:
            self._polled = time.monotonic()
        count = len(job.ticket.campaigns)
        news = f"submitted with {count} campaign{'s' * (count > 1)}"
        say(f"job {job.ticket.id}: {news}" if job.ticket.id else f"job {job.name}: no clear answer; looking for it")

    def _refused(self, task: _Task, refusal: Rejected) -> None:
        now = time.monotonic()
        waited_s = now - (self._refused_since or now)
        if not isinstance(refusal, TryLater) or (waited_s > LIMIT_PATIENCE_S and not self._active):
            self._rejections.append(str(refusal))
            self._reject(task, str(refusal))
            return
        if self._refused_since is None:
            say(f"waiting for room in the queue: {refusal}")
            self._refused_since = now
        self._submit_due = now + min(max(min(self._site.poll_s, 5), waited_s / 2), 10 * self._site.poll_s)
        self._waiting.appendleft(task)

    def _reject(self, task: _Task, words: str) -> None:
        task.group.give_up(CampaignStatus.FAILED, f"the scheduler rejected the job: {words}")
        task.future.set_result(None)

    def _poll(self) -> None:
        before = {name: status.state for name, status in self._watcher.last.items()}
        gone = self._watcher.gone([job for _, job in self._active.values()])
        self._polled = time.monotonic()
        for name, (_, job) in list(self._active.items()):
            seen = self._watcher.last.get(name)
            if name in gone:
                self._finish(name, gone[name])
            elif seen and seen.in_queue and seen.state is not before.get(name):
                say(
                    f"job {job.ticket.id}: {seen.state.value} {seen.words * (seen.state is not State.RUNNING)}".rstrip()
                )

    def _finish(self, name: str, status: JobStatus) -> None:
        task, job = self._active[name]
        again = task.group.goes_on_after(job, status, name in self._watcher.seen_alive)
        job.close()
        del self._active[name]
        self._ending_since = self._refused_since = None
        self._submit_due = 0.0
        ending = job.ending()
        how = (ending.message or ending.cause.value) if ending else status.words or status.state.value
        say(f"job {job.ticket.id or name}: ended ({how}){'; continuing in a new job' * again}")
        if again:
            task.future.set_exception(Unfinished())
        else:
            task.future.set_result(None)

"""A sweep's node-hours: what its jobs held, and which kinds of work filled that."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from pipeline.analysis.timeline import JobUse, TimelineBuilder
from pipeline.records.campaign import Campaign
from pipeline.records.damage import some
from pipeline.records.experiment import Experiment, Status
from pipeline.records.job import Job, NodeSize, Span
from pipeline.records.journal import Entry

HOUR_S = 3600
CLOCK_SLACK_S = 1  # A job knows its start only to the second.
SIZE_DECIMALS = 9  # Of a run's size in nodes, which is worked out from its times.
ROUNDING_SLACK = 1e-3  # Of a slot, so that three runs of 0.333333334 nodes fit into one.

WORK = ("finished", "stopped_early", "pruned", "failed", "confirming", "control", "audit", "interrupted")
_KIND_OF_FATE = {"done": "finished", "aborted": "stopped_early", "pruned": "pruned", "failed": "failed"}


@dataclass(frozen=True)
class _Gap:
    """Something that the records do not tell, and the figures that are only lower bounds for it."""

    words: str
    hides: tuple[str, ...]


_RUNNING = _Gap("not known to have ended, so the runs in progress are not counted yet", ("total", "idle"))
_KILLED = _Gap("killed without a record of the end or of the runs that were cut off", ("total", "interrupted", "idle"))
_UNTIMED = _Gap("no record of how long the nodes were held", ("total", "interrupted", "idle"))
_UNSIZED = _Gap("no record of the size of the nodes, so the runs count only in core-hours", (*WORK, "idle"))
_DAMAGED = _Gap("the journal is damaged, so some runs may be missing", (*WORK, "idle"))


@dataclass
class _JobAccount:
    """`node_seconds` is the work of the job's runs by kind."""

    name: str
    nodes: int = 1
    span: Span | None = None
    size: NodeSize | None = None
    gap: _Gap | None = _UNTIMED
    node_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(WORK, 0.0))
    has_unsized_runs: bool = False
    campaigns: int = 1
    timeline: TimelineBuilder | None = None
    run_sizes: set[float] = field(default_factory=set)  # In nodes.

    @classmethod
    def of(cls, job: Job, jobs: int) -> "_JobAccount":
        """`jobs` is how many the sweep has."""
        span = job.span()
        if span is None or job.ticket.rebuilt:
            return cls(f"job {job.label}", size=job.node_size(), campaigns=len(job.ticket.campaigns))
        gap = None
        if not span.is_over:
            gap = _KILLED if job.ticket.closed or not job.lease.holder() else _RUNNING
        nodes, size = job.ticket.shape.nodes, job.node_size()
        timeline = TimelineBuilder(nodes, span.seconds, jobs) if size and span.seconds > 0 else None
        return cls(f"job {job.label}", nodes, span, size, gap, campaigns=len(job.ticket.campaigns), timeline=timeline)

    @property
    def started(self) -> float:
        return self.span.started - CLOCK_SLACK_S if self.span else 0.0

    def figures(self) -> dict[str, float]:
        """In node-seconds. What is not known counts as nothing."""
        busy = sum(self.node_seconds.values())
        held = self.nodes * self.span.seconds if self.span else 0.0
        if self.gap or self.has_unsized_runs:
            return {"total": max(held, busy), **self.node_seconds, "idle": 0.0}
        # Runs that fill a node's GPUs can share it with runs that fill its cores, and the node is paid for once.
        scale = held / busy if busy > held else 1.0
        work = {kind: scale * seconds for kind, seconds in self.node_seconds.items()}
        return {"total": held, **work, "idle": max(held - busy, 0.0)}

    def use(self, has_all_runs: bool) -> JobUse:
        figures, span = self.figures(), self.span
        size = self.size if span else None  # Without a span, the number of nodes is not known either.
        is_known = has_all_runs and not (self.gap or self.has_unsized_runs) and figures["total"] > 0
        return JobUse(
            name=self.name,
            campaigns=self.campaigns,
            nodes=self.nodes if span else None,
            cores=round(self.nodes * size.cores) if size else None,
            gpus=round(self.nodes * size.gpus) if size else None,
            slots=self._slots() if size else None,
            started=span.started if span else None,
            seconds=span.seconds if span else None,
            busy=1 - figures["idle"] / figures["total"] if is_known else None,
            timeline=self.timeline.build() if self.timeline else None,
        )

    def _slots(self) -> int | None:
        if len(self.run_sizes) != 1:
            return None
        (nodes,) = self.run_sizes
        if nodes > 1:
            return max(math.floor(self.nodes / nodes + ROUNDING_SLACK), 1)
        return self.nodes * math.floor(1 / nodes + ROUNDING_SLACK)


@dataclass(frozen=True)
class _Attempt:
    """One stretch of a run in one job."""

    job: _JobAccount
    started: float
    seconds: float
    cores: float
    gpus: int


class Accounts:
    """Make it before any journal is read, as a job that is over by then has journalled all its runs."""

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs: list[_JobAccount] = []
        self._by_campaign: dict[str, list[_JobAccount]] = defaultdict(list)
        self._core_seconds = dict.fromkeys(WORK, 0.0)
        self._damaged: list[str] = []
        self._cut_off: dict[str, list[_Attempt]] = defaultdict(list)  # By run, until that ends.
        for job in jobs:
            if job.has_started():
                self._jobs.append(_JobAccount.of(job, len(jobs)))
                for name in job.ticket.campaigns:
                    self._by_campaign[name].append(self._jobs[-1])
        for accounts in self._by_campaign.values():
            accounts.sort(key=lambda job: job.started)

    def take(self, campaign: Campaign, entry: Entry) -> None:
        """Give it one campaign's entries in order, and then `close` that campaign."""
        if not (run := entry.ended or entry.control):
            return
        solver, own_s = campaign.spec.experiment, max(run.seconds - run.resumed_seconds, 0.0)
        cores = run.core_seconds / own_s if own_s else solver.total_cores
        attempt = _Attempt(self._job_of(campaign, run), run.started, own_s, cores, solver.gpus)
        if size := attempt.job.size:
            attempt.job.run_sizes.add(round(size.share(cores, solver.gpus), SIZE_DECIMALS))
        if entry.control:
            self._charge("control", attempt, own_s)
        elif run.status is Status.INTERRUPTED:
            self._cut_off[run.id].append(attempt)
        else:
            kind = "confirming" if run.confirming else _KIND_OF_FATE[run.fate]
            self._charge(kind, attempt, own_s)
            self._charge_cut_off(self._cut_off.pop(run.id, []), kind, run.resumed_seconds)
        if run.audit:
            self._charge("audit", attempt, run.audit.extra_seconds, after_s=own_s)

    def close(self, campaign: Campaign, is_damaged: bool) -> None:
        for attempts in self._cut_off.values():
            self._charge_cut_off(attempts, "interrupted", 0.0)
        self._cut_off.clear()
        if is_damaged:
            self._damaged.append(campaign.id)

    def _job_of(self, campaign: Campaign, run: Experiment) -> _JobAccount:
        """A campaign is in one job at a time, so this is the last that started before the run."""
        jobs = self._by_campaign[campaign.id]
        if not jobs:
            jobs.append(_JobAccount(f"the jobs of {campaign.id}"))
            self._jobs += jobs
        earlier = bisect.bisect_right(jobs, run.started, key=lambda job: job.started)
        return jobs[max(earlier - 1, 0)]

    def _charge_cut_off(self, attempts: list[_Attempt], kind: str, kept_s: float) -> None:
        """What a run kept of its last interrupted attempts is work of its own `kind`, and only the rest is lost."""
        for attempt in reversed(attempts):
            kept_here_s = min(kept_s, attempt.seconds)
            kept_s -= kept_here_s
            self._charge(kind, attempt, kept_here_s)
            self._charge("interrupted", attempt, attempt.seconds - kept_here_s, after_s=kept_here_s)

    def _charge(self, kind: str, attempt: _Attempt, seconds: float, after_s: float = 0.0) -> None:
        """The work began `after_s` into the attempt."""
        job = attempt.job
        self._core_seconds[kind] += attempt.cores * seconds
        if job.size:
            nodes = job.size.share(attempt.cores, attempt.gpus)
            job.node_seconds[kind] += nodes * seconds
            if job.span and job.timeline:
                job.timeline.add(kind, nodes, attempt.started + after_s - job.span.started, seconds)
        elif seconds:
            job.has_unsized_runs = True

    def _gaps(self) -> Iterator[tuple[_Gap, str]]:
        for job in self._jobs:
            if job.gap:
                yield job.gap, job.name
            if job.has_unsized_runs:
                yield _UNSIZED, job.name
        for name in self._damaged:
            yield _DAMAGED, name

    def summary(self) -> dict[str, Any]:
        """The `cost` of `summary.json`."""
        at_least = dict.fromkeys(("total", *WORK, "idle"), 0.0)
        for job in self._jobs:
            for name, seconds in job.figures().items():
                at_least[name] += seconds / HOUR_S
        if self._damaged:
            at_least["idle"] = 0.0  # The lost runs would pass for idle time.
        gaps: dict[_Gap, list[str]] = defaultdict(list)
        for gap, name in self._gaps():
            gaps[gap].append(name)
        hidden = {name for gap in gaps for name in gap.hides}
        return {
            "node_hours": {name: None if name in hidden else hours for name, hours in at_least.items()},
            "node_hours_at_least": at_least,
            "core_hours": {kind: seconds / HOUR_S for kind, seconds in self._core_seconds.items()},
            "unknown": [f"{some(names)}: {gap.words}" for gap, names in gaps.items()],
            "busy": 1 - at_least["idle"] / at_least["total"] if at_least["total"] and not gaps else None,
            "jobs": [asdict(job.use(has_all_runs=not self._damaged)) for job in self._jobs],
        }

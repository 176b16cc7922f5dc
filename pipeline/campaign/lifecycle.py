"""The life of one attempt at one run, as the supervisor sees it.

    WAITING --> RUNNING --> STOPPING --> CLEARING --> ENDED

Every phase but the first and the last may be left out, except that only a RUNNING attempt can be STOPPING or CLEARING.
An attempt starts and stops nothing itself: the dispatcher tells it what has happened, and acts on its phase.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from pipeline.campaign.board import HeldOutput
from pipeline.campaign.ledger import Slot
from pipeline.campaign.stragglers import Pace
from pipeline.experiment.outcome import SAVED, Exit, Outcome, final_outcome
from pipeline.llm.judge import Judge
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Experiment, Report, Status, Verdict
from pipeline.records.job import LiveRun
from pipeline.records.trace import Trace, TraceBuilder
from pipeline.rules import Lessons, Watch


class Phase(Enum):
    WAITING = auto()  # For a slot.
    RUNNING = auto()
    STOPPING = auto()  # Its flag is raised, and its keeper has yet to say that it has gone.
    CLEARING = auto()  # Its keeper has finished. Its nodes are ending any ranks that a launcher left on them.
    ENDED = auto()


_NEXT_PHASES = {
    Phase.WAITING: {Phase.RUNNING, Phase.ENDED},
    Phase.RUNNING: {Phase.STOPPING, Phase.CLEARING, Phase.ENDED},
    Phase.STOPPING: {Phase.CLEARING, Phase.ENDED},
    Phase.CLEARING: {Phase.ENDED},
    Phase.ENDED: set(),
}


class Purpose(Enum):
    """A control repeats a point that has worked, to test the machine. It is never a result."""

    EXPERIMENT = auto()
    CONTROL = auto()
    CONTROL_OF_START = auto()  # It is stopped at its first report.


@dataclass(frozen=True)
class Ended:
    """An attempt that has ended. If its bulk output was stored and is not `held`, it is in its file."""

    run: Experiment
    reports: TraceBuilder
    purpose: Purpose = Purpose.EXPERIMENT
    output_stored: bool = False
    held: HeldOutput | None = None

    @property
    def trace(self) -> Trace:
        """Built anew each time. It takes ten times the memory of `reports`, and thousands of runs may end together."""
        return self.reports.build(self.run.id)


@dataclass(frozen=True)
class Owner:
    """The campaign that an attempt belongs to, as far as the dispatcher needs it."""

    campaign: Campaign
    pace: Pace
    judge: Judge | None
    score_to_match: Callable[[Candidate], float | None]
    deliver: Callable[[Ended], None]


class Attempt:
    def __init__(
        self, owner: Owner, candidate: Candidate, lessons: Lessons, purpose: Purpose = Purpose.EXPERIMENT
    ) -> None:
        self.owner = owner
        self.candidate = candidate
        self.lessons = lessons
        self.purpose = purpose
        search = owner.campaign.spec.campaign
        is_fixed = search.run_seed is not None and not candidate.confirming
        self.seed = search.run_seed or 0 if is_fixed else search.seed_of(candidate.id)
        self.phase = Phase.WAITING
        self.key = ""  # It gets one when it starts.
        self.slot = Slot({}, 0, ())
        self.mark = ""  # On each of its processes, if a launcher may have started them outside its keeper's tree.
        self.trace = TraceBuilder()
        self.silent_s = 0
        self.was_told_to_save = False
        self.verdict: Verdict | None = None  # The supervisor's own.
        self._watch: Watch | None = None
        self._show_judge: Callable[[float, dict[str, float]], None] | None = None
        self._started = 0.0
        self._stop: Outcome | None = None
        self._exit = Exit()
        self._held: HeldOutput | None = None
        self._nodes_to_clear = 0

    def start(self, key: str, slot: Slot, mark: str, is_for_keeper_alone: bool) -> None:
        self._move_to(Phase.RUNNING)
        self.key, self.slot, self.mark, self._started = key, slot, mark, time.time()
        if not is_for_keeper_alone:
            # It never finds that a run has converged: the keeper holds back the report that would end that step.
            spec = self.owner.campaign.spec
            self._watch = Watch(spec.abort, self.lessons, numbered=spec.experiment.numbers_steps)
        if self.owner.judge and self.purpose is Purpose.EXPERIMENT and not self.candidate.confirming:
            self._show_judge = self.owner.judge.observer(self.candidate.id, self.lessons)

    def read(self, reports: list[Report]) -> None:
        """Add reports to the trace and apply the rules. The trace ends with the report that breaks one."""
        for step, metrics in reports:
            if self.verdict:
                return
            self.trace.add(step, metrics)
            if self._watch:
                self.verdict = self._watch.judge(step, metrics)
            if self._show_judge and not self.verdict and self.phase is not Phase.STOPPING:
                self._show_judge(step, metrics)

    def stop(self, reason: Outcome | None) -> None:
        """Its flag is about to be raised, for that reason or, without one, for its verdict."""
        self._move_to(Phase.STOPPING)
        self._stop = reason

    def cancel(self, reason: Outcome) -> None:
        """It is stopped before it has started."""
        self._move_to(Phase.ENDED)
        self._stop = reason

    def exited(self, exit: Exit, held: HeldOutput | None = None) -> None:
        self._move_to(Phase.CLEARING if self.mark else Phase.ENDED)
        self._exit, self._held, self._nodes_to_clear = exit, held, len(self.slot.ranks)

    def node_cleared(self) -> None:
        self._nodes_to_clear -= 1
        if not self._nodes_to_clear:
            self._move_to(Phase.ENDED)

    def _move_to(self, phase: Phase) -> None:
        if phase not in _NEXT_PHASES[self.phase]:
            raise RuntimeError(f"{self.candidate.id} cannot go from {self.phase.name} to {phase.name}")
        self.phase = phase

    def straggles(self, now: float) -> bool:
        return self.owner.pace.straggles(now - self._started, self.silent_s)

    def as_live(self, now: float, with_metrics: bool) -> LiveRun:
        return LiveRun(
            campaign=self.owner.campaign.id,
            experiment=self.candidate.id,
            step=self.trace.counter.step,
            metrics=self.trace.latest() if with_metrics else {},
            started=self._started,
            quiet_s=self.silent_s,
            straggles=self.straggles(now),
        )

    @property
    def seconds(self) -> float:
        """Of the whole run, once this attempt has ended."""
        return self._exit.resumed_seconds + self._exit.seconds

    def outcome(self) -> Outcome:
        outcome = final_outcome(self._exit, self.verdict, self._stop)
        # Ranks on other nodes may have had their signal, and ended, before the keeper heard of it.
        is_unaware = self.was_told_to_save and self.mark and not self._exit.was_told_to_save
        return SAVED if is_unaware and outcome.status is not Status.ABORTED else outcome

    def as_ended(self, hosts: list[str]) -> Ended:
        exit, counter, outcome = self._exit, self.trace.counter, self.outcome()
        metrics, steps, seconds = self.trace.latest(), counter.total, exit.seconds
        if exit.reprieve and outcome.verdict is exit.reprieve.verdict:
            metrics, steps, seconds = exit.reprieve.metrics, exit.reprieve.steps, exit.reprieve.seconds
        run = Experiment(
            **dict(self.candidate),
            status=outcome.status,
            score=outcome.score,
            reason=outcome.reason,
            verdict=outcome.verdict,
            steps=steps,
            last_step=outcome.verdict.step if outcome.verdict else counter.step,
            stride=counter.stride,
            idle_rules=exit.idle_rules,
            trends=exit.trends,
            infeasible=outcome.infeasible,
            reports=self.trace.reports,
            metrics=metrics,
            initial={name: value for name, value in self.trace.initial().items() if name in metrics},
            # A keeper that left the verdict to the supervisor has read on.
            curves=self._watch.curves() if self._watch and self.verdict else exit.curves,
            outputs=outcome.outputs,
            seed=self.seed,
            audit=outcome.audit,
            has_output=outcome.has_output,
            node=",".join(hosts),
            started=exit.started,
            seconds=seconds + exit.resumed_seconds,
            core_seconds=seconds * self.owner.campaign.spec.experiment.total_cores,
            resumed_seconds=exit.resumed_seconds,
            resumed_steps=min(exit.resumed_steps, steps),
        )
        return Ended(run, self.trace, self.purpose, exit.output_stored, self._held)

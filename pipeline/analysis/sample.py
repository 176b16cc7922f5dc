"""What the comparison keeps of one campaign, so that its runs and traces need not stay in memory."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from pipeline.analysis import amended, headroom, noise, savings
from pipeline.analysis.explanation.evidence import Evidence, evidence_of
from pipeline.analysis.hypervolume import Point
from pipeline.analysis.nearest import Nearest, nearest_run
from pipeline.analysis.promise import count_audits
from pipeline.analysis.recording import Recording
from pipeline.analysis.start import Start, best_start
from pipeline.records.campaign import Campaign, Result
from pipeline.records.experiment import Experiment, Status, StopCause
from pipeline.records.findings import SAME_LENGTH
from pipeline.records.history import CampaignStatus, History
from pipeline.records.steps import RESTART_STRIDES
from pipeline.study.base import Value

UNITS = ("steps", "core_seconds")
EARLY_END = 0.5  # A champion that did less than this share of its peers' work is pointed out.
EARLY_CONVERGENCE = 0.05  # The same for one that converged, which a good run may do soon.
MANY_FAILURES = 0.25  # Of a campaign's runs.
MANY_FAILURES_AT_LEAST = 2  # One failure is never many, however small the campaign.
MAX_LONE_STEP_IN_RUNS = 2  # A first step beyond this many finished runs' steps may include an earlier run's.


@dataclass(frozen=True, slots=True)
class FrontRun:
    id: str
    objectives: dict[str, float]
    params: dict[str, Value]


@dataclass
class Sample:
    """`to_target` and `full_run` are by unit of compute: the cost of reaching the target, and of a finished run."""

    campaign: Campaign
    result: Result
    champion: Experiment | None
    front: list[FrontRun]  # Empty with one objective.
    infeasible: int
    nearest: Nearest | None
    to_target: dict[str, float] | None
    full_run: dict[str, float]
    audits: Counter[str]
    budget: dict[str, float | None]  # By the setting that it follows from.
    strides: set[float]
    longest_lone_step: float  # Of the runs that were stopped at the first step that they reported.
    caveats: list[str]
    course: Hashable  # Through its amendments.
    start: Start | None
    usual_score: float
    late_gain: headroom.LateGain | None
    ran_out: bool  # Of rounds or core-hours.
    saved: savings.Saving | None  # By pruning.
    would_save: savings.Saving | None
    evidence: Evidence

    @classmethod
    def of(cls, recording: Recording, result: Result, is_replayed: bool = False) -> "Sample":
        """The recording must keep its outputs. Only a campaign that `is_replayed` tells what pruning would save."""
        campaign, history = recording.campaign, recording.history
        runs, search = history.experiments, campaign.spec.campaign
        comparable = history.comparable
        done = [run for run in comparable if run.status is Status.DONE]
        champion = history.champion if result.champion else None
        budget = {**search.limits, "rounds": max(search.rounds, len(history.rounds)), "candidates": history.round_size}
        lone = (run.steps for run in runs if run.verdict and run.stride is None and run.steps == run.last_step)
        doubts = _caveats(history, done) if result.status is not CampaignStatus.FAILED else ()
        return cls(
            campaign=campaign,
            result=result,
            champion=champion,
            front=[_on_front(run, history) for run in history.front] if result.front else [],
            infeasible=len(history.not_feasible),
            nearest=nearest_run(recording),
            to_target=_to_target(history, result, runs),
            full_run={unit: sum(getattr(run, unit) for run in done) / max(len(done), 1) for unit in UNITS},
            audits=count_audits(comparable, result.champion, history),
            budget=budget,
            strides={run.stride for run in runs if run.stride},
            longest_lone_step=max(lone, default=0),
            caveats=[*noise.caveats(result, history), *doubts, *amended.caveats(history)],
            course=amended.course(history),
            start=best_start(history),
            usual_score=headroom.usual_score(headroom.scored_runs(history)),
            late_gain=(
                headroom.late_gain_of_front(recording)
                if campaign.spec.experiment.has_front
                else headroom.late_gain(history)
            ),
            ran_out=len(history.rounds) >= search.rounds or history.has_spent_its_hours,
            saved=savings.saved(history),
            would_save=savings.would_save(recording) if is_replayed else None,
            evidence=evidence_of(history, recording.outputs, recording.traces.get),
        )

    @property
    def has_blown_up(self) -> bool:
        """Whether its champion was unstable, though no rule stopped it."""
        return self.champion is not None and self.champion.id in self.evidence.blown_up

    @property
    def merit(self) -> float:
        """What the champion can be expected to score, larger being better."""
        return self.campaign.spec.experiment.sign * self.result.champion.estimate if self.result.champion else -math.inf

    @property
    def objectives(self) -> dict[str, int]:
        return self.campaign.spec.experiment.objectives

    @property
    def has_front(self) -> bool:
        """Whether it looks for one."""
        return self.campaign.spec.experiment.has_front

    @property
    def points(self) -> list[Point]:
        """The front's objectives, larger being better."""
        signs = self.objectives.items()
        return [tuple(sign * run.objectives[name] for name, sign in signs) for run in self.front]

    @property
    def steps_follow_work(self) -> bool:
        """A run that continues an earlier one, and is stopped at once, cannot tell which steps were its own."""
        if not self.strides:
            return True
        plausible = max(RESTART_STRIDES * max(self.strides), MAX_LONE_STEP_IN_RUNS * self.full_run["steps"])
        return self.longest_lone_step <= plausible


def _on_front(run: Experiment, history: History) -> FrontRun:
    return FrontRun(run.id, {name: run.values[name] for name in history.spec.experiment.objectives}, run.params)


def are_many(failures: int, runs: int) -> bool:
    return failures >= max(MANY_FAILURES * runs, MANY_FAILURES_AT_LEAST)


def _to_target(history: History, result: Result, runs: list[Experiment]) -> dict[str, float] | None:
    """An exact solver is there with the first feasible run that is good enough. A noisy one has to show it."""
    champion = history.champion
    if not (champion and result.champion and history.spec.reaches_target(result.champion.estimate)):
        return None
    good = (run for run in runs if history.may_lead(run) and history.spec.reaches_target(run.score))
    last_round = next(good, champion).round
    if result.is_noisy:
        last_round = max(last_round, champion.round)
    spent = [run for run in runs if run.round <= last_round]
    spent += history.confirmations.ended if result.is_noisy else []
    return {unit: sum(getattr(run, unit) for run in spent) for unit in UNITS}


def _caveats(history: History, done: list[Experiment]) -> Iterator[str]:
    """What a user should know before trusting the champion."""
    spec, champion = history.spec, history.champion
    doubts = [finding.text for finding in history.findings()]
    if champion is None:
        yield from doubts
        return
    if champion.cause is StopCause.CONVERGED:
        converged = [run for run in done if run.cause is StopCause.CONVERGED]
        usual = _ended_early(champion, converged if len(converged) > 1 else done)
        if usual and champion.steps < EARLY_CONVERGENCE * usual:
            yield (
                f"the champion {champion.id} converged far sooner than its peers, after {champion.steps:g} steps "
                f"against {usual:g}. If its metric only began within the bound, give the rule a warmup"
            )
    elif (usual := _ended_early(champion, done)) and not spec.experiment.success:
        cure = "set experiment.success" if spec.experiment.command else "have the function raise an error then"
        yield (
            f"the champion {champion.id} ended far sooner than its peers, after {champion.steps:g} steps against "
            f"{usual:g}. If it died, its score is not real: {cure}"
        )
    yield from doubts
    failed = sum(run.status is Status.FAILED and not run.infeasible for run in history.experiments)
    if are_many(failed, len(history.candidates)):
        yield f"{failed} of {len(history.candidates)} runs failed. {noise.RETRY_ADVICE}"
    earlier = sum(run.round < len(history.rounds) - 1 for run in done)
    for name, rule in spec.abort.rules.items():
        if rule.median and earlier < rule.median and history.reason_to_stop():
            yield f"the rule {name!r} could not have fired: it needs {rule.median} finished runs from earlier rounds"


def _ended_early(champion: Experiment, done: list[Experiment]) -> float | None:
    """The steps that its peers usually took, if the champion took far fewer and ended at an earlier one."""
    peers = sorted((run for run in done if run.id != champion.id), key=lambda run: run.steps)
    if not peers:
        return None
    # A planner crowds around a run that dies with a good score, so a length that the longest share comes first.
    longest_is_usual = len(peers) > 1 and peers[-2].steps >= (1 - SAME_LENGTH) * peers[-1].steps
    usual = peers[-1] if longest_is_usual else peers[len(peers) // 2]
    # With a larger time step, fewer steps reach the same time.
    same_time = isinstance(champion.last_step, float) and champion.last_step >= EARLY_END * (usual.last_step or 0)
    return usual.steps if champion.steps < EARLY_END * usual.steps and not same_time else None

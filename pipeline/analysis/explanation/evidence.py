"""What the explanation keeps of one campaign's runs: a few numbers for each."""

import math
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pipeline.analysis.explanation.stability import UNSTABLE_FROM, Stability, stability_of, usual_growth
from pipeline.analysis.recording import RunOutputs
from pipeline.records.experiment import Experiment, Status, StopCause
from pipeline.records.history import History
from pipeline.records.trace import Trace
from pipeline.study.abort import Abort
from pipeline.study.base import Value
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import Parameter

MAX_TRACES = 6  # Of a campaign's stable runs, so many are read to see how high such runs go.

Bound = tuple[str, float]  # A metric, and the level beyond which a rule aborted a run.


@dataclass
class Evidence:
    """Each sequence has an entry for each run, or a row of them, in order of id."""

    spec: CampaignSpec
    positions: array[float] = field(default_factory=lambda: array("d"))  # In the unit cube.
    objectives: array[float] = field(default_factory=lambda: array("d"))  # NaN where the run gave none.
    stabilities: list[Stability] = field(default_factory=list)
    bounds: list[Bound | None] = field(default_factory=list)  # Of the aborts that an overshoot could explain.
    stopped_low: list[bool] = field(default_factory=list)  # Whether such an abort came before much growth.
    peaks: dict[str, float] = field(default_factory=dict)  # By guarded metric, how high stable runs were seen to go.
    blown_up: set[str] = field(default_factory=set)  # The runs that finished, and yet were unstable.


def evidence_of(history: History, outputs: RunOutputs, trace_of: Callable[[str], Trace | None]) -> Evidence:
    spec, runs = history.spec, history.comparable
    evidence, free, best_first = Evidence(spec), spec.free, _best_first(runs, spec)
    growths = {run.id: outputs.growth_of(run) for run in runs}
    usual = usual_growth([growths[run.id] for run in best_first])
    by_id = {run.id: stability_of(run, growths[run.id], usual, spec.abort) for run in runs}
    bounds: dict[Bound | None, Bound | None] = {}  # Equal ones are kept once.
    for run in runs:
        if not is_in_ranges(run.params, free):
            continue
        growth = growths[run.id].size
        bound = _bound_broken(run, history.study_of(run).abort) if growth < math.inf else None
        evidence.positions.extend(parameter.to_unit(run.params[name]) for name, parameter in free.items())
        evidence.objectives.extend(_objectives(run, spec, outputs))
        evidence.stabilities.append(by_id[run.id])
        evidence.bounds.append(bounds.setdefault(bound, bound))
        evidence.stopped_low.append(bound is not None and growth < UNSTABLE_FROM)
    evidence.blown_up = {run.id for run in best_first if by_id[run.id] is Stability.UNSTABLE}
    stable = [run for run in best_first if by_id[run.id] is Stability.STABLE]
    evidence.peaks = _peaks(stable[:: max(math.ceil(len(stable) / MAX_TRACES), 1)], spec.abort, trace_of)
    return evidence


def is_in_ranges(params: Mapping[str, Value], free: Mapping[str, Parameter]) -> bool:
    return all(parameter.holds(params.get(name)) for name, parameter in free.items())


def _best_first(runs: list[Experiment], spec: CampaignSpec) -> list[Experiment]:
    finished = [run for run in runs if run.status is Status.DONE]
    return sorted(finished, key=lambda run: -spec.experiment.sign * (run.score or 0.0))


def _objectives(run: Experiment, spec: CampaignSpec, outputs: RunOutputs) -> list[float]:
    experiment = spec.experiment
    if run.status is not Status.DONE or run.score is None:
        return [math.nan] * len(experiment.objectives)
    _, *others = experiment.objectives
    values = outputs.of(run) | {"score": run.score} if others else {}
    return [run.score, *(values.get(name, math.nan) for name in others)]


def _bound_broken(run: Experiment, abort: Abort) -> Bound | None:
    verdict = run.verdict
    if not verdict or verdict.cause is not StopCause.DIVERGED or verdict.metric is None or verdict.value is None:
        return None
    rule = abort.all_rules.get(verdict.rule)
    if rule is None or not math.isfinite(verdict.value):
        return None
    if rule.above is not None and verdict.value > rule.above:
        return verdict.metric, rule.above
    return (verdict.metric, verdict.value) if rule.below is None else None


def _peaks(runs: list[Experiment], abort: Abort, trace_of: Callable[[str], Trace | None]) -> dict[str, float]:
    """The highest value of each guarded metric after its warm-up."""
    rules = abort.all_rules.values()
    warmups = {name: max(rule.warmup for rule in rules if rule.metric == name) for name in abort.guarded}
    peaks: dict[str, float] = {}
    for run in runs if warmups else []:
        trace = trace_of(run.id)
        for name, warmup in warmups.items():
            if trace and (series := trace.metrics.get(name)):
                points = zip(series.steps, series.values, strict=True)
                values = [value for step, value in points if step > warmup and math.isfinite(value)]
                peaks[name] = max([peaks.get(name, -math.inf), *values])
    return peaks

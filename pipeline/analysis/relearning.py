"""Replaying the rules that a campaign learns: `prune`, and `threshold = "auto"`."""

import functools
import math
from dataclasses import replace

from pipeline.analysis.learnt import lessons_of
from pipeline.analysis.recording import Recording
from pipeline.analysis.stop import NEVER, Stop, earliest
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment, Status, StopCause, Verdict
from pipeline.records.trace import Trace
from pipeline.rules import Watch
from pipeline.rules.learner import Learner
from pipeline.study.abort import AUTO, Abort
from pipeline.study.model import CampaignSpec


def newly_learnt(abort: Abort, recorded: Abort) -> Abort | None:
    """Only those learnt rules of `abort` that runs under `recorded` did not have. The others' verdicts stand."""
    new: dict[str, object] = {}
    if abort.prune and abort.prune != recorded.prune:
        new["prune"] = abort.prune
    if abort.auto_metric and abort.all_rules["threshold"] != recorded.all_rules.get("threshold"):
        new |= {"metric": abort.metric, "threshold": AUTO, "warmup": abort.warmup, "patience": abort.patience}
    # A run that is about to converge is not pruned.
    finishing = {name: rule for name, rule in abort.finishing.items() if rule.metric}
    return abort.with_rules(finishing).model_copy(update=new) if new else None


def stop_by_lessons_of(
    campaign: Campaign, run: Experiment, recording: Recording, otherwise: Stop | None
) -> Stop | None:
    """What a campaign would have done to another's run, with what it had really learnt by that run's round."""
    new = newly_learnt(campaign.spec.abort, recording.history.study_of(run).abort)
    if new is None:
        return otherwise
    trace = recording.traces.get(run.id, new.outlined)
    if trace is None:
        return earliest([otherwise, None])
    lessons = lessons_of(campaign, campaign.lean_history(), run.round)
    watch = Watch(new, lessons if new.prune else replace(lessons, cutoffs=None, deadline=None))
    return earliest([otherwise, _follow(watch, run, trace, otherwise)])


def _follow(watch: Watch, run: Experiment, trace: Trace, otherwise: Stop | None) -> Stop:
    """Show the watch the trace, up to where it stops `otherwise`. A trace has no clock, so time passes evenly."""
    is_too_slow = watch.judge_age(run.seconds) is not None
    for (step, metrics), cost in zip(trace.reports(), trace.costs(), strict=True):
        if otherwise and cost > otherwise.steps:
            break
        verdict = watch.judge(step, metrics)
        if verdict and verdict.cause is not StopCause.CONVERGED:  # Where it converges is for `otherwise` to say.
            return Stop(cost, verdict.cause, trace.thinned)
        if is_too_slow and watch.judge_age(run.seconds * cost / max(run.steps, 1)):
            return Stop(cost, StopCause.PRUNED, is_estimate=True)
    return NEVER._replace(is_estimate=trace.thinned)


class Relearning:
    """Teaches the learnt rules of `abort` with a recording's runs as they would have been. Give it each, in order."""

    def __init__(self, recording: Recording, abort: Abort) -> None:
        self._recording, self._abort = recording, abort
        self._by_version: dict[int, _Course | None] = {}

    def stop(self, run: Experiment, otherwise: Stop | None) -> Stop | None:
        """`otherwise` is where the other rules, and the verdicts that stand, would stop it."""
        history = self._recording.history
        version = history.version_of(run)
        if version not in self._by_version:
            spec = history.study_of(run)
            new = newly_learnt(self._abort, spec.abort)
            self._by_version[version] = _Course(self._recording, spec, new, self._abort) if new else None
        course = self._by_version[version]
        return course.stop(run, otherwise) if course else otherwise


class _Course:
    """The runs that were made under one version of the study, `spec`. `new` is the part of `abort` to be learnt."""

    def __init__(self, recording: Recording, spec: CampaignSpec, new: Abort, abort: Abort) -> None:
        self._traces, self._new = recording.traces, new
        self._learner = Learner(spec.model_copy(update={"abort": new.model_copy(update={"rules": abort.rules})}))
        self._lessons = functools.lru_cache(maxsize=1)(self._learner.lessons)
        self._values = _values_of(recording, spec) if spec.experiment.has_front or spec.output_constraints else {}
        self._inexact_from = math.inf  # The first round whose lessons rest on a thinned, lost or short trace.

    def stop(self, run: Experiment, otherwise: Stop | None) -> Stop | None:
        if not run.reports and not run.steps:
            return otherwise
        trace = self._traces.get(run.id, self._new.outlined)
        if trace is None or trace.thinned:
            self._inexact_from = min(self._inexact_from, run.round + 1)
        if trace is None:
            return earliest([otherwise, None])
        watch = Watch(self._new, self._lessons(run.round))
        own = _follow(watch, run, trace, otherwise)
        stop = earliest([otherwise, own])
        if stop is None or (stop.cause is StopCause.CONVERGED and stop.steps < run.steps):
            self._inexact_from = min(self._inexact_from, run.round + 1)
        self._learner.add(_as_it_would_end(run, stop, watch, self._values.get(run.id, {})))
        is_estimate = own.is_estimate or run.round >= self._inexact_from
        return stop._replace(is_estimate=True) if stop and is_estimate else stop


def _values_of(recording: Recording, spec: CampaignSpec) -> dict[str, dict[str, float]]:
    """By id, what shows whether a run was feasible. A lean history lacks it."""
    names = set(spec.experiment.objectives).union(*(each.names for each in spec.output_constraints))
    runs = (entry.ended for entry in recording.campaign.journal() if entry.ended)
    return {run.id: {name: value for name, value in run.values.items() if name in names} for run in runs}


def _as_it_would_end(run: Experiment, stop: Stop | None, watch: Watch, values: dict[str, float]) -> Experiment:
    """A run that would finish sooner keeps the score of its real end. One whose fate is unknown stays as it was."""
    end = run.audit or run
    status, score, steps, verdict = end.status, end.score, end.steps, None if run.audit else run.verdict
    if stop and stop.cause:
        rule = "threshold" if stop.cause is StopCause.DIVERGED else stop.cause.value
        steps, verdict = stop.steps, Verdict(rule=rule, step=watch.step, evidence="", cause=stop.cause)
        if stop.is_fatal:
            status, score = Status.ABORTED, None
    return Experiment(
        round=run.round,
        index=run.index,
        params=run.params,
        proposer=run.proposer,
        status=status,
        score=score,
        verdict=verdict,
        steps=steps,
        last_step=watch.step,
        stride=run.stride,
        seconds=run.seconds,
        curves=watch.curves(),
        outputs=values,
    )

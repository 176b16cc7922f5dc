"""Where other rules would have stopped a recorded run. `replay` and the count of false aborts both ask this.

Learnt rules count here only by the verdicts that they gave. `relearning` applies them anew.
"""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipeline.analysis.recording import Recording
from pipeline.analysis.stop import NEVER, Stop, earliest
from pipeline.errors import PipelineError
from pipeline.records.experiment import CAUSE_OF_ACTION, OUTSIDE_RULES, Experiment, Verdict
from pipeline.records.steps import Place
from pipeline.records.trace import Series, Trace
from pipeline.rules import Baselines, Lessons, Watch
from pipeline.rules.recorded import RecordedPeers
from pipeline.study import usercode
from pipeline.study.abort import AUTO, PRUNE, Abort, Rule, Threshold
from pipeline.study.model import CampaignSpec
from pipeline.study.stored_function import Functions


class RuleReplay:
    """Applies the rules of `abort`, with each of the `thresholds`, to a recording's runs, in order of id.

    The thresholds rise, and "auto" may follow them. Of the rule functions that were given in Python, only those in
    `stored` are loaded.
    """

    def __init__(
        self,
        recording: Recording,
        abort: Abort,
        base: Path,
        thresholds: Sequence[Threshold] = (),
        stored: Functions | None = None,
    ) -> None:
        self._history = recording.history
        load = functools.partial(usercode.load, base=base, functions=stored)
        self._replay_from = functools.partial(_ReplayFrom, recording, abort, load, thresholds)
        self._by_version: dict[int, _ReplayFrom] = {}

    def stops(self, run: Experiment) -> list[Stop | None]:
        """One for each threshold. Raises PipelineError if a rule function fails."""
        version = self._history.version_of(run)
        if version not in self._by_version:
            self._by_version[version] = self._replay_from(self._history.study_of(run))
        return self._by_version[version].stops(run)


class _ReplayFrom:
    """The replay of the runs that were made under one version of the study, `spec`."""

    def __init__(
        self,
        recording: Recording,
        abort: Abort,
        load: Callable[[str], Any],
        thresholds: Sequence[Threshold],
        spec: CampaignSpec,
    ) -> None:
        self._traces = recording.traces
        recorded, self._numbered = spec.abort, spec.experiment.numbers_steps
        self._recorded, self._abort, self._load = recorded, abort, load
        self._thresholds = thresholds or [abort.threshold]
        self._short_form = abort.all_rules["threshold"] if abort.metric else None
        self._changed = {name: rule for name, rule in abort.rules.items() if rule != recorded.rules.get(name)}
        short_forms = {(each.metric, each.warmup, each.patience) for each in (recorded, abort)}
        self._same_short_form = len(short_forms) == 1
        less_patient = abort.nonfinite_patience < recorded.nonfinite_patience
        no_longer_allowed = set(recorded.allow_nonfinite) - set(abort.allow_nonfinite)
        self._stricter_on_nonfinite = less_patient or bool(no_longer_allowed)
        peers = RecordedPeers(abort, recording.history.comparable, recording.traces)
        self._baselines = functools.lru_cache(maxsize=1)(peers.exact_baselines)

    def stops(self, run: Experiment) -> list[Stop | None]:
        trace = self._trace_of(run)
        if trace is None:
            if run.reports:
                return [self._without_trace(run, threshold) for threshold in self._thresholds]
            trace = Trace(experiment=run.id, metrics={})
        others = self._by_named_rules(run, trace)
        stands = bool(run.verdict and self._stands(run.verdict))
        if stands:
            others.append(self._as_recorded(run))
        stops = self._by_thresholds(run, trace)
        if others:
            stops = [earliest([stop, *others]) for stop in stops]
        if run.verdict and not (stands or run.audit):  # A trace that was cut short cannot say "never".
            return [None if stop == NEVER else stop for stop in stops]
        return stops

    def _as_recorded(self, run: Experiment) -> Stop:
        return Stop(run.steps, run.cause)

    def _rules_to_apply(self, run: Experiment) -> dict[str, Rule]:
        # A rule that the run had is known not to have fired, unless it was switched off for an audit.
        return self._abort.rules if run.audit else self._changed

    def _trace_of(self, run: Experiment) -> Trace | None:
        """As much of it as the rules can look at."""
        rules = self._rules_to_apply(run).values()
        if self._stricter_on_nonfinite or any(rule.function for rule in rules):
            return self._traces.get(run.id)
        metrics = {self._abort.metric or "", *(rule.metric or "" for rule in rules)}
        return self._traces.get(run.id, metrics, nonfinite=bool(rules or run.audit))

    def _without_trace(self, run: Experiment, threshold: Threshold) -> Stop | None:
        """The journal alone tells how a run fares under the rules that it had, or under laxer ones."""
        had = self._recorded.threshold
        same_threshold = self._same_short_form and threshold == had
        is_higher = self._same_short_form and threshold != AUTO and had != AUTO and threshold > had
        if self._changed or self._stricter_on_nonfinite or not (threshold == math.inf or same_threshold or is_higher):
            return None
        if run.verdict is None:
            return NEVER
        stands = self._stands(run.verdict) or (run.verdict.rule == "threshold" and same_threshold)
        return self._as_recorded(run) if stands else None

    def _stands(self, verdict: Verdict) -> bool:
        """Whether a recorded verdict holds without being replayed."""
        abort = self._abort
        if verdict.rule == "nonfinite":
            as_strict = abort.nonfinite_patience <= self._recorded.nonfinite_patience
            return as_strict and verdict.metric not in abort.allow_nonfinite
        if verdict.rule == PRUNE and self._recorded.prunes:
            return abort.prunes_like(self._recorded)
        return verdict.rule in OUTSIDE_RULES or (verdict.rule in abort.rules and verdict.rule not in self._changed)

    def _by_named_rules(self, run: Experiment, trace: Trace) -> list[Stop | None]:
        rules = self._rules_to_apply(run)
        baselines = self._baselines(run.round) if any(rule.median for rule in rules.values()) else {}
        stops: list[Stop | None] = [None] if self._stricter_on_nonfinite and trace.thinned else []
        replayable = {}
        for name, rule in rules.items():
            series = trace.metrics.get(rule.metric or "")
            if rule.text or rule.silence_s or (rule.function and trace.thinned):
                if name in self._changed or rule.function:
                    stops.append(None)
            elif rule.median and baselines is None:
                stops.append(None)
            elif series and series.thinned:
                stops += self._on_thinned(series, rule)
            else:
                replayable[name] = rule
        if replayable or self._stricter_on_nonfinite or run.audit:
            whole = {name: series for name, series in trace.metrics.items() if not series.thinned}
            stops.append(self._replay(Trace(experiment=run.id, metrics=whole), replayable, baselines or {}))
        return stops

    def _replay(self, trace: Trace, rules: dict[str, Rule], baselines: Baselines) -> Stop:
        try:
            functions = {name: self._load(r.function) for name, r in rules.items() if r.function}
            watch = Watch(self._abort.with_rules(rules), Lessons(baselines), functions, self._numbered)
            spent = 0.0
            for (step, metrics), cost in zip(trace.reports(), trace.costs(), strict=True):
                if verdict := watch.before(step, metrics):
                    return Stop(spent, verdict.cause)
                if verdict := watch.judge(step, metrics):
                    return Stop(cost, verdict.cause)
                spent = cost
            verdict = watch.end_step()
            return Stop(spent, verdict.cause) if verdict else NEVER
        except (Exception, SystemExit) as error:
            if isinstance(error, MemoryError) or not any(rule.function for rule in rules.values()):
                raise
            raise PipelineError(f"a rule function failed on {trace.experiment}: {error!r}") from None

    def _on_thinned(self, series: Series, rule: Rule) -> list[Stop | None]:
        """A thinned series keeps its extremes, which can settle a bound and nothing else."""
        bounds = [(sign, bound) for sign, bound in ((1, rule.above), (-1, rule.below)) if bound is not None]
        if not bounds:
            return [None]
        return [self._crossings(series, rule, sign, [sign * bound])[0] for sign, bound in bounds]

    def _by_thresholds(self, run: Experiment, trace: Trace) -> list[Stop | None]:
        rule = self._short_form
        series = trace.metrics.get(rule.metric or "") if rule else None
        if rule is None or series is None:
            return [NEVER] * len(self._thresholds)
        had = self._recorded.threshold
        fired = run.verdict is not None and run.verdict.rule == "threshold"
        levels = [level for level in self._thresholds if level != AUTO]
        stops = self._crossings(series, rule, 1, levels) if levels else []
        if series.thinned and self._same_short_form and had != AUTO:
            # The threshold that the run had settles those on one side of it.
            for index, level in enumerate(levels):
                if fired and level <= had:
                    stops[index] = earliest([stops[index], self._as_recorded(run)])
                elif not (fired or run.audit) and level >= had:
                    stops[index] = NEVER
        if AUTO in self._thresholds:
            stops.append(self._as_recorded(run) if fired and self._same_short_form and had == AUTO else NEVER)
        return stops

    def _crossings(self, series: Series, rule: Rule, sign: int, levels: Sequence[float]) -> list[Stop | None]:
        """Where `sign` times the metric stays above each of the rising levels. One walk serves them all."""
        exempt, patience = rule.metric in self._abort.allow_nonfinite, rule.patience or 1
        values = [sign * value if exempt or math.isfinite(value) else math.nan for value in series.values]
        stops: list[Stop | None] = []
        recent, place, last_count = deque[float](maxlen=patience), Place(), 0
        at_least = _stretch_minima(series, values) if series.thinned and patience > 1 else values
        for step, value, cost in zip(series.steps, at_least, series.costs, strict=True):
            if math.isnan(value):
                continue
            if patience > 1:
                place.move_to(step)
            if step > rule.warmup:
                if recent and place.count == last_count:
                    recent[-1] = max(recent[-1], value)  # A step is broken if any of its values is.
                else:
                    recent.append(value)
                last_count = place.count
                while len(stops) < len(levels) and len(recent) == patience and min(recent) > levels[len(stops)]:
                    stops.append(Stop(cost, CAUSE_OF_ACTION[rule.effect]))
        ceiling = _ceiling(series, values, rule.warmup) if series.thinned else -math.inf
        return stops + [None if level < ceiling else NEVER for level in levels[len(stops) :]]


def _stretch_minima(series: Series, values: list[float]) -> list[float]:
    """For each point, the lowest value of its stretch: none of those that were dropped there is lower."""
    minima, width = [], series.stretch
    for _, group in itertools.groupby(zip(series.positions, values, strict=True), lambda point: point[0] // width):
        stretch = [value for _, value in group]
        minima += [min((value for value in stretch if not math.isnan(value)), default=math.nan)] * len(stretch)
    return minima


def _ceiling(series: Series, values: list[float], warmup: float) -> float:
    """A value that none after the warm-up exceeds, the dropped ones included."""
    width = series.stretch
    awake = {position // width for position, step in zip(series.positions, series.steps, strict=True) if step > warmup}
    # A stretch at the warm-up's edge may have kept only points from inside it.
    near = {stretch + offset for stretch in awake for offset in (-1, 0, 1)}
    points = zip(series.positions, values, strict=True)
    nearby = (value for position, value in points if position // width in near)
    return max((value for value in nearby if not math.isnan(value)), default=-math.inf)

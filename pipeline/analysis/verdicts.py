"""Where other rules would have stopped a recorded run. `replay` and the count of false aborts both ask this."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from pipeline.analysis.recording import Recording
from pipeline.errors import PipelineError
from pipeline.records.experiment import OUTSIDE_RULES, Experiment, StopCause, Verdict
from pipeline.records.steps import Place
from pipeline.records.trace import Series, Trace
from pipeline.rules import Baselines, Lessons, Watch
from pipeline.rules.recorded import RecordedPeers
from pipeline.study import usercode
from pipeline.study.abort import Abort, Rule
from pipeline.study.model import CampaignSpec

# After how many steps of work a run would stop: infinity for never, and None for unknown.
Stop = float | None


class RuleReplay:
    """Applies the rules of `abort`, with each of the rising `thresholds`, to a recording's runs, in order of id."""

    def __init__(self, recording: Recording, abort: Abort, base: Path, thresholds: Sequence[float] = ()) -> None:
        self._history = recording.history
        self._replay_from = functools.partial(_ReplayFrom, recording, abort, base, thresholds)
        self._by_version: dict[int, _ReplayFrom] = {}

    def stops(self, run: Experiment) -> list[Stop]:
        """One for each threshold. Raises PipelineError if a rule function fails."""
        version = self._history.version_of(run)
        if version not in self._by_version:
            self._by_version[version] = self._replay_from(self._history.study_of(run))
        return self._by_version[version].stops(run)


class _ReplayFrom:
    """The replay of the runs that were made under one version of the study, `spec`."""

    def __init__(
        self, recording: Recording, abort: Abort, base: Path, thresholds: Sequence[float], spec: CampaignSpec
    ) -> None:
        self._traces = recording.traces
        recorded, self._numbered = spec.abort, spec.experiment.numbers_steps
        self._recorded, self._abort, self._base = recorded, abort, base
        self._thresholds = thresholds or [abort.threshold]
        self._short_form = abort.all_rules["threshold"] if abort.metric else None
        self._changed = {name: rule for name, rule in abort.rules.items() if rule != recorded.rules.get(name)}
        self._changed_finishing = {name: rule for name, rule in abort.finishing.items() if name in self._changed}
        short_forms = {(each.metric, each.warmup, each.patience) for each in (recorded, abort)}
        self._same_short_form = len(short_forms) == 1
        less_patient = abort.nonfinite_patience < recorded.nonfinite_patience
        no_longer_allowed = set(recorded.allow_nonfinite) - set(abort.allow_nonfinite)
        self._stricter_on_nonfinite = less_patient or bool(no_longer_allowed)
        peers = RecordedPeers(abort, recording.history.comparable, recording.traces)
        self._baselines = functools.lru_cache(maxsize=1)(peers.exact_baselines)

    def stops(self, run: Experiment) -> list[Stop]:
        """It is unknown how a run fares that would now finish at another step, since its score would be another."""
        stops = self._aborts(run)
        finish = self._finish(run)
        if finish is None:
            return [None] * len(stops)
        has_lost_its_rule = run.verdict and run.cause is StopCause.CONVERGED and not self._stands(run.verdict)
        if finish < run.steps or (has_lost_its_rule and finish > run.steps):
            return [stop if stop is not None and stop <= min(finish, run.steps) else None for stop in stops]
        return stops

    def _finish(self, run: Experiment) -> Stop:
        """Where a new or changed rule with `action = "finish"` would stop the run."""
        if not (self._changed_finishing and run.reports):
            return math.inf
        trace = self._traces.get(run.id)
        return _earliest(self._by_named_rules(run, trace, self._changed_finishing)) if trace else None

    def _aborts(self, run: Experiment) -> list[Stop]:
        trace, verdict = self._trace_of(run), _abort_verdict(run)
        if trace is None:
            if run.reports:
                return [self._without_trace(run, threshold) for threshold in self._thresholds]
            trace = Trace(experiment=run.id, metrics={})
        others = self._by_named_rules(run, trace, self._rules_to_apply(run))
        if verdict and self._stands(verdict):
            others.append(run.steps)
        elif verdict and not run.audit:
            others.append(None)  # A trace that was cut short cannot say "never".
        other = _earliest(others)
        stops = self._by_thresholds(run, trace)
        return stops if other == math.inf else [_earliest([other, stop]) for stop in stops]

    def _rules_to_apply(self, run: Experiment) -> dict[str, Rule]:
        # A rule that the run had is known not to have fired, unless it was switched off for an audit.
        rules = self._abort.rules if run.audit else self._changed
        return {name: rule for name, rule in rules.items() if rule.effect != "finish"}

    def _trace_of(self, run: Experiment) -> Trace | None:
        """As much of it as the rules can look at."""
        rules = self._rules_to_apply(run).values()
        if self._stricter_on_nonfinite or any(rule.function for rule in rules):
            return self._traces.get(run.id)
        metrics = {self._abort.metric or "", *(rule.metric or "" for rule in rules)}
        return self._traces.get(run.id, metrics, nonfinite=bool(rules or run.audit))

    def _without_trace(self, run: Experiment, threshold: float) -> Stop:
        """The journal alone tells how a run fares under the rules that it had, or under laxer ones."""
        had = self._recorded.threshold
        laxer_threshold = threshold == math.inf or (self._same_short_form and threshold >= had)
        if self._changed or self._stricter_on_nonfinite or not laxer_threshold:
            return None
        if run.verdict is None or run.cause is StopCause.CONVERGED:
            return math.inf
        same_threshold = self._same_short_form and threshold == had
        stands = self._stands(run.verdict) or (run.verdict.rule == "threshold" and same_threshold)
        return run.steps if stands else None

    def _stands(self, verdict: Verdict) -> bool:
        """Whether a recorded verdict holds without being replayed."""
        abort = self._abort
        if verdict.rule == "nonfinite":
            as_strict = abort.nonfinite_patience <= self._recorded.nonfinite_patience
            return as_strict and verdict.metric not in abort.allow_nonfinite
        return verdict.rule in OUTSIDE_RULES or (verdict.rule in abort.rules and verdict.rule not in self._changed)

    def _by_named_rules(self, run: Experiment, trace: Trace, rules: dict[str, Rule]) -> list[Stop]:
        baselines = self._baselines(run.round) if any(rule.median for rule in rules.values()) else {}
        stops: list[Stop] = [None] if self._stricter_on_nonfinite and trace.thinned else []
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

    def _replay(self, trace: Trace, rules: dict[str, Rule], baselines: Baselines) -> float:
        try:
            functions = {name: usercode.load(r.function, self._base) for name, r in rules.items() if r.function}
            watch = Watch(self._abort.with_rules(rules), Lessons(baselines), functions, self._numbered)
            spent = 0.0
            for (step, metrics), cost in zip(trace.reports(), trace.costs(), strict=True):
                if watch.before(step, metrics):
                    return spent
                if watch.judge(step, metrics):
                    return cost
                spent = cost
            return spent if watch.end_step() else math.inf
        except (Exception, SystemExit) as error:
            if isinstance(error, MemoryError) or not any(rule.function for rule in rules.values()):
                raise
            raise PipelineError(f"a rule function failed on {trace.experiment}: {error!r}") from None

    def _on_thinned(self, series: Series, rule: Rule) -> list[Stop]:
        """A thinned series keeps its extremes, which can settle a bound and nothing else."""
        bounds = [(sign, bound) for sign, bound in ((1, rule.above), (-1, rule.below)) if bound is not None]
        if not bounds:
            return [None]
        return [self._crossings(series, rule, sign, [sign * bound])[0] for sign, bound in bounds]

    def _by_thresholds(self, run: Experiment, trace: Trace) -> list[Stop]:
        rule = self._short_form
        series = trace.metrics.get(rule.metric or "") if rule else None
        if rule is None or series is None:
            return [math.inf] * len(self._thresholds)
        stops = self._crossings(series, rule, 1, self._thresholds)
        if not (series.thinned and self._same_short_form):
            return stops
        # The threshold that the run had settles those on one side of it.
        had = self._recorded.threshold
        fired = run.verdict is not None and run.verdict.rule == "threshold"
        for index, threshold in enumerate(self._thresholds):
            if fired and threshold <= had:
                stops[index] = _earliest([stops[index], run.steps])
            elif not _abort_verdict(run) and threshold >= had:
                stops[index] = math.inf
        return stops

    def _crossings(self, series: Series, rule: Rule, sign: int, levels: Sequence[float]) -> list[Stop]:
        """Where `sign` times the metric stays above each of the rising levels. One walk serves them all."""
        exempt, patience = rule.metric in self._abort.allow_nonfinite, rule.patience or 1
        values = [sign * value if exempt or math.isfinite(value) else math.nan for value in series.values]
        stops: list[Stop] = []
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
                    stops.append(cost)
        ceiling = _ceiling(series, values, rule.warmup) if series.thinned else -math.inf
        return stops + [None if level < ceiling else math.inf for level in levels[len(stops) :]]


def _abort_verdict(run: Experiment) -> Verdict | None:
    """To the rules that abort, a run that has converged is one that reached its end."""
    return None if run.cause is StopCause.CONVERGED else run.verdict


def _earliest(stops: list[Stop]) -> Stop:
    """One rule that certainly fires settles it, whatever is unknown of the others."""
    first = min((stop for stop in stops if stop is not None), default=math.inf)
    return None if first == math.inf and None in stops else first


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

"""Applying a study's abort rules to one run."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from pipeline.records.curve import Curve
from pipeline.records.experiment import CAUSE_OF_ACTION, Idle, StopCause, Verdict
from pipeline.records.steps import Place
from pipeline.rules.checks import CHECKS
from pipeline.rules.convergence import Convergence
from pipeline.rules.functions import FunctionRules, Functions
from pipeline.rules.lessons import Lessons
from pipeline.rules.metric import MetricRule
from pipeline.rules.patience import Patience
from pipeline.rules.prospects import Prospects
from pipeline.study.abort import Abort, Rule

MAX_QUOTED_CHARACTERS = 200  # Of a fatal line, in its verdict.


class Watch:
    """Judges one run's reports and lines, in order. But for silence, the verdict depends on them alone.

    `functions` has the user's own rules by name. Without it they are left out, as they must be in Dragon's processes.
    The steps are not `numbered` if each of a program's patterns only counts its own lines.
    That a run has converged is said only once that step is over: by `before` or `end_step`.
    """

    def __init__(
        self,
        abort: Abort,
        lessons: Lessons | None = None,
        functions: Functions | None = None,
        numbered: bool = True,
    ) -> None:
        lessons = lessons or Lessons()
        self.step: float = 0
        self._furthest_step: float = 0
        self._rules = rules = abort.all_rules
        self._exempt = set(abort.allow_nonfinite)
        finishing, functions = abort.finishing, functions or {}
        self._convergence = None
        if finishing:
            own = {name: call for name, call in functions.items() if name in finishing}
            self._convergence = Convergence(finishing, own, numbered)
            functions = {name: call for name, call in functions.items() if name not in finishing}
            self._exempt |= {"score"} - abort.watched  # A running score may well begin as infinite.
        self._nonfinite_patience = abort.nonfinite_patience
        self._nonfinite = defaultdict[str, tuple[Place, Patience]](
            lambda: (Place(), Patience(abort.nonfinite_patience))
        )
        self._on_metrics = {
            name: (rule.metric, MetricRule(rule, lessons.baselines.get(name, {}), lessons.threshold))
            for name, rule in rules.items()
            if rule.metric and rule.kind in CHECKS and name not in finishing
        }
        self._functions = FunctionRules(rules, functions, numbered) if functions else None
        self.fatal = {name: re.compile(rule.text) for name, rule in rules.items() if rule.text}
        self.silences = {name: rule for name, rule in rules.items() if rule.silence_s}
        self._fatal_lines: Counter[str] = Counter()
        self._prospects = Prospects(abort, lessons)
        self._relented = False

    def judge(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        if self._functions or self._convergence:
            verdict = self.before(step, metrics)
            if verdict:
                return verdict
        self.step = step
        if step > self._furthest_step:
            self._furthest_step = step
        for metric, value in metrics.items():
            # With patience, a finite value matters too: it ends a streak.
            if self._nonfinite_patience > 1 or not math.isfinite(value):
                verdict = self._judge_nonfinite(metric, value)
                if verdict:
                    return verdict
        if self._convergence:
            numbers = {metric: value for metric, value in metrics.items() if self._is_number(metric, value)}
            self._convergence.add(step, metrics, numbers)
        if self._relented:  # An audited run's curves end where it was reprieved.
            return None
        verdict = self._judge_metrics(step, metrics)
        pruned = self._prospects.judge(step, metrics) if self._prospects.has_work else None
        return verdict or (pruned and self._unless_spared(pruned))

    def judge_age(self, seconds: float) -> Verdict | None:
        """The verdict on a run whose score is the time that it takes."""
        return None if self._relented else self._unless_spared(self._prospects.judge_age(self.step, seconds))

    @property
    def most_seconds(self) -> float:
        """The age after which `judge_age` may give a verdict."""
        return self._prospects.most_seconds

    def _is_number(self, metric: str, value: float) -> bool:
        """A value that is not finite is left to `nonfinite_patience`. An infinity that is allowed is a number."""
        return math.isfinite(value) or (metric in self._exempt and not math.isnan(value))

    def _judge_metrics(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        for name, (metric, rule) in self._on_metrics.items():
            value = metrics.get(metric, math.nan)
            if self._is_number(metric, value) and (evidence := rule.judge(step, value)):
                verdict = self._unless_spared(self._verdict(name, f"{metric} = {value:.6g} {evidence}", value))
                if verdict:
                    return verdict
        return self._unless_spared(self._functions.add(step, metrics)) if self._functions else None

    def _unless_spared(self, verdict: Verdict | None) -> Verdict | None:
        """A run that is converging is about to have its score, so it is not pruned."""
        if verdict is None or verdict.cause is not StopCause.PRUNED:
            return verdict
        if self._convergence and self._convergence.is_near:
            return None
        return self._prospects.with_true_cause(verdict)

    def before(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        """The verdict on the latest step, if this report ends it."""
        verdict = self._end_row() if self._functions and self._functions.begins_row(step, metrics) else None
        if verdict is None and self._convergence and self._convergence.is_step_over(step, metrics):
            return self._convergence.end_step()
        return verdict

    def end_step(self) -> Verdict | None:
        """The verdict on the latest step, if a rule was still waiting for more of it."""
        return self._end_row() or self.convergence()

    def convergence(self) -> Verdict | None:
        """Whether the run has converged, if no more of its latest step is to come."""
        return self._convergence.end_step() if self._convergence else None

    def _end_row(self) -> Verdict | None:
        return self._unless_spared(self._functions.end_step()) if self._functions and not self._relented else None

    def judge_line(self, line: str) -> Verdict | None:
        for name, pattern in self.fatal.items():
            rule = self._rules[name]
            if self._past_warmup(rule) and pattern.search(line):
                self._fatal_lines[name] += 1
                if self._fatal_lines[name] >= (rule.patience or 1):
                    quoted = line.strip()[:MAX_QUOTED_CHARACTERS]
                    verdict = self._verdict(name, f"printed {quoted!r}")
                    if self._convergence and verdict.cause is StopCause.CONVERGED:
                        self._convergence.hold(verdict)
                    elif self._unless_spared(verdict):
                        return verdict
        return None

    def judge_silence(self, quiet_s: Callable[[str | None], float]) -> Verdict | None:
        """`quiet_s` gives the time since a metric was reported or, for None, since anything was heard."""
        for name, rule in self.silences.items():
            limit_s = (rule.silence_s or 0) * (rule.patience or 1)
            if self._past_warmup(rule) and quiet_s(rule.metric) > limit_s:
                evidence = f"no {rule.metric or 'output'} for {limit_s:g} s"
                return self._verdict(name, evidence)
        return None

    def relent(self) -> None:
        """From now on, only a value that is not finite, silence or convergence stops the run."""
        self._relented = True
        self.fatal = {name: pattern for name, pattern in self.fatal.items() if self._rules[name].effect == "finish"}

    def idle_rules(self) -> dict[str, Idle]:
        """The rules that could not have fired so far, whatever the values. An infinite threshold is not meant to."""
        found = {name: self._idle(name, rule) for name, rule in self._rules.items() if not rule.is_off}
        return {name: reason for name, reason in found.items() if reason}

    def trends(self) -> dict[str, int]:
        """Which way the metric has moved, for each rule that assumes a direction."""
        return {name: rule.trend for name, rule in self._metric_rules().items() if self._rules[name].assumes_goal}

    def _metric_rules(self) -> dict[str, MetricRule]:
        stopping = {name: rule for name, (_, rule) in self._on_metrics.items()}
        return stopping | self._convergence.on_metrics if self._convergence else stopping

    def curves(self) -> dict[str, Curve]:
        return self._prospects.curves()

    def _verdict(self, name: str, evidence: str, value: float | None = None) -> Verdict:
        rule = self._rules[name]
        cause = CAUSE_OF_ACTION[rule.effect]
        return Verdict(rule=name, step=self.step, metric=rule.metric, value=value, evidence=evidence, cause=cause)

    def _idle(self, name: str, rule: Rule) -> Idle | None:
        if on_metric := self._metric_rules().get(name):
            return on_metric.idle
        if self._furthest_step <= rule.warmup:
            return Idle.WARMUP
        functions = self._convergence.functions if self._convergence and rule.effect == "finish" else self._functions
        if rule.function and functions and functions.steps_judged[name] < (rule.patience or 1):
            return Idle.SHORT
        return None

    def _past_warmup(self, rule: Rule) -> bool:
        return self.step > rule.warmup

    def _judge_nonfinite(self, metric: str, value: float) -> Verdict | None:
        """The verdict on a metric that has not been finite for too many steps in a row."""
        if metric in self._exempt:
            return None
        place, patience = self._nonfinite[metric]
        place.move_to(self.step)
        if not patience.runs_out(place.count, not math.isfinite(value)):
            return None
        lasted = f" for {patience.steps} steps in a row" if patience.steps > 1 else ""
        evidence = f"{metric} is {value}{lasted}"
        return Verdict(
            rule="nonfinite", step=self.step, metric=metric, value=value, evidence=evidence, cause=StopCause.DIVERGED
        )

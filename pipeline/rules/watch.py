"""Applying a study's abort rules to one run."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from pipeline.records.curve import Curve, CurveBuilder
from pipeline.records.experiment import CAUSE_OF_ACTION, Idle, StopCause, Verdict
from pipeline.records.steps import Place
from pipeline.rules.checks import CHECKS
from pipeline.rules.functions import FunctionRules, Functions
from pipeline.rules.lessons import Lessons
from pipeline.rules.metric import MetricRule
from pipeline.rules.patience import Patience
from pipeline.study.abort import PRUNE, Abort, Rule

MAX_QUOTED_CHARACTERS = 200  # Of a fatal line, in its verdict.


class Watch:
    """Judges one run's reports and lines, in order. But for silence, the verdict depends on them alone.

    `functions` has the user's own rules by name. Without it they are left out, as they must be in Dragon's processes.
    The steps are not `numbered` if each of a program's patterns only counts its own lines.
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
        self._nonfinite_patience = abort.nonfinite_patience
        self._nonfinite = defaultdict[str, tuple[Place, Patience]](
            lambda: (Place(), Patience(abort.nonfinite_patience))
        )
        self._on_metrics = {
            name: (rule.metric, MetricRule(rule, lessons.baselines.get(name, {})))
            for name, rule in rules.items()
            if rule.metric and rule.kind in CHECKS
        }
        self._functions = FunctionRules(rules, functions, numbered) if functions else None
        self.fatal = {name: re.compile(rule.text) for name, rule in rules.items() if rule.text}
        self.silences = {name: rule for name, rule in rules.items() if rule.silence_s}
        self._fatal_lines: Counter[str] = Counter()
        self._curves = {metric: CurveBuilder() for metric in sorted(abort.outlined)}
        self._cutoffs = lessons.cutoffs
        self._relented = False

    def judge(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        if self._functions:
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
        verdict = self._judge_metrics(step, metrics)
        # An audited run's curves end where it was reprieved.
        pruned = self._follow_curves(step, metrics) if self._curves and not self._relented else None
        return verdict or pruned

    def _follow_curves(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        verdict = None
        for metric, curve in self._curves.items():
            if math.isfinite(value := metrics.get(metric, math.nan)):
                has_new_window = curve.add(step, value)
                if self._cutoffs and self._cutoffs.metric == metric:
                    verdict = self._pruned(self._cutoffs.evidence(curve, has_new_window), metric, value)
        return verdict

    def _pruned(self, evidence: str, metric: str | None = None, value: float | None = None) -> Verdict | None:
        if not evidence:
            return None
        cause = StopCause.PRUNED
        return Verdict(rule=PRUNE, step=self.step, metric=metric, value=value, evidence=evidence, cause=cause)

    def judge_age(self, seconds: float) -> Verdict | None:
        """The verdict on a run whose score is the time that it takes."""
        return self._pruned(self._cutoffs.evidence_of_age(seconds)) if self._cutoffs and not self._relented else None

    def _judge_metrics(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        for name, (metric, rule) in self._on_metrics.items():
            value = metrics.get(metric, math.nan)
            # A value that is not finite is left to `nonfinite_patience`. An infinity that is allowed is a number.
            is_number = math.isfinite(value) or (metric in self._exempt and not math.isnan(value))
            if not is_number or (self._relented and self._rules[name].effect != "finish"):
                continue
            if evidence := rule.judge(step, value):
                evidence = f"{metric} = {value:.6g} {evidence}"
                return self._verdict(name, evidence, value)
        return self._functions.add(step, metrics) if self._functions and not self._relented else None

    def before(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        """The verdict on the latest step, if this report ends it."""
        return self.end_step() if self._functions and self._functions.begins_row(step, metrics) else None

    def end_step(self) -> Verdict | None:
        """The verdict on the latest step, if a rule function was still waiting for more of it."""
        return self._functions.end_step() if self._functions and not self._relented else None

    def judge_line(self, line: str) -> Verdict | None:
        for name, pattern in self.fatal.items():
            rule = self._rules[name]
            if self._past_warmup(rule) and pattern.search(line):
                self._fatal_lines[name] += 1
                if self._fatal_lines[name] >= (rule.patience or 1):
                    quoted = line.strip()[:MAX_QUOTED_CHARACTERS]
                    return self._verdict(name, f"printed {quoted!r}")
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
        """From now on, only a value that is not finite or silence stops the run."""
        self._relented, self.fatal = True, {}

    def idle_rules(self) -> dict[str, Idle]:
        """The rules that could not have fired so far, whatever the values. An infinite threshold is not meant to."""
        found = {name: self._idle(name, rule) for name, rule in self._rules.items() if not rule.is_off}
        return {name: reason for name, reason in found.items() if reason}

    def trends(self) -> dict[str, int]:
        """Which way the metric has moved, for each rule that assumes a direction."""
        return {name: rule.trend for name, (_, rule) in self._on_metrics.items() if self._rules[name].assumes_goal}

    def curves(self) -> dict[str, Curve]:
        return {metric: curve.build() for metric, curve in self._curves.items()}

    def _verdict(self, name: str, evidence: str, value: float | None = None) -> Verdict:
        rule = self._rules[name]
        cause = CAUSE_OF_ACTION[rule.effect]
        return Verdict(rule=name, step=self.step, metric=rule.metric, value=value, evidence=evidence, cause=cause)

    def _idle(self, name: str, rule: Rule) -> Idle | None:
        if name in self._on_metrics:
            return self._on_metrics[name][1].idle
        if self._furthest_step <= rule.warmup:
            return Idle.WARMUP
        if rule.function and self._functions and self._functions.steps_judged[name] < (rule.patience or 1):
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

"""The rules with `action = "finish"`. They judge whole steps, since a step's score may come after its residual."""

from collections.abc import Mapping

from pipeline.records.experiment import StopCause, Verdict
from pipeline.records.steps import Place
from pipeline.rules.checks import CHECKS
from pipeline.rules.functions import FunctionRules, Functions
from pipeline.rules.metric import MetricRule
from pipeline.study.abort import Rule


class Convergence:
    """A step is over when the next begins or, if steps are not `numbered`, when one of its metrics comes again."""

    def __init__(self, rules: Mapping[str, Rule], functions: Functions, numbered: bool) -> None:
        self._rules = rules
        self._numbered = numbered
        self.on_metrics = {name: MetricRule(rule, {}) for name, rule in rules.items() if rule.kind in CHECKS}
        self.functions = FunctionRules(rules, functions, numbered)
        self._has_functions = bool(functions)
        self._place = Place()
        self._seen: set[str] = set()
        self._worst: dict[str, tuple[float, float]] = {}  # By rule on a bound, a step and its least converged value.
        self._held: Verdict | None = None

    def is_step_over(self, step: float, metrics: dict[str, float]) -> bool:
        """Whether this report is of a later step than those so far."""
        if not self._numbered:
            return not self._seen.isdisjoint(metrics)
        return step != self._place.step or self._place.is_stuck

    def add(self, step: float, metrics: dict[str, float], numbers: dict[str, float]) -> None:
        """`numbers` are those of the `metrics` that rules may judge."""
        self._place.move_to(step)
        self._seen.update(metrics)
        for name in self.on_metrics:
            rule = self._rules[name]
            if (value := numbers.get(rule.metric or "")) is None:
                continue
            if rule.stall:
                self._judge(name, step, value)
            else:
                _, before = self._worst.get(name, (step, value))
                self._worst[name] = step, max(before, value) if rule.above is None else min(before, value)
        if self._has_functions:
            self.hold(self.functions.add(step, metrics))

    def hold(self, verdict: Verdict | None) -> None:
        """Keep a verdict until its step is over."""
        self._held = self._held or verdict

    @property
    def is_near(self) -> bool:
        """Whether the latest step, as far as it has come, is one of a run that converges."""
        within = (_is_within(self._rules[name], step, value) for name, (step, value) in self._worst.items())
        return self._held is not None or any(within)

    def end_step(self) -> Verdict | None:
        """The verdict on the steps so far. It may be asked for again."""
        for name, (step, value) in self._worst.items():
            self._judge(name, step, value)
        self._worst.clear()
        self._seen.clear()
        self.hold(self.functions.end_step())
        return self._held

    def _judge(self, name: str, step: float, value: float) -> None:
        if evidence := self.on_metrics[name].judge(step, value):
            metric, cause = self._rules[name].metric, StopCause.CONVERGED
            evidence = f"{metric} = {value:.6g} {evidence}"
            self.hold(Verdict(rule=name, step=step, metric=metric, value=value, evidence=evidence, cause=cause))


def _is_within(rule: Rule, step: float, value: float) -> bool:
    is_beyond = value < (rule.below or 0) if rule.above is None else value > rule.above
    return is_beyond and step > rule.warmup

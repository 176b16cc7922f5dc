"""One rule on one metric, followed through a run's warm-up, steps and stages."""

import functools
from collections.abc import Callable

from pipeline.records.experiment import Idle
from pipeline.records.steps import Place
from pipeline.rules.checks import CHECKS, Check
from pipeline.rules.medians import Baseline
from pipeline.rules.patience import Patience
from pipeline.rules.threshold import AutoThreshold, Runaway
from pipeline.study.abort import AutoRule, Rule

# The values of a step that are followed separately. Any further ones share the last check.
MAX_SEPARATE_VALUES = 8


class MetricRule:
    def __init__(self, rule: Rule, baseline: Baseline, auto: AutoThreshold | None = None) -> None:
        self._rule = rule
        self._kind = CHECKS[rule.kind]
        self._new_check: Callable[[], Check] = functools.partial(self._kind, rule, baseline)
        if isinstance(rule, AutoRule):
            self._kind, self._new_check = Runaway, functools.partial(Runaway, rule, auto or AutoThreshold())
        self._patience = rule.patience or self._kind.patience
        self._last_check = MAX_SEPARATE_VALUES - 1 if self._kind.separates_values else 0
        self._place = Place()
        self._checks: list[tuple[Check, Patience]] = []
        self._steps = 0  # Since the warm-up, in this stage.
        self._first_step = self._last_value = 0.0
        self._first_value: float | None = None
        self.idle: Idle | None = Idle.WARMUP  # Why no values whatever could have broken the rule so far.

    @property
    def trend(self) -> int:
        """1 if the metric has risen since the warm-up, -1 if it has fallen, and otherwise 0."""
        first = self._first_value
        if first is None or self._last_value == first:
            return 0
        return 1 if self._last_value > first else -1

    def judge(self, step: float, value: float) -> str | None:
        """The evidence, if this value breaks the rule and its patience has run out."""
        place = self._place
        if place.move_to(step) and self._kind.restarts_with_stage:
            self._checks, self._steps = [], 0
        if step <= self._rule.warmup:
            return None
        if not place.index:
            if self._first_value is None:
                self._first_value = value
            self._last_value = value
        if self.idle and (not place.index or place.is_stuck):
            self._count(step)
        index = min(place.index, self._last_check)
        while index >= len(self._checks):
            self._checks.append((self._new_check(), Patience(self._patience)))
        check, patience = self._checks[index]
        evidence = check.evidence(place, value)
        if evidence is None or not patience.runs_out(place.count, bool(evidence)):
            return None
        return f"{evidence} in stage {place.stage + 1}," if place.stage else evidence

    def _count(self, step: float) -> None:
        if not self._steps:
            self._first_step = step
        self._steps += 1
        enough_steps = self._steps >= self._kind.steps_to_compare + self._patience
        enough_span = self._rule.stall is None or step - self._first_step >= self._rule.stall
        self.idle = None if enough_steps and enough_span else Idle.SHORT

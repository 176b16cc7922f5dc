"""The tests that rules make on one metric. Each remembers what it needs of one run, in bounded space."""

import bisect
import math
from abc import ABC, abstractmethod

from pipeline.records.steps import Place
from pipeline.rules.medians import Baseline
from pipeline.study.abort import Rule

MAX_EXPONENT = 700  # math.exp overflows a little above this.


class Check(ABC):
    patience = 1
    steps_to_compare = 0  # The steps that it must see before one can break it.
    restarts_with_stage = False
    # The first and second value of a step may be different things, such as the residuals of two solves.
    separates_values = False

    def __init__(self, rule: Rule, baseline: Baseline) -> None:
        self.rule = rule
        self.baseline = baseline
        self.sign = 1 if rule.goal == "maximize" else -1

    @abstractmethod
    def evidence(self, place: Place, value: float) -> str | None:
        """What is wrong at this report; "" if nothing is; None if it tells nothing, so that patience stays as it is."""


class Bounds(Check):
    def evidence(self, place: Place, value: float) -> str | None:
        rule = self.rule
        if rule.above is not None and value > rule.above:
            return f"is above {rule.above:g}"
        if rule.below is not None and value < rule.below:
            return f"is below {rule.below:g}"
        return ""


class Drift(Check):
    steps_to_compare = 1
    restarts_with_stage = separates_values = True
    _start: float | None = None

    def evidence(self, place: Place, value: float) -> str | None:
        if self._start is None:
            self._start = value
        limit = self.rule.drift or 0
        if not self.rule.absolute and self._start != 0:
            limit *= abs(self._start)
        return f"is more than {limit:.3g} from its start, {self._start:.6g}" if abs(value - self._start) > limit else ""


class Stall(Check):
    steps_to_compare = 1
    restarts_with_stage = True
    _best: tuple[float, float] | None = None

    def evidence(self, place: Place, value: float) -> str | None:
        if self._best is None:
            self._best = (place.step, value)
        since, best = self._best
        least_change = self.rule.min_change if self.rule.absolute else self.rule.min_change * abs(best)
        if self.sign * (value - best) > least_change:
            self._best = (place.step, value)
            return ""
        # A later value of this step may yet improve on the best.
        step = place.previous_step if place.more_expected else place.step
        return f"has not improved on {best:.6g} since step {since}" if step - since >= (self.rule.stall or 0) else ""


class Median(Check):
    """Compares the first value of each step with those of the same step and stage."""

    def evidence(self, place: Place, value: float) -> str | None:
        if place.index:
            return None
        steps, medians = self.baseline.get(place.stage, ([], []))
        if not steps or not steps[0] <= place.step <= steps[-1]:
            return ""
        median = medians[bisect.bisect_right(steps, place.step) - 1]
        return f"is worse than the median of finished runs, {median:.6g}" if self.sign * (value - median) < 0 else ""


class Growth(Check):
    """A blow-up multiplies the metric's size at a steady or rising rate. An overshoot slows down as it climbs.

    So this follows the record highs of the current climb, which also steps over oscillation. It looks at the last
    factor of `growth`, and compares the rate in its upper half with that in its lower half. Patience counts the
    highs of one climb at which the rate has held.
    """

    patience = 3
    steps_to_compare = 2
    restarts_with_stage = separates_values = True
    STEADY = 0.9  # The rate has held if that of the upper half is at least this share of the lower half's.
    RESOLUTION = 16  # Highs kept per factor of `growth`.
    CLIMB_ENDS_AFTER = 25  # Reports without a new high.
    MIN_HIGHS = 3  # Two rates take a first, a middle and a last high.

    def __init__(self, rule: Rule, baseline: Baseline) -> None:
        super().__init__(rule, baseline)
        self._span = math.log(rule.growth or math.inf)
        self._highs: list[tuple[float, float]] = []  # Each is the logarithm of the size, and the step.
        self._peak = -math.inf
        self._since_peak = 0

    def evidence(self, place: Place, value: float) -> str | None:
        if value == 0:
            return None
        step, size, highs = place.step, math.log(abs(value)), self._highs
        self._since_peak = 0 if size > self._peak else self._since_peak + 1
        self._peak = max(self._peak, size)
        if not highs or self._since_peak > self.CLIMB_ENDS_AFTER or (len(highs) == 1 and size <= highs[0][0]):
            self._highs, self._peak, self._since_peak = [(size, step)], size, 0
            return ""
        if size < highs[-1][0] + self._span / self.RESOLUTION:
            return None
        highs.append((size, step))
        while len(highs) > self.MIN_HIGHS and size - highs[1][0] >= self._span:
            del highs[0]
        low, began = highs[0]
        if len(highs) < self.MIN_HIGHS or size - low < self._span:
            return None
        middle, passed = min(highs[1:-1], key=lambda high: abs(high[0] - (low + size) / 2))
        if (size - middle) * (passed - began) < self.STEADY * (middle - low) * (step - passed):
            return None
        return f"has grown {math.exp(min(size - low, MAX_EXPONENT)):.3g}-fold since step {began} without slowing"


CHECKS: dict[str, type[Check]] = {
    "above": Bounds,
    "below": Bounds,
    "growth": Growth,
    "drift": Drift,
    "stall": Stall,
    "median": Median,
}

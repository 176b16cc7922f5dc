"""`threshold = "auto"`: learning from earlier rounds how high a good run goes, and holding a run against that.

A threshold alone would abort the very runs that could teach it to loosen. So a run that passes it is only watched: it
is aborted once it has had some time to turn, and has kept its pace. The fewer runs are lost, the more time each gets.
"""

import math
import statistics
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.records.curve import Curve, Extent
from pipeline.records.experiment import Experiment, StopCause
from pipeline.records.front import front_of, is_feasible
from pipeline.records.steps import Place
from pipeline.rules.checks import Check, Growth
from pipeline.study.abort import Rule
from pipeline.study.model import CampaignSpec

BLOW_UP = 1e6  # Steady growth by this factor needs no time to turn. It is all that the first round goes by.

MARGIN = 2  # The threshold is so many times as high as the good runs went.
GOOD_SHARE = 0.25  # Of the finished runs, the best are the good ones...
MIN_GOOD, MAX_GOOD = 3, 10  # ...but no fewer and no more than these.

GRACE_BUDGET = 0.02  # The share of a campaign's steps that one grace for each lost run may cost.
MIN_GRACE, MAX_GRACE = 0.02, 0.15  # As shares of a good run's length.
TURNS_BY = 0.5  # The share of that length after which slowing is no longer enough.

MAX_BLOW_UP_POWER = 16  # Each lenient round squares BLOW_UP, up to this power.


@dataclass(frozen=True)
class Limit:
    """Spans are in the solver's own steps."""

    threshold: float
    origin: float  # What the metric's size is measured from: 0, unless it has negative values.
    grace: float
    turns_by: float
    peak: float  # The highest value of a good run. While there is none, the value at which runs start.
    peak_run: str | None

    @property
    def grounds(self) -> str:
        if self.peak_run is None:
            return f"runs start near {self.peak:.3g}, and all have diverged so far"
        return f"the best runs went up to {self.peak:.3g}, in {self.peak_run}"


@dataclass(frozen=True)
class AutoThreshold:
    """The lesson for one round. Without a `limit`, only a blow-up aborts a run."""

    limit: Limit | None = None
    blow_up: float = BLOW_UP


class _Example(NamedTuple):
    run: Experiment
    curve: Curve
    extent: Extent


def learn_threshold(spec: CampaignSpec, runs: Sequence[Experiment]) -> AutoThreshold:
    """The lesson of `runs`, which are in order of id, for the round after them."""
    curves = ((run, run.curves.get(spec.abort.auto_metric or "")) for run in runs)
    examples = [_Example(run, curve, curve.extent) for run, curve in curves if curve and curve.extent]
    finished = [each for each in examples if each.run.score is not None]
    finished.sort(key=lambda each: -spec.experiment.sign * (each.run.score or 0))
    lost = sum(each.run.cause is StopCause.DIVERGED for each in examples)
    if not (finished or lost):
        return AutoThreshold()
    grace = GRACE_BUDGET * sum(each.curve.length for each in examples) / max(lost, 1)
    if not all(each.curve.is_exploding for each in finished):
        return AutoThreshold(_from_good_runs(_good(finished, spec), grace))
    # All runs diverge, or else sound ones grow that much, as from a state of rest. So rounds 2, 6, 14... are lenient.
    number = runs[-1].round + 1
    if (number + 2).bit_count() > 1:
        return AutoThreshold(_from_starts(examples))
    blow_up = BLOW_UP ** min(number // 2 + 1, MAX_BLOW_UP_POWER)
    return AutoThreshold(_from_good_runs(_good(finished, spec), grace) if finished else None, blow_up)


def steps_to_loss(spec: CampaignSpec, run: Experiment) -> float | None:
    """For a run that diverged under a learnt threshold, the steps in which its pace makes a blow-up. Otherwise None.

    The planner takes a run that was lost sooner to be further out. But each round has its own threshold, and a
    lenient one lets runs finish that the next would abort.
    """
    curve = run.curves.get(spec.abort.auto_metric or "")
    if not (curve and curve.extent and curve.extent.first):
        return None
    is_lost = run.verdict.rule == "threshold" if run.verdict else run.score is not None and curve.is_exploding
    factor = 1 + (curve.extent.highest - curve.extent.first) / abs(curve.extent.first)
    return run.steps / math.log(min(max(factor, MARGIN), BLOW_UP), BLOW_UP) if is_lost else None


def _good(finished: list[_Example], spec: CampaignSpec) -> list[_Example]:
    """`finished` has the best first. While none is feasible, any sound one may be like the first that will be."""
    feasible = [each for each in finished if is_feasible(each.run, spec)]
    if not feasible:
        return [each for each in finished if not each.curve.is_exploding] or finished
    count = min(max(round(GOOD_SHARE * len(feasible)), MIN_GOOD), MAX_GOOD)
    # A run that ends far above all that the champion reached did not overshoot: it never came back.
    _, far_above = _bounds(feasible[0].extent.lowest, feasible[0].extent.highest)
    front = {run.id for run in front_of((each.run for each in feasible), spec)}
    best = {each.run.id for each in feasible[:count] if each.extent.last <= far_above}
    return [each for each in feasible if each.run.id in best | front]


def _from_good_runs(good: list[_Example], grace: float) -> Limit | None:
    top = max(good, key=lambda each: each.extent.highest)
    origin, threshold = _bounds(min(each.extent.lowest for each in good), top.extent.highest)
    length = max(each.curve.length for each in good)
    grace = min(max(grace, MIN_GRACE * length), MAX_GRACE * length)
    return _usable(Limit(threshold, origin, grace, TURNS_BY * length, top.extent.highest, top.run.id))


def _from_starts(examples: list[_Example]) -> Limit | None:
    """No run has shown how long an overshoot may last, so any climb that slows is spared."""
    start = statistics.median_low(each.extent.first for each in examples)
    origin, threshold = _bounds(start, start)
    grace = MIN_GRACE * max(each.curve.length for each in examples)
    return _usable(Limit(threshold, origin, grace, math.inf, start, None))


def _usable(limit: Limit) -> Limit | None:
    """A metric that is 0 throughout gives no scale, and nor does one that overflows."""
    return limit if -math.inf < limit.origin < limit.threshold < math.inf else None


def _bounds(lowest: float, highest: float) -> tuple[float, float]:
    """The origin and the threshold for runs with values in this range."""
    size = max(abs(highest), highest - lowest)
    return highest - size, highest + (MARGIN - 1) * size


class _Look(NamedTuple):
    step: float
    value: float
    peak: float  # The highest value so far.


class Runaway(Check):
    """Looks at the run once in each span of grace. Patience counts those looks, and the highs of a blow-up."""

    steps_to_compare = 2
    restarts_with_stage = separates_values = True

    def __init__(self, rule: Rule, lesson: AutoThreshold) -> None:
        super().__init__(rule, {})
        self._limit = lesson.limit
        self._growth = Growth(Rule(metric=rule.metric, growth=lesson.blow_up), {})
        self._steady_highs = 0
        self._first: _Look | None = None
        self._peak = -math.inf
        self._looks = deque[_Look](maxlen=3)

    def evidence(self, place: Place, value: float) -> str | None:
        value, limit = min(value, sys.float_info.max), self._limit
        self._first = first = self._first or _Look(place.step, value, value)
        self._peak = max(self._peak, value)
        blow_up = self._blow_up(place, value)
        if limit is None:
            if blow_up and value > first.value:
                return f"{blow_up} (no threshold has been learnt yet)"
            return "" if value <= first.value else None
        if blow_up and value > limit.threshold:
            return f"{blow_up}, {_past(limit)}"
        if self._looks and place.step - self._looks[-1].step <= limit.grace:
            return None
        self._looks.append(_Look(place.step, value, self._peak))
        if len(self._looks) < 3 or self._looks[1].peak <= limit.threshold:
            return ""
        if value <= limit.threshold or value < self._looks[1].value:
            return ""
        if self._keeps_pace(limit):
            return f"has kept climbing since step {self._looks[1].step}, {_past(limit)}"
        is_overdue = place.step - first.step > limit.turns_by
        if is_overdue and value >= first.value and self._is_near_peak(value, limit):
            return f"has not come down, and is {_past(limit)}"
        return ""

    def _blow_up(self, place: Place, value: float) -> str | None:
        evidence = self._growth.evidence(place, value) if value > 0 else None
        if evidence is not None:
            self._steady_highs = self._steady_highs + 1 if evidence else 0
        return evidence if self._steady_highs >= Growth.patience else None

    def _keeps_pace(self, limit: Limit) -> bool:
        """Whether the peak has been multiplied about as fast since the last look as it was before that."""
        steps = [look.step for look in self._looks]
        sizes = [math.log(max(look.peak - limit.origin, sys.float_info.min)) for look in self._looks]
        before, since = ((sizes[index + 1] - sizes[index]) / (steps[index + 1] - steps[index]) for index in (0, 1))
        return since > 0 and since >= Growth.STEADY * before

    def _is_near_peak(self, value: float, limit: Limit) -> bool:
        return value - limit.origin >= (self._peak - limit.origin) / MARGIN


def _past(limit: Limit) -> str:
    return f"past the learnt threshold of {limit.threshold:.3g} ({limit.grounds})"

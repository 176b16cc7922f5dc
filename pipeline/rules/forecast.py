"""Learning from a campaign's runs whether, how early and in which direction one metric foretells the score.

A run that is pruned wrongly costs far more than its steps, as the planner then looks elsewhere. So the constants, which
were tuned on the problems in `benchmarks/problems.py` that are not held out, prune later than halving would.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.records.curve import Curve, end_of, window_of
from pipeline.records.experiment import Experiment, StopCause
from pipeline.records.standing import best_first
from pipeline.rules.hypotheses import Guess, Hypotheses
from pipeline.rules.pruning import READINGS, Cutoffs, Rung, readings

MIN_SCORES = 2  # Fewer different scores have no order to learn from.
FIRST_RUNG = 0.12  # As a share of the champion's length.
ABOUT_TO_FINISH = 0.8  # No run is pruned between this share of a finished run's length and its end.
LEAST_CHANCE = 0.3  # A run is pruned if its chance to beat the champion is less than this...
FULL_CHANCE_FROM = 0.5  # ...or, before this share of the champion's length, a part of it, as waiting is still cheap.
# Only a finished run can show that the forecast is wrong. Each round without one multiplies the least chance by this.
RELAXATION = 0.4
CLEAR = 0.7  # The results call a metric telling once one direction is more probable than the other by this much.
LARGEST_READING = 1e100  # Larger ones count as this, so that their differences cannot overflow.


class _Window(NamedTuple):
    is_logarithmic: bool
    champion: list[float]
    hypotheses: Hypotheses


class Forecast:
    """What `runs`, which are in order of id, show. `sign` times a score is larger for a better one."""

    def __init__(self, metric: str, runs: Sequence[Experiment], sign: int) -> None:
        self._metric, self._sign = metric, sign
        outlined = [run for run in runs if metric in run.curves and run.curves[metric].means]
        self._finished = best_first(outlined, sign)
        self._has_order = len({run.score for run in self._finished}) >= MIN_SCORES
        self._curves = [run.curves[metric] for run in self._finished]
        self._lost = [run.curves[metric] for run in outlined if run.cause is StopCause.DIVERGED]
        last_finished = max((run.round for run in self._finished), default=0)
        self._barren_rounds = runs[-1].round - last_finished if runs else 0
        self._windows: dict[int, _Window | None] = {}

    def cutoffs(self) -> Cutoffs | None:
        """None while no run could be pruned, whatever its curve."""
        rungs = {number: rung for number, rung in self._rungs().items() if rung.can_prune}
        return Cutoffs(self._metric, self._finished[0].id, rungs) if rungs else None

    def first_sign(self) -> tuple[float, bool] | None:
        """From what progress on the metric clearly foretells the score, if at all, and whether higher is better."""
        for number, rung in self._rungs().items():
            if abs(rung.favours_higher) >= CLEAR:
                return end_of(number), rung.favours_higher > 0
        return None

    def guesses(self, curves: Mapping[str, Curve]) -> dict[str, Guess]:
        """What runs that were cut short would have scored, for those that the finished runs can be compared with."""
        if not self._has_order:
            return {}
        by_window: dict[int, dict[str, Curve]] = defaultdict(dict)
        for name, curve in curves.items():
            by_window[min(curve.last, self._curves[0].last)][name] = curve
        found: dict[str, Guess] = {}
        for number, ending_here in by_window.items():
            if (window := self._window(number)) and (read := _readings(ending_here, number, window.is_logarithmic)):
                found.update(zip(read, window.hypotheses.guesses(list(read.values())), strict=True))
        return found

    def _rungs(self) -> dict[int, Rung]:
        if not self._has_order:
            return {}
        length, rungs = self._curves[0].length, {}
        for number in range(window_of(FIRST_RUNG * length), window_of(length)):
            if not self._is_near_an_end(number) and (window := self._window(number)):
                share = min(end_of(number) / (FULL_CHANCE_FROM * length), 1) * RELAXATION**self._barren_rounds
                least = share * LEAST_CHANCE
                rungs[number] = Rung(window.champion, window.is_logarithmic, window.hypotheses.credible, least)
        return rungs

    def _is_near_an_end(self, number: int) -> bool:
        """The test of a window is made with the first value of the next one."""
        earliest, latest = end_of(number), end_of(number + 1)
        return any(earliest < curve.length < latest / ABOUT_TO_FINISH for curve in self._curves)

    def _window(self, number: int) -> _Window | None:
        if number not in self._windows:
            self._windows[number] = self._learn(number)
        return self._windows[number]

    def _learn(self, number: int) -> _Window | None:
        so_far = (curve.means[: max(number - curve.first + 1, 0)] for curve in self._curves)
        is_logarithmic = min(itertools.chain(*so_far), default=0) > 0
        finished = _readings(dict(enumerate(self._curves)), number, is_logarithmic)
        if 0 not in finished or len(finished) < MIN_SCORES:
            return None
        lost = _readings(dict(enumerate(self._lost)), number, is_logarithmic)
        hypotheses = Hypotheses(
            np.array(list(finished.values())),
            np.array([self._finished[index].score for index in finished]),
            np.array(list(lost.values())).reshape(-1, READINGS),
            self._sign,
            champion_falls=self._curves[0].means[-1] <= self._curves[0].means[0],
        )
        return _Window(is_logarithmic, finished[0], hypotheses)


def _readings[K](curves: dict[K, Curve], number: int, is_logarithmic: bool) -> dict[K, list[float]]:
    """Of those curves that have them."""
    found = {index: readings(curve, number, is_logarithmic) for index, curve in curves.items()}
    return {
        index: [min(max(value, -LARGEST_READING), LARGEST_READING) for value in values]
        for index, values in found.items()
        if values
    }

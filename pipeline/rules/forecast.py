"""Learning from finished runs whether, how early and in which direction a metric foretells the score.

At the end of each window, each hypothesis says that runs end in the order of one reading of their curves, up to noise
of some scale: a Plackett-Luce model. The order of the best finished runs weighs the hypotheses against one another, and
against the metric saying nothing. Only that order counts, so the score may have any scale. Curves that have crossed
favour a wide noise, which leaves a run that is behind a fair chance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.records.curve import Curve, end_of, window_of
from pipeline.records.experiment import Experiment, StopCause
from pipeline.rules.pruning import READINGS, Hypothesis, Rung, readings

Array = NDArray[np.float64]

# The hypotheses.
SCALES = np.geomspace(0.003, 2, 9)  # Of the noise, as shares of a reading's spread among the finished runs.
SAYS_NOTHING = 0.3  # The prior probability that the metric says nothing.
AGAINST_THE_TREND = 0.1  # The prior odds that the way in which the champion's metric moved is the worse one.
PLACES = 5  # So many of the best runs must be in the right order. The others need only be behind those.
NEGLIGIBLE = 0.002  # A hypothesis that is less probable is dropped.
MIN_FINISHED = 2
USE_LOST = 1
BEYOND_TOP = 1
SCALE_POWER = 1
RELAX = 0.4
GUARD = 0

# The rungs.
FIRST_RUNG = 0.12  # As a share of the champion's length.
ABOUT_TO_FINISH = 0.8  # No run is pruned between this share of a finished run's length and its end.
LEAST_CHANCE = 0.3  # A run is pruned below this chance at most...
FULL_CHANCE_FROM = 0.35  # ...and before this share of the champion's length below less, as waiting is then cheap.
CHANCE_POWER = 1

# The guesses.
NOISE_QUANTILES = np.array([-2.2, -0.85, 0, 0.85, 2.2])  # Of the logistic distribution, each standing for a fifth.
GUESS_QUANTILES = (0.16, 0.5, 0.84)


class Guess(NamedTuple):
    """What a run would have scored. `worse` and `better` lie about one standard deviation away."""

    worse: float
    score: float
    better: float


class Forecast:
    """What `runs` show of one metric. `sign` times a score is larger for a better one."""

    def __init__(self, metric: str, runs: Sequence[Experiment], sign: int) -> None:
        self._metric, self._sign = metric, sign
        outlined = [run for run in runs if metric in run.curves and run.curves[metric].means]
        self.finished = sorted((run for run in outlined if run.score is not None), key=self._rank)
        self._curves = [run.curves[metric] for run in self.finished]
        self._lost = [run.curves[metric] for run in outlined if run.cause is StopCause.DIVERGED] if USE_LOST else []
        self.is_logarithmic = all(min(curve.means) > 0 for curve in self._curves)
        rounds = {run.round for run in runs}
        latest = max((run.round for run in self.finished), default=0)
        self._dry = sum(number > latest for number in rounds)
        self._fits: dict[int, _Fit | None] = {}

    def _rank(self, run: Experiment) -> tuple[float, tuple[int, int]]:
        return -self._sign * (run.score or 0), run.order

    def rungs(self) -> dict[int, Rung]:
        """The tests at which the metric says enough for a run to be pruned."""
        if len(self._curves) < MIN_FINISHED:
            return {}
        length, rungs = self._curves[0].length, {}
        for window in range(window_of(FIRST_RUNG * length), window_of(length)):
            # The test is made with the first value of the next window.
            earliest, latest = end_of(window), end_of(window + 1)
            if any(earliest < curve.length and ABOUT_TO_FINISH * curve.length < latest for curve in self._curves):
                continue
            if fit := self._fit(window):
                least_chance = LEAST_CHANCE * min(earliest / (FULL_CHANCE_FROM * length), 1) ** CHANCE_POWER
                rungs[window] = Rung(fit.readings[0].tolist(), fit.hypotheses(), least_chance * RELAX**self._dry, GUARD * 2 * (length / earliest - 1))
        return rungs

    def guess(self, curve: Curve) -> Guess | None:
        """None if the finished runs cannot be compared with this curve."""
        if len(self._curves) < 2 or not curve.means:
            return None
        window = min(curve.last, self._curves[0].last)
        own, fit = readings(curve, window, self.is_logarithmic), self._fit(window)
        return fit.guess(np.array(own)) if own and fit else None

    def _fit(self, window: int) -> "_Fit | None":
        if window not in self._fits:
            finished = [readings(curve, window, self.is_logarithmic) for curve in self._curves]
            scores = [run.score for run, found in zip(self.finished, finished, strict=True) if found]
            lost = [found for curve in self._lost if (found := readings(curve, window, self.is_logarithmic))]
            self._fits[window] = None
            if finished[0] and len(scores) >= 2:
                champion = self._curves[0].means
                falls = champion[-1] <= champion[0]
                rows = np.array([*filter(None, finished), *lost])
                self._fits[window] = _Fit(rows, np.array(scores), self._sign, falls)
        return self._fits[window]


class _Fit:
    """The hypotheses at one window. `rows` has the readings of the runs with `scores`, best first, then of lost runs.

    Its arrays have an axis for the reading, and one for the scale.
    """

    def __init__(self, rows: Array, scores: Array, sign: int, falls: bool) -> None:
        self.readings = rows[: len(scores)]
        spread = np.abs(self.readings[1:] - self.readings[0]).mean(axis=0)
        spread[spread == 0] = math.inf
        self._scales = np.outer(spread, [*-SCALES, *SCALES])
        places = min(PLACES, len(scores))
        strengths = (rows - rows[0])[:, :, None] / self._scales
        rest = np.logaddexp.accumulate(strengths[::-1], axis=0)[::-1]
        log_likelihood = (strengths - rest)[:places].sum(axis=0)
        by_chance = -np.log(len(rows) - np.arange(places)).sum()
        prior = np.repeat([1, AGAINST_THE_TREND] if falls else [AGAINST_THE_TREND, 1], len(SCALES))
        prior = prior * np.tile(SCALES**SCALE_POWER, 2)
        prior = prior * (1 - SAYS_NOTHING) / (READINGS * prior.sum())
        weights = prior * np.exp(log_likelihood - by_chance)
        self._probabilities = weights / (weights.sum() + SAYS_NOTHING)
        self._probabilities[(self._probabilities < NEGLIGIBLE) | np.isinf(self._scales)] = 0
        self._sign, self._scores = sign, scores

    def hypotheses(self) -> list[Hypothesis]:
        return [
            Hypothesis(float(self._probabilities[reading, scale]), int(reading), float(self._scales[reading, scale]))
            for reading, scale in zip(*np.nonzero(self._probabilities), strict=True)
        ]

    def guess(self, own: Array) -> Guess:
        """Under each hypothesis, the score of a finished run that is as far up the order of the reading, with noise."""
        merits = self._sign * self._scores[::-1]
        # An error that falls towards zero is interpolated by its logarithm.
        is_error = bool((merits < 0).all())
        merits = -np.log(-merits) if is_error else merits
        unexplained = max(1 - self._probabilities.sum(), 0)
        samples, weights = [merits], [np.full(len(merits), unexplained / len(merits))]
        for reading in range(READINGS):
            for direction in (-1, 1):
                chosen = (self._probabilities[reading] > 0) & (direction * self._scales[reading] > 0)
                if chosen.any():
                    known = np.sort(direction * self.readings[:, reading])
                    noisy = direction * own[reading] + np.outer(abs(self._scales[reading, chosen]), NOISE_QUANTILES)
                    slope = (merits[-1] - merits[0]) / (known[-1] - known[0])
                    beyond = slope * np.clip(noisy - known[0], known[0] - known[-1], 0)
                    beyond += BEYOND_TOP * slope * np.clip(noisy - known[-1], 0, known[-1] - known[0])
                    samples.append((np.interp(noisy, known, merits) + beyond).ravel())
                    weights.append(np.repeat(self._probabilities[reading, chosen] / len(NOISE_QUANTILES), len(NOISE_QUANTILES)))
        all_samples, all_weights = np.concatenate(samples), np.concatenate(weights)
        order = np.argsort(all_samples)
        found = np.interp(GUESS_QUANTILES, np.cumsum(all_weights[order]) - all_weights[order] / 2, all_samples[order])
        return Guess(*(self._sign * (-np.exp(-found) if is_error else found)).tolist())

"""Weighing the ways in which runs' curves, at the end of one window, may foretell their scores.

Each hypothesis says that runs end in the order of one reading of their curves, up to noise of some scale: a
Plackett-Luce model. The order of the best finished runs weighs the hypotheses against one another, and against the
metric saying nothing. Only that order counts, so the score may have any scale. Curves that have crossed favour a wide
noise, which leaves a run that is behind a fair chance.

The constants were tuned on the problems in `benchmarks/problems.py` that are not held out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.rules.pruning import READINGS, Hypothesis

Array = NDArray[np.float64]

# The scales of the noise, as shares of a reading's spread among the finished runs. The prior probability of each is in
# proportion to it: runs that lie far apart must not be taken to show that close ones keep their order too.
SCALES = np.geomspace(0.003, 2, 9)
SAYS_NOTHING = 0.3  # The prior probability that the metric says nothing.
AGAINST_THE_TREND = 0.1  # The prior odds that the way in which the champion's metric moved is the worse one.
PLACES = 5  # So many of the best runs must be in the right order. The others need only be behind those.
NEGLIGIBLE = 0.002  # A hypothesis that is less probable is dropped.

NOISE_QUANTILES = np.array([-2.2, -0.85, 0, 0.85, 2.2])  # Of the logistic distribution, each standing for a fifth.
GUESS_QUANTILES = (0.16, 0.5, 0.84)


class Guess(NamedTuple):
    """What a run would have scored. `worse` and `better` lie about one standard deviation away."""

    worse: float
    score: float
    better: float


class Hypotheses:
    """`finished` has the readings of the runs with these `scores`, best first. The `lost` runs rank below them all."""

    def __init__(self, finished: Array, scores: Array, lost: Array, sign: int, champion_falls: bool) -> None:
        self._finished, self._scores, self._sign = finished, scores, sign
        spreads = np.abs(finished[1:] - finished[0]).mean(axis=0)
        spreads[spreads == 0] = np.inf
        # These arrays have an axis for the reading, and one for the scale: first the negative ones, then the positive.
        scales = np.outer(spreads, [*-SCALES, *SCALES])
        prior = np.outer([1, AGAINST_THE_TREND] if champion_falls else [AGAINST_THE_TREND, 1], SCALES).ravel()
        prior *= (1 - SAYS_NOTHING) / (READINGS * prior.sum())
        strengths = (np.vstack([finished, lost]) - finished[0])[:, :, None] / scales
        weights = prior * _likelihood_ratio(strengths, sign * scores)
        probabilities = weights / (weights.sum() + SAYS_NOTHING)
        credible = np.argwhere((probabilities >= NEGLIGIBLE) & np.isfinite(scales)).tolist()
        self.credible = [
            Hypothesis(float(probabilities[reading, index]), reading, float(scales[reading, index]))
            for reading, index in credible
        ]

    def guesses(self, runs: Sequence[Sequence[float]]) -> list[Guess]:
        """For runs with these readings: under each hypothesis, the score of a finished run that read the same."""
        merits = self._sign * self._scores[::-1]
        is_error = bool((merits < 0).all())  # What falls towards zero is interpolated by its logarithm.
        if is_error:
            merits = -np.log(-merits)
        unit = np.abs(merits).max() or 1.0  # A penalty may be the largest number there is.
        merits = merits / unit
        own = np.array(runs)
        # If the metric says nothing, the run is like any of the finished ones.
        unexplained = max(1 - sum(each.probability for each in self.credible), 0)
        samples, weights = [np.tile(merits, (len(own), 1))], [unexplained / len(merits)] * len(merits)
        for probability, reading, scale in self.credible:
            known = np.sort(self._finished[:, reading] / scale)
            samples.append(_extrapolated(own[:, [reading]] / scale + NOISE_QUANTILES, known, merits))
            weights += [probability / len(NOISE_QUANTILES)] * len(NOISE_QUANTILES)
        found = np.quantile(np.hstack(samples), GUESS_QUANTILES, axis=1, weights=weights, method="inverted_cdf").T
        # A penalty among the scores would make the slope beyond the best one absurd.
        found = np.minimum(found, 2 * merits[-1] - merits[min(len(merits) // 2, len(merits) - 2)])
        with np.errstate(over="ignore"):
            found = np.nan_to_num(-np.exp(-found * unit) if is_error else found * unit)
        return [Guess(*each) for each in (self._sign * found).tolist()]


def _likelihood_ratio(strengths: Array, merits: Array) -> Array:
    """How much likelier than by chance the best runs beat those behind them. Axis 0 has the runs, best first.

    Runs with the same score are no rivals of each other. Those beyond the `merits` are the lost ones.
    """
    from_here_on = np.logaddexp.accumulate(strengths[::-1], axis=0)[::-1]
    log_ratio = np.zeros(strengths.shape[1:])
    for own, merit in zip(strengths, merits[:PLACES], strict=False):
        first_behind = int(np.sum(merits >= merit))
        if rivals := len(strengths) - first_behind:
            log_ratio += own - np.logaddexp(own, from_here_on[first_behind]) + np.log(rivals + 1)
    return np.exp(log_ratio)


def _extrapolated(points: Array, known: Array, values: Array) -> Array:
    """Linear interpolation that goes on beyond each end at the overall slope, for as far again as the `known` span."""
    span, rise = known[-1] - known[0], values[-1] - values[0]
    found: Array = np.interp(
        points, [known[0] - span, *known, known[-1] + span], [values[0] - rise, *values, values[-1] + rise]
    )
    return found

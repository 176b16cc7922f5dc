"""Which parameters a quantity depends on, judged by how well a model predicts runs that it has not seen."""

import math

import numpy as np
from scipy import linalg, special

from pipeline.analysis.explanation.pool import Pool, Rows, sample_of
from pipeline.analysis.explanation.shapes import Importance, Weight
from pipeline.planners.gaussian_process import CENTRE, Array, GaussianProcess, Prior
from pipeline.planners.space import Space
from pipeline.planners.surrogate import MAX_TRAINING_RUNS

PRIOR = Prior(mean=0, variance=1, slope=1)  # For values with a standard deviation of 1.
MIN_RUNS = 12
MIN_RUNS_PER_PARAMETER = 3
MIN_OF_EACH_KIND = 3  # Stable runs, and unstable ones.

# The model is trusted if its predictions of held-out runs correlate with them by this much...
MIN_CORRELATION = 0.4
CORRELATION_ERRORS = 3.2  # ...and by so many standard errors.
# A parameter matters if leaving it out raises the error of those predictions by this share...
MIN_ERROR_RISE = 0.15
FALSE_ALARM_RATE = 0.05  # ...and by more than chance would for any of the parameters...
MIN_SHARE = 0.03  # ...and if it accounts for this share of the variation.
SHUFFLES = 4  # Of one parameter among the runs, to measure its share.


def importance_for_objective(pool: Pool, rows: Rows, values: Array) -> Importance:
    """Only the order of the values counts, so that a few wild ones do not decide."""
    chosen = sample_of(np.arange(len(rows)), MAX_TRAINING_RUNS)
    ordered = np.sort(values[chosen])
    ranks = np.searchsorted(ordered, values[chosen], "left") + np.searchsorted(ordered, values[chosen], "right")
    return _importance(pool, rows[chosen], ranks.astype(float))


def importance_for_stability(pool: Pool) -> Importance:
    stable, unstable = np.flatnonzero(pool.stable), np.flatnonzero(pool.unstable)
    rarer, commoner = sorted([stable, unstable], key=len)
    if len(rarer) < MIN_OF_EACH_KIND:
        return Importance("too_few_runs" if len(rarer) or not len(commoner) else "no_variation", int(pool.known.sum()))
    rarer = sample_of(rarer, MAX_TRAINING_RUNS // 2)
    rows = np.concatenate([rarer, sample_of(commoner, MAX_TRAINING_RUNS - len(rarer))])
    return _importance(pool, rows, pool.unstable[rows].astype(float))


def _importance(pool: Pool, rows: Rows, values: Array) -> Importance:
    count, space, positions = len(rows), pool.space, pool.positions[rows]
    if count < max(MIN_RUNS, MIN_RUNS_PER_PARAMETER * space.axes):
        return Importance("too_few_runs", count)
    if np.ptp(values) == 0:
        return Importance("no_variation", count)
    values = (values - values.mean()) / values.std()
    points = space.features(positions)
    model = GaussianProcess(points, values, np.zeros(count, dtype=bool), PRIOR)
    errors = _held_out_errors(model, points, values)
    correlation = float(np.corrcoef(values, values - errors)[0, 1])
    if not correlation >= max(MIN_CORRELATION, CORRELATION_ERRORS / math.sqrt(count)):
        return Importance("unpredictable", count, correlation)

    weights = []
    for axis, (name, share) in enumerate(zip(pool.free, _shares(model, space, positions), strict=True)):
        without = positions.copy()
        without[:, axis] = CENTRE
        errors_without = _held_out_errors(model, space.features(without), values)
        is_needed = space.axes == 1 or _is_clearly_worse(np.abs(errors_without), np.abs(errors), space.axes)
        weights.append(Weight(name, float(share), bool(is_needed and share >= MIN_SHARE)))
    return Importance("known", count, correlation, sorted(weights, key=lambda weight: -weight.share))


def _held_out_errors(model: GaussianProcess, points: Array, values: Array) -> Array:
    """For each point, its value less what all the others predict for it."""
    inverse = linalg.inv(model.kernel(points, points) + model.noise_variance * np.eye(len(points)))
    return np.asarray(inverse @ values / np.diag(inverse))


def _is_clearly_worse(errors: Array, usual_errors: Array, comparisons: int) -> bool:
    rises = errors - usual_errors
    by_chance = special.ndtri(1 - FALSE_ALARM_RATE / comparisons) * rises.std(ddof=1) / math.sqrt(len(rises))
    return bool(rises.mean() > max(by_chance, MIN_ERROR_RISE * usual_errors.mean()))


def _shares(model: GaussianProcess, space: Space, positions: Array) -> Array:
    """By parameter, how much the predictions change when the runs swap its values."""
    rng = np.random.default_rng(0)
    repeated = np.tile(positions, (SHUFFLES, 1))
    order = rng.permutation(len(repeated))
    before = model.predict(space.features(repeated))[0]
    changes = np.zeros(space.axes)
    for axis in range(space.axes):
        shuffled = repeated.copy()
        shuffled[:, axis] = repeated[order, axis]
        changes[axis] = np.mean((model.predict(space.features(shuffled))[0] - before) ** 2)
    return np.asarray(changes / changes.sum())

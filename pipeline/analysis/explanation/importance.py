"""Which parameters a quantity depends on, judged by how well a model predicts runs that it has not seen."""

import math

import numpy as np
from scipy import linalg, special

from pipeline.analysis.explanation.pool import Pool, sample_of
from pipeline.analysis.explanation.shapes import Importance, Weight
from pipeline.planners.gaussian_process import CENTRE, Array, GaussianProcess, Prior
from pipeline.planners.ranking import Rows
from pipeline.planners.space import Space
from pipeline.planners.surrogate import MAX_TRAINING_RUNS

PRIOR = Prior(mean=0, variance=1, slope=1)  # For values with a standard deviation of 1.
MIN_RUNS = 12
MIN_RUNS_PER_PARAMETER = 3
MIN_OF_EACH_KIND = 3  # Stable runs, and unstable ones.
USUAL_QUANTILE = 0.8  # Of the gaps between an objective's values and their median.
WILDEST = 100  # No gap counts as more than so many usual ones.
FOLDS = 4
SMALL_ERROR = 0.05  # In standard deviations. Errors below this hardly differ.

# The model is trusted if its predictions of held-out runs correlate with them by this much...
MIN_CORRELATION = 0.4
CORRELATION_ERRORS = 3.0  # ...and by so many standard errors.
# A parameter matters if leaving it out raises the error of those predictions by this share...
MIN_ERROR_RISE = 0.15
FALSE_ALARM_RATE = 0.05  # ...and by more than chance would for any of the parameters...
MIN_SHARE = 0.03  # ...and if it accounts for this share of the variation.
SHUFFLES = 4  # Of one parameter among the runs, to measure its share.


def importance_for_objective(pool: Pool, rows: Rows, values: Array) -> Importance:
    """Values far from the usual ones count by their logarithm, so that a few wild ones do not decide."""
    chosen = sample_of(np.arange(len(rows)), MAX_TRAINING_RUNS)
    gaps = values[chosen] / 2
    if len(gaps):
        gaps -= np.median(gaps)
    if gaps.any():
        usual = np.quantile(np.abs(gaps[gaps != 0]), USUAL_QUANTILE, method="lower")
        with np.errstate(over="ignore"):
            gaps = np.arcsinh(np.clip(gaps / usual, -WILDEST, WILDEST))
    return _importance(pool, rows[chosen], gaps)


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
    folds = np.random.default_rng(0).permutation(count) % FOLDS
    models = [_fitted(points[folds != fold], values[folds != fold]) for fold in range(FOLDS)]
    errors = _held_out_errors(models, folds, points, values)
    correlation = float(np.corrcoef(_ranks(values), _ranks(values - errors))[0, 1])
    if not correlation >= max(MIN_CORRELATION, CORRELATION_ERRORS / math.sqrt(count)):
        return Importance("unpredictable", count, correlation)

    weights, shares = [], _shares(_fitted(points, values), space, positions)
    for axis, (name, share) in enumerate(zip(pool.free, shares, strict=True)):
        matters = share >= MIN_SHARE
        if matters and space.axes > 1:
            without = positions.copy()
            without[:, axis] = CENTRE
            matters = _is_needed(space.features(without), values, errors, models, folds, space.axes)
        weights.append(Weight(name, float(share), bool(matters)))
    return Importance("known", count, correlation, sorted(weights, key=lambda weight: -weight.share))


def _fitted(points: Array, values: Array) -> GaussianProcess:
    return GaussianProcess(points, values, np.zeros(len(values), dtype=bool), PRIOR)


def _ranks(values: Array) -> Array:
    """Equal values have the same one."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2


def _held_out_errors(models: list[GaussianProcess], folds: Rows, points: Array, values: Array) -> Array:
    """For each point, its value less what all the others predict for it, with a kernel fitted without its fold."""
    errors = np.zeros(len(values))
    for fold, model in enumerate(models):
        inverse = linalg.inv(model.kernel(points, points) + model.noise_variance * np.eye(len(points)))
        errors[folds == fold] = (inverse @ values / np.diag(inverse))[folds == fold]
    return errors


def _is_needed(
    rest: Array, values: Array, errors: Array, models: list[GaussianProcess], folds: Rows, comparisons: int
) -> bool:
    """Whether predictions from the `rest` of the features are clearly worse, and stay worse with a new kernel.

    It goes by the factor in each run's error, so that a few lonely runs with large errors do not decide.
    """

    def rises_with(kernels: list[GaussianProcess]) -> Array:
        new_errors = _held_out_errors(kernels, folds, rest, values)
        return np.asarray(np.log((np.abs(new_errors) + SMALL_ERROR) / (np.abs(errors) + SMALL_ERROR)))

    rises, least = rises_with(models), math.log1p(MIN_ERROR_RISE)
    by_chance = special.ndtri(1 - FALSE_ALARM_RATE / comparisons) * rises.std(ddof=1) / math.sqrt(len(rises))
    return bool(rises.mean() > max(by_chance, least) and rises_with([_fitted(rest, values)] * FOLDS).mean() > least)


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

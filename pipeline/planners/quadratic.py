"""A quadratic through the best runs. It finds the floor of a narrow valley, whichever way that runs across the axes."""

import numpy as np
from scipy import optimize

from pipeline.planners.gaussian_process import Array
from pipeline.planners.space import Space

MAX_AXES = 14  # A quadratic in more has more terms than the models have runs.
SPARE_RUNS = 3  # It needs so many more runs than it has terms...
RUNS_PER_TERM = 1.5  # ...and takes up to this many times its terms, the best first.
MAX_UNEXPLAINED = 0.2  # It is trusted if, leaving each run out in turn, it misses by at most this share of the variance.
REACH = 0.5  # Its peak is sought in the box around those runs, widened on each side by this share.


def peak(space: Space, positions: Array, merits: Array) -> Array | None:
    """Where the quadratic through these runs is highest, or None if none fits. Choices stay as in the best run."""
    ranged = ~space.categorical
    axes = int(ranged.sum())
    terms = (axes + 1) * (axes + 2) // 2
    if not 0 < axes <= MAX_AXES or len(positions) < terms + SPARE_RUNS:
        return None
    best_first = np.argsort(-merits, kind="stable")
    best = positions[best_first[0]]
    alike = best_first[(positions[best_first][:, ~ranged] == best[~ranged]).all(axis=1)]
    rows = alike[: max(int(RUNS_PER_TERM * terms), terms + SPARE_RUNS)]
    points, values = positions[rows][:, ranged], merits[rows]
    widths = np.ptp(points, axis=0)
    if len(rows) < terms + SPARE_RUNS or not widths.all() or values[0] == values[-1]:
        return None
    values = values / np.abs(values).max()
    values = (values - values[0]) / values.std()
    design = _terms((points - points[0]) / widths)
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ values
    leverage = np.einsum("ij,ji->i", design, inverse)
    left_out_errors = (values - design @ coefficients) / np.maximum(1 - leverage, np.finfo(float).eps)
    if np.mean(left_out_errors**2) > MAX_UNEXPLAINED:
        return None

    slope, curvature = coefficients[1 : axes + 1], np.zeros((axes, axes))
    curvature[np.triu_indices(axes)] = coefficients[axes + 1 :]
    curvature += curvature.T
    low = np.maximum(points.min(axis=0) - REACH * widths, 0)
    high = np.minimum(points.max(axis=0) + REACH * widths, 1)
    found = optimize.minimize(
        lambda move: (-slope @ move - move @ curvature @ move / 2, -slope - curvature @ move),
        np.zeros(axes),
        jac=True,
        bounds=optimize.Bounds((low - points[0]) / widths, (high - points[0]) / widths),
        tol=1e-14,
    )
    position = best.copy()
    position[ranged] = np.clip(points[0] + found.x * widths, 0, 1)
    return position


def _terms(points: Array) -> Array:
    first, second = np.triu_indices(points.shape[1])
    return np.column_stack([np.ones(len(points)), points, points[:, first] * points[:, second]])

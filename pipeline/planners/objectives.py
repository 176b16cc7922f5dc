"""Several objectives as the `bayes` planner models them: larger is better, and the reference point is at zero."""

from dataclasses import dataclass

import numpy as np

from pipeline.planners.gaussian_process import Array, GaussianProcess, Prior

# An objective's extent runs from its best value on the front to its worst there, or to its median if that is worse.
LINEAR_EXTENTS = 1.0  # From about this many extents behind the front, values count by their logarithm.
# A reference point close behind the front would keep that from growing longer.
REFERENCE_QUANTILE = 0.1  # So it lies behind this quantile of the values too...
REFERENCE_MARGIN = 0.3  # ...by this share of the distance from there to the best.

# In standard deviations of an objective.
OBJECTIVE_VARIANCE = 2.5
OBJECTIVE_SLOPE = 3.0


@dataclass(frozen=True)
class FrontModel:
    objectives: list[GaussianProcess]
    front: Array  # The posterior means at the runs on it, since their own values may be luck or out of reach.


def scaled_objective(merits: Array, on_front: Array) -> Array:
    """An objective's `merits`, given those of the runs `on_front`, with a standard deviation of 1.

    Along the front the scale is linear, so that hypervolumes keep their proportions. Behind it, values are compressed,
    so that a few very poor ones do not flatten the rest.
    """
    largest = max(np.abs(merits).max(), np.abs(on_front).max()) or 1.0
    merits, on_front = merits / largest, on_front / largest
    worst, best = on_front.min(), on_front.max()
    extent = max(best - min(worst, np.median(merits)) or np.ptp(merits), np.finfo(float).eps)
    values = (merits - worst) / extent
    values = np.where(values < 0, LINEAR_EXTENTS * np.arcsinh(values / LINEAR_EXTENTS), values)
    poor = min(np.quantile(values, REFERENCE_QUANTILE), 0)
    reference = poor - REFERENCE_MARGIN * max((best - worst) / extent - poor, 1)
    return np.asarray((values - reference) / (values.std() if np.ptp(values) else 1))


def objective_prior(values: Array) -> Prior:
    return Prior(mean=values.mean(), variance=OBJECTIVE_VARIANCE, slope=OBJECTIVE_SLOPE)

"""The `bayes` planner's model of one constraint on outputs. It is of the violation, which is the margin's opposite."""

import numpy as np

from pipeline.planners.gaussian_process import Array, GaussianProcess, Mask, Prior

LINEAR_UP_TO = 3  # Violations are taken as they are up to about this many typical ones, and by their logarithm beyond.
VIOLATION_VARIANCE = 1.0  # The prior's, with violations scaled to a root mean square of 1.
VIOLATION_SLOPE = 3.0
UNKNOWN_VARIANCE = 0.2  # Of the violation that stands in for an unknown one.


def scaled_violations(margins: Array, broken: Mask) -> Array:
    """In units that suit every constraint. NaN stands where a margin says no more than whether the constraint held.

    So it is with a margin of zero: a count that must be zero has it throughout the feasible region.
    """
    is_telling = np.isfinite(margins) & np.where(broken, margins < 0, margins > 0)
    violations = np.full(len(margins), np.nan)
    if is_telling.any():
        typical = np.quantile(np.abs(margins[is_telling]), 0.5, method="lower")
        with np.errstate(over="ignore"):
            compressed = np.arcsinh(np.nan_to_num(-margins[is_telling] / typical / LINEAR_UP_TO))
        violations[is_telling] = compressed / np.sqrt(np.mean(compressed**2))
    return violations


def fit_violations(points: Array, violations: Array, broken: Mask) -> GaussianProcess:
    """The constraint holds where the model is below zero.

    A run without a violation is taken to be typically far from the edge. If it were only known to be beyond it, the
    model would put it just beyond, and keep trying there. But if it held and others that did have margins, they are
    left to say how far inside it is.
    """
    is_unknown = np.isnan(violations)
    censored = is_unknown & ~broken & (violations < 0).any()
    values = np.where(is_unknown, np.where(broken, 1.0, -1.0), violations)
    prior = Prior(mean=values.mean(), variance=VIOLATION_VARIANCE, slope=VIOLATION_SLOPE)
    return GaussianProcess(points, values, censored, prior, variances=is_unknown * UNKNOWN_VARIANCE)

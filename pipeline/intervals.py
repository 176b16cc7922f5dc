"""Means with Student's intervals, for numbers of any size."""

import math
import statistics
from collections.abc import Sequence

from pipeline.memory import import_scipy

CONFIDENCE = 0.95

Estimate = dict[str, float | None]


def scale_of(values: Sequence[float]) -> float:
    """What to divide the values by to bring them within [-1, 1]."""
    largest = max(map(abs, values), default=0.0)
    return largest if largest else 1.0


def deviation(values: Sequence[float]) -> float:
    """The sample's standard deviation, which is 0 for one value."""
    scale = scale_of(values)
    offsets = [value / scale - values[0] / scale for value in values]  # Equal values give exactly 0.
    mean = statistics.fmean(offsets)
    return scale * (math.hypot(*(offset - mean for offset in offsets)) / math.sqrt(max(len(values) - 1, 1)))


def half_width(spread: float, count: int, confidence: float) -> float:
    """Of the interval for the mean of `count` values, at least two, with that standard deviation."""
    special = import_scipy("special")  # A sweep without repeats need not wait for SciPy.
    return float(special.stdtrit(count - 1, (1 + confidence) / 2)) * (spread / math.sqrt(count))


def estimate(values: Sequence[float], least_spread: float = 0) -> Estimate | None:
    """The mean, with its interval if there are repeats. Their spread is taken to be at least `least_spread`."""
    if not values:
        return None
    mean = statistics.mean(map(float, values))
    if len(values) == 1:
        return {"mean": mean, "low": None, "high": None}
    half = half_width(max(deviation(values), least_spread), len(values), CONFIDENCE)
    return {"mean": mean, "low": mean - half, "high": mean + half}

"""How much a run's metrics grew, which a lean history cannot tell afterwards."""

import math
from collections.abc import Collection
from typing import NamedTuple

from pipeline.records.experiment import Experiment

# No sound metric grows by this much, not even from the rounding error of a state of rest.
BEYOND_DOUBT = math.log(1e30)


class Growth(NamedTuple):
    """Of the metrics that the abort rules guard."""

    size: float  # The logarithm of the largest factor from first value to last. Infinite for a certain blow-up.
    is_climbing: bool  # At the run's end.


def growth_of(run: Experiment, guarded: Collection[str]) -> Growth:
    """The run must not be lean. A metric that no rule guards counts only if its growth is beyond doubt."""
    sizes = {name: _log_factor(first, run.metrics.get(name, first)) for name, first in run.initial.items()}
    curves = [curve for name, curve in run.curves.items() if name in guarded]
    if any(BEYOND_DOUBT < size < math.inf for size in sizes.values()) or any(curve.is_exploding for curve in curves):
        return Growth(math.inf, True)
    size = max((size for name, size in sizes.items() if name in guarded), default=0.0)
    return Growth(size, any(curve.pace > 0 for curve in curves))


def _log_factor(first: float, last: float) -> float:
    """It is 0 for a metric that did not grow. One that starts at 0 is measured from 1."""
    start = abs(first) or 1.0
    return math.log(abs(last)) - math.log(start) if abs(last) > start else 0.0

"""Measuring several fronts against one reference point. This only computes. In a point, larger is better."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.memory import import_moocore

Point = tuple[float, ...]

MARGIN = 0.1  # The reference lies this share of an objective's range beyond its worst value, so that extremes count.
# Of an objective's values, up to this share at each end may be wild. A larger group is a part of the front.
MAX_WILD_SHARE = 0.2
WILD_GAP = 3  # A value is wild if it lies more than so many times the others' range beyond them.
FEW_VALUES = 5  # The range of fewer says little...
WILD_GAP_BEYOND_FEW = 100  # ...so it takes this gap.


@dataclass(frozen=True)
class Box:
    """The space from the `reference` point to the `ideal` one, which has each objective's best value."""

    reference: Point
    ideal: Point

    @classmethod
    def around(cls, points: Sequence[Point]) -> "Box":
        """The points are those of all the fronts that are to be compared."""
        objectives = list(zip(*points, strict=True))
        return cls(tuple(map(_reference_value, objectives)), tuple(map(max, objectives)))

    def holds(self, point: Point) -> bool:
        return all(value > reference for value, reference in zip(point, self.reference, strict=True))

    def hypervolume(self, front: Sequence[Point]) -> float:
        """The share of the box that the front dominates. It does not depend on any objective's unit."""
        inside = [list(map(_share, point, self.reference, self.ideal)) for point in front if self.holds(point)]
        return float(import_moocore().hypervolume(inside, ref=0, maximise=True)) if inside else 0.0


def _share(value: float, low: float, high: float) -> float:
    return (value / 2 - low / 2) / (high / 2 - low / 2)  # A gap between huge values would overflow.


def _reference_value(values: Sequence[float]) -> float:
    worst, best = _tame_range(sorted(set(values)))
    margin = MARGIN * best - MARGIN * worst
    if worst - margin == worst:  # The values are all alike, so any margin ranks the fronts in the same way.
        margin = MARGIN * (abs(worst) or 1.0)
    return worst - margin


def _tame_range(values: list[float]) -> tuple[float, float]:
    """The ends of rising values, without the wild ones.

    A run can be on a front by a hair in one objective and absurdly poor in another. A reference point beyond it would
    make that other objective count for nothing.
    """
    doubted = max(int(MAX_WILD_SHARE * len(values)), 1)
    low = doubted if len(values) > 2 else 0
    high = len(values) - 1 - (doubted if len(values) > 3 else 0)
    while True:
        gap = WILD_GAP if high - low + 1 >= FEW_VALUES else WILD_GAP_BEYOND_FEW
        reach = gap * (values[high] - values[low])
        if low > 0 and values[low] - values[low - 1] <= reach:
            low -= 1
        elif high < len(values) - 1 and values[high + 1] - values[high] <= reach:
            high += 1
        else:
            return values[low], values[high]

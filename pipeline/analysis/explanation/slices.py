"""Lines and planes through one stable run: the edges of stability along each parameter, and the maps."""

import numpy as np
from scipy.spatial import KDTree

from pipeline.analysis.explanation.chance import Chance
from pipeline.analysis.explanation.pool import Pool
from pipeline.analysis.explanation.shapes import Choices, Edge, StabilityMap, Stretch
from pipeline.intervals import CONFIDENCE
from pipeline.planners.gaussian_process import Array
from pipeline.study.parameters import Parameter

TAIL = (1 - CONFIDENCE) / 2  # An edge's interval runs from this chance of instability to its complement.
EVEN = 0.5
LIKELY = 0.9  # A value is called stable or unstable from this chance on.
# A run just past the edge grows too slowly to show it, and passes for stable. So an interval's stable end is moved
# inwards by this share of the range.
UNSEEN = 0.005
LINE_POINTS = 400
MAP_POINTS = 25  # Along each axis.
MAX_GAP = 0.2  # A map is blank further than this from every run, as a share of the ranges...
MAX_OVERHANG = 0.04  # ...and further than this beyond the outermost runs.
CHOICE_SPACING = 1000  # It stretches an axis of choices, so that a run says nothing of the next choice.
CHANCE_DECIMALS = 3


class Slices:
    """The parameters that a slice does not vary keep the values of the pool's row `anchor`."""

    def __init__(self, pool: Pool, anchor: int) -> None:
        self._pool, self._chance = pool, Chance(pool, anchor)
        self._anchor = pool.positions[anchor]
        self._axes = {name: axis for axis, name in enumerate(pool.free)}
        self._tried = pool.positions[pool.known]

    def stretch(self, name: str) -> Stretch | None:
        """None if no edge is found along this range."""
        parameter, axis = self._pool.free[name], self._axes[name]
        tried, start = self._tried[:, axis], self._anchor[axis]
        places = _places(parameter, LINE_POINTS)
        if self._pool.space.axes == 1:
            places = np.union1d(places, tried)
        places = np.union1d(places[(places > tried.min()) & (places < tried.max())], [tried.min(), tried.max()])
        low, lower_edge, reaches_down = self._walk(name, np.array([start, *places[places < start][::-1]]))
        high, upper_edge, reaches_up = self._walk(name, np.array([start, *places[places > start]]))
        if not (lower_edge or upper_edge):
            return None
        return Stretch(name, low, high, lower_edge, upper_edge, covers_runs=reaches_down or reaches_up)

    def choices(self, name: str) -> Choices | None:
        """None if no choice is found to be unstable."""
        parameter, axis = self._pool.free[name], self._axes[name]
        positions = self._varied({name: np.unique(self._tried[:, axis])})
        positions = positions[self._pool.space.allowed(positions)]
        chances = np.where(positions[:, axis] == self._anchor[axis], 0, self._chance.at(positions))
        stable = [parameter.from_unit(place) for place in positions[chances <= 1 - LIKELY, axis]]
        unstable = [parameter.from_unit(place) for place in positions[chances >= LIKELY, axis]]
        return Choices(name, stable, unstable) if unstable else None

    def map(self, x: str, y: str | None) -> StabilityMap:
        free, names = self._pool.free, [x] if y is None else [x, y]
        places = {name: _places(free[name], LINE_POINTS if y is None else MAP_POINTS) for name in names}
        grids = np.meshgrid(*places.values())
        positions = self._varied({name: grid.ravel() for name, grid in zip(names, grids, strict=True)})
        axes = [self._axes[name] for name in names]
        scales = [CHOICE_SPACING if free[name].choices else 1 for name in names]
        tried, cells = self._tried[:, axes], positions[:, axes]
        gaps, _ = KDTree(tried * scales).query(cells * scales)
        overhangs = np.maximum(tried.min(axis=0) - cells, cells - tried.max(axis=0)).max(axis=1)
        is_shown = (gaps <= MAX_GAP) & (overhangs <= MAX_OVERHANG) & self._pool.space.allowed(positions)
        chances = self._chance.at(positions).round(CHANCE_DECIMALS).astype(object)
        chances[~is_shown] = None
        values = {name: [free[name].from_unit(place) for place in places[name]] for name in names}
        held = {name: value for name, value in self._pool.space.params(self._anchor).items() if name not in names}
        rows = chances.reshape(-1, len(places[x])).tolist()
        return StabilityMap(x, y, values[x], values[y] if y else [], held, rows)

    def _varied(self, places: dict[str, Array]) -> Array:
        positions: Array = np.tile(self._anchor, (len(next(iter(places.values()))), 1))
        for name, column in places.items():
            positions[:, self._axes[name]] = column
        return positions

    def _walk(self, name: str, places: Array) -> tuple[float, Edge | None, bool]:
        """From the anchor outwards: the last stable value, any edge, and whether it was stable all the way."""
        parameter, positions = self._pool.free[name], self._varied({name: places})
        is_allowed = self._pool.space.allowed(positions)
        is_allowed[0] = True
        chances = self._chance.at(positions[np.logical_and.accumulate(is_allowed)])
        chances[0] = 0  # The anchor has been run.
        highest = np.maximum.accumulate(chances)

        def last_below(chance: float) -> int:
            return int(np.searchsorted(highest, chance)) - 1

        def value(index: int) -> float:
            return float(parameter.from_unit(places[index]))

        end = len(chances) - 1
        if last_below(LIKELY) == end:
            return value(last_below(1 - LIKELY)), None, last_below(1 - LIKELY) == end
        inside = last_below(EVEN)
        edge, near = value(inside), value(last_below(TAIL))
        if parameter.size == np.inf:
            share = (EVEN - chances[inside]) / (chances[inside + 1] - chances[inside])
            edge = parameter.from_unit(places[inside] + share * (places[inside + 1] - places[inside]))
            near = parameter.from_unit(places[last_below(TAIL)] - UNSEEN * np.sign(places[-1] - places[0]))
        far = value(last_below(1 - TAIL) + 1) if last_below(1 - TAIL) < end else None
        low, high = (near, far) if places[-1] > places[0] else (far, near)
        return edge, Edge(edge, low, high, abs(edge - value(0))), False


def _places(parameter: Parameter, most: int) -> Array:
    """Positions of values from all over the parameter, in order. All of its choices are among them."""
    if parameter.choices or parameter.size <= most:
        values = parameter.all_values
    else:
        values = [parameter.from_unit(place) for place in np.linspace(0, 1, most)]
    return np.unique([parameter.to_unit(value) for value in values])

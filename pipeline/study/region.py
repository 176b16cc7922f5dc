"""The part of the unit cube that keeps a study's constraints on parameters. Only such studies need this, and NumPy.

A region that random draws would miss is reached by subset simulation: a crowd of points keeps those that break the
constraints least, spreads again within that limit, and so on until the limit is 0. The crowd moves by differential
evolution, whose steps take the shape of the region, however thin it is.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.study.arithmetic import Arithmetic, as_number
from pipeline.study.constraints import YES_OR_NO_MARGIN, Judgement
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import Parameter

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Test = Callable[[Array], Mask]

REGIONS_REMEMBERED = 64
FIRST_DRAWS = 20_000  # Of the search for the region.
CROWD = 500
SURVIVORS = 75  # Of the crowd, at each narrowing.
MAX_NARROWINGS = 120
MAX_STALLS = 8  # Narrowings in a row that gain next to nothing, after which the region is taken to be empty.
LEAST_GAIN = 1e-3  # As a share of the limit.
MOVES_TO_NARROW = 12
MOVES_TO_SPREAD = 40
MOVE_SIZES = (0.03, 1.2)  # The least and the greatest, as multiples of the difference between two of the crowd.
FEW_AXES = 2  # Half of the moves are along about so many axes, which suits a region with many corners.
REDRAW_PROBABILITY = 0.1  # That a move draws those axes afresh, which lets a crowd leave a single point.
LEAST_SHORTFALL = 1e-300  # That of a point on the edge of < or >.

MAX_LISTED = 250_000  # A finite space up to this size is gone through point by point.
BARREN_WALKS = 20  # The list of a larger one's points is complete once so many walks in a row have added none.
MAX_WALKS = 300


def _as_numbers(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return as_number(values)
    return np.array([as_number(value) for value in values]) if values.dtype == object else values


ARRAYS = Arithmetic(np, _as_numbers, np.where)


def params_at(free: Mapping[str, Parameter], position: Array) -> dict[str, Any]:
    return {name: parameter.from_unit(at) for (name, parameter), at in zip(free.items(), position, strict=True)}


def values_at(parameter: Parameter, positions: Array) -> NDArray[Any]:
    """`Parameter.from_unit` for many positions at once."""
    if choices := parameter.choices:
        is_numeric = all(isinstance(choice, int | float) for choice in choices)
        table = np.fromiter(choices, float if is_numeric else object)
        return np.asarray(table[np.minimum(positions * len(choices), len(choices) - 1).astype(int)])
    first, last = parameter.ends
    scaled = first + positions * (last - first)
    values = np.clip(np.exp(scaled) if parameter.log else scaled, parameter.low, parameter.high)
    if parameter.step and parameter.low is not None:
        places = np.minimum(np.round((values - parameter.low) / parameter.step), parameter.size - 1)
        return np.asarray(np.round(parameter.low + places * parameter.step, parameter.decimals))
    return np.asarray(np.round(values) if parameter.integer else values)


class Region:
    """Its axes are the free parameters, in order of name. What it finds does not depend on the campaign's seed."""

    def __init__(self, spec: CampaignSpec) -> None:
        self._free, self._constraints = spec.free, spec.parameter_constraints
        self._named = {name for constraint in self._constraints for name in constraint.names}
        self._fixed = {name: each.value for name, each in spec.parameters.items() if each.fixed}
        self._size = math.prod(parameter.size for parameter in self._free.values())

    def allowed(self, positions: Array) -> Mask:
        allowed = np.ones(len(positions), dtype=bool)
        for judgement in self._judge(positions):
            allowed &= judgement.holds
        return allowed

    def uniform(self, count: int, rng: np.random.Generator) -> Array:
        """`count` allowed positions from all over the region, or none if it is empty."""
        drawn = rng.random((max(count, CROWD), len(self._free)))
        drawn = drawn[self.allowed(drawn)][:count]
        if len(drawn) == count or self.is_empty:
            return drawn
        starts = self._crowd[rng.integers(len(self._crowd), size=count - len(drawn))]
        return np.vstack([drawn, self._walk(starts, self._crowd, self.allowed, MOVES_TO_SPREAD, rng)])

    @property
    def is_empty(self) -> bool:
        return len(self._crowd) == 0

    @functools.cached_property
    def least_size(self) -> float:
        """There are at least so many allowed points."""
        if self._size == math.inf:
            return math.inf
        return len(self.listed) if self._size <= MAX_LISTED else len(set(self._keys(self._crowd)))

    def points(self) -> Iterator[dict[str, Any]]:
        """The free parameters of each allowed point of a finite space, some twice. The first ones come cheaply."""
        yield from (params_at(self._free, position) for position in self._crowd)
        yield from (params_at(self._free, position) for position in self.listed)

    @functools.cached_property
    def listed(self) -> Array:
        """A position for each allowed point of a finite space. In a vast one, these are all that walks come to."""
        if self._size <= MAX_LISTED:
            axes = [[each.to_unit(value) for value in each.all_values] for each in self._free.values()]
            grid = np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), int(self._size)).T
            return grid[self.allowed(grid)]
        rng, crowd = np.random.default_rng(1), self._crowd
        found: dict[tuple[float, ...], Array] = {}
        barren = 0
        for _ in range(MAX_WALKS if self._size < math.inf and len(crowd) else 0):
            known = len(found)
            found.update(zip(self._keys(crowd), crowd, strict=True))
            barren = barren + 1 if len(found) == known else 0
            if barren == BARREN_WALKS:
                break
            crowd = self._walk(crowd, self._crowd, self.allowed, MOVES_TO_NARROW, rng)
        return np.array(list(found.values())).reshape(-1, len(self._free))

    def _keys(self, positions: Array) -> Iterator[tuple[float, ...]]:
        columns = [
            (np.floor(column * free.size) if free.choices else values_at(free, column)).tolist()
            for free, column in zip(self._free.values(), positions.T, strict=True)
        ]
        return zip(*columns, strict=True)

    def _judge(self, positions: Array) -> list[Judgement]:
        columns = zip(self._free.items(), positions.T, strict=True)
        values = self._fixed | {name: values_at(free, at) for (name, free), at in columns if name in self._named}
        with np.errstate(all="ignore"):
            return [constraint.judge(values, ARRAYS) for constraint in self._constraints]

    def _shortfalls(self, positions: Array) -> Array:
        """A row for each constraint, with 0 where it holds and infinity where it has no value."""
        rows = np.empty((len(self._constraints), len(positions)))
        for row, (holds, margin) in zip(rows, self._judge(positions), strict=True):
            row[:] = np.where(holds, 0, np.maximum(np.nan_to_num(-margin, nan=np.inf), LEAST_SHORTFALL))
        return rows

    @functools.cached_property
    def _crowd(self) -> Array:
        """Allowed positions from all over the region, or none if none can be found."""
        rng = np.random.default_rng(0)
        drawn = rng.random((FIRST_DRAWS, len(self._free)))
        crowd = drawn[self.allowed(drawn)][:CROWD]
        if len(crowd) >= SURVIVORS or not self._named & self._free.keys():
            return crowd
        if self._size <= MAX_LISTED:
            return rng.permutation(self.listed)[:CROWD]
        return self._narrowed(drawn, rng)

    def _narrowed(self, crowd: Array, rng: np.random.Generator) -> Array:
        scales = np.array([_typical(row) for row in self._shortfalls(crowd)])

        def shortfall(positions: Array) -> Array:
            return np.asarray(np.sum(self._shortfalls(positions) / scales[:, None], axis=0))

        def is_within_limit(positions: Array) -> Mask:
            return shortfall(positions) <= limit

        limit, stalls = math.inf, 0
        for _ in range(MAX_NARROWINGS):
            shortfalls = shortfall(crowd)
            below = np.sort(shortfalls[shortfalls < limit])[:SURVIVORS]
            stalls = 0 if len(below) and below[-1] < limit * (1 - LEAST_GAIN) else stalls + 1
            limit = below[-1] if len(below) else limit
            if limit == 0 or stalls == MAX_STALLS:
                break
            crowd = self._spread(crowd[shortfalls <= limit], is_within_limit, rng)
        crowd = crowd[self.allowed(crowd)]
        return self._spread(self._spread(crowd, self.allowed, rng), self.allowed, rng) if len(crowd) else crowd

    def _spread(self, survivors: Array, is_inside: Test, rng: np.random.Generator) -> Array:
        crowd = survivors[np.arange(CROWD) % len(survivors)]
        return self._walk(crowd, survivors, is_inside, MOVES_TO_NARROW, rng)

    @staticmethod
    def _walk(walkers: Array, guides: Array, is_inside: Test, moves: int, rng: np.random.Generator) -> Array:
        """A move is as likely as its reverse, so walkers that are spread evenly stay so."""
        count, axes = walkers.shape
        least, greatest = map(math.log, MOVE_SIZES)
        for _ in range(moves):
            first, second = guides[rng.integers(len(guides), size=(2, count))]
            sizes = np.exp(rng.uniform(least, greatest, (count, 1)))
            kind, few = rng.random((count, 1)), rng.random((count, axes)) < FEW_AXES / (axes + FEW_AXES)
            moved = walkers + sizes * (first - second) * (few | (kind > 0.5))
            moved = np.where(few & (kind < REDRAW_PROBABILITY), rng.random((count, axes)), moved)
            in_cube = ((moved >= 0) & (moved <= 1)).all(axis=1)
            walkers = np.where((in_cube & is_inside(np.clip(moved, 0, 1)))[:, None], moved, walkers)
        return walkers


def _typical(shortfalls: Array) -> float:
    """Constraints are in different units, so each is measured against this."""
    measurable = shortfalls[(shortfalls > LEAST_SHORTFALL) & (shortfalls < np.inf)]
    return float(np.median(measurable)) if len(measurable) else YES_OR_NO_MARGIN


_regions: dict[str, Region] = {}


def region_of(spec: CampaignSpec) -> Region:
    """Campaigns with the same parameters and constraints share one, so that it is searched for once."""
    key = repr((spec.parameters, spec.campaign.constraints))
    if region := _regions.get(key):
        return region
    if len(_regions) >= REGIONS_REMEMBERED:
        _regions.clear()
    return _regions.setdefault(key, Region(spec))

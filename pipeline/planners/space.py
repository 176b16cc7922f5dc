"""The free parameters as a unit cube, and as the features that a model sees."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pipeline.planners.gaussian_process import Array, Mask
from pipeline.study.model import CampaignSpec

ONE_HOT_VALUE = 0.5  # A choice's feature when it is taken. It sets how far apart a model sees two choices.
REDRAW_CHOICE_PROBABILITY = 0.15  # That a position near a centre has a choice drawn afresh.


class Space:
    def __init__(self, spec: CampaignSpec) -> None:
        self._free = free = spec.free
        self._spec, self._constraints = spec, spec.parameter_constraints
        self.axes = len(free)
        self.categorical = np.array([bool(parameter.choices) for parameter in free.values()])

    def positions(self, params: Iterable[Mapping[str, Any]]) -> Array:
        rows = [[parameter.to_unit(each[name]) for name, parameter in self._free.items()] for each in params]
        return np.array(rows, dtype=float).reshape(-1, self.axes)

    def params(self, position: Array) -> dict[str, Any]:
        return {name: free.from_unit(at) for (name, free), at in zip(self._free.items(), position, strict=True)}

    def allowed(self, positions: Array) -> Mask:
        """Which positions keep the constraints on parameters."""
        if not self._constraints:
            return np.ones(len(positions), dtype=bool)
        points = (self._spec.completed(self.params(position)) for position in positions)
        return np.array([all(each.holds(point) for each in self._constraints) for point in points], dtype=bool)

    def uniform(self, count: int, rng: np.random.Generator) -> Array:
        """Up to `count` allowed positions from all over the space."""
        drawn = rng.random((count, self.axes))
        return drawn[self.allowed(drawn)]

    def key(self, params: Mapping[str, Any]) -> str:
        return repr([params[name] for name in self._free])

    def features(self, positions: Array) -> Array:
        """Whole numbers are rounded, and each choice gets an axis of its own, so that choices have no order."""
        columns = []
        for parameter, column in zip(self._free.values(), positions.T, strict=True):
            if parameter.choices:
                count = len(parameter.choices)
                chosen = np.minimum(column * count, count - 1).astype(int)
                columns += [np.where(chosen == choice, ONE_HOT_VALUE, 0.0) for choice in range(count)]
            elif parameter.integer:
                first, last = parameter.ends
                scaled = first + column * (last - first)
                whole = np.clip(np.round(np.exp(scaled) if parameter.log else scaled), parameter.low, parameter.high)
                columns.append(((np.log(whole) if parameter.log else whole) - first) / (last - first))
            else:
                columns.append(column)
        return np.column_stack(columns)

    def around(self, centres: Array, count: int, widths: tuple[float, float], rng: np.random.Generator) -> Array:
        """Positions near the centres, at distances spread evenly in the logarithm."""
        origins = centres[rng.integers(len(centres), size=count)]
        least, greatest = widths
        scales = np.exp(rng.uniform(np.log(least), np.log(greatest), (count, 1)))
        moved = np.clip(origins + scales * rng.normal(size=origins.shape), 0, 1)
        redrawn = self.categorical & (rng.random(origins.shape) < REDRAW_CHOICE_PROBABILITY)
        return np.where(redrawn, rng.random(origins.shape), moved)

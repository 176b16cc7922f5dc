"""The free parameters as a unit cube, and as the features that a model sees."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pipeline.study.model import CampaignSpec
from pipeline.study.region import Array, Mask, params_at, region_of, values_at

ONE_HOT_VALUE = 0.5  # A choice's feature when it is taken. It sets how far apart a model sees two choices.
REDRAW_CHOICE_PROBABILITY = 0.15  # That a position near a centre has a choice drawn afresh.
LANDING_PLACES = 500  # A position that is not allowed moves to the nearest of so many that are...
SCATTER = 0.1  # ...then up to this share of the way to another, so that two positions do not end as one...
HALVINGS = 8  # ...and from there back towards the edge, in so many ever smaller steps.
MOVED = "It was moved to keep the constraints."  # The rationale of such a candidate.


class Space:
    def __init__(self, spec: CampaignSpec) -> None:
        self._free = free = spec.free
        self.region = region_of(spec) if spec.parameter_constraints else None
        self.axes = len(free)
        self.categorical = np.array([bool(parameter.choices) for parameter in free.values()])

    def positions(self, params: Iterable[Mapping[str, Any]]) -> Array:
        rows = [[parameter.to_unit(each[name]) for name, parameter in self._free.items()] for each in params]
        return np.array(rows, dtype=float).reshape(-1, self.axes)

    def params(self, position: Array) -> dict[str, Any]:
        return params_at(self._free, position)

    def allowed(self, positions: Array) -> Mask:
        """Which positions keep the constraints on parameters."""
        return self.region.allowed(positions) if self.region else np.ones(len(positions), dtype=bool)

    def uniform(self, count: int, rng: np.random.Generator) -> Array:
        """`count` allowed positions from all over the space, however little of it is allowed."""
        return self.region.uniform(count, rng) if self.region else rng.random((count, self.axes))

    def moved_inside(self, positions: Array, rng: np.random.Generator) -> Array:
        """For each position, an allowed one near it."""
        places = self.uniform(LANDING_PLACES, rng)
        features = self.features(places)
        nearness = 2 * self.features(positions) @ features.T - np.sum(features**2, axis=1)
        inside: Array = places[np.argmax(nearness, axis=1)]
        others = places[rng.integers(len(places), size=len(inside))]
        scattered = inside + rng.uniform(0, SCATTER, (len(inside), 1)) * (others - inside) * ~self.categorical
        inside = np.where(self.allowed(scattered)[:, None], scattered, inside)
        outside = np.where(self.categorical, inside, positions)
        for _ in range(HALVINGS):
            halfway = (inside + outside) / 2
            is_allowed = self.allowed(halfway)[:, None]
            inside, outside = np.where(is_allowed, halfway, inside), np.where(is_allowed, outside, halfway)
        return inside

    def key(self, params: Mapping[str, Any]) -> str:
        return repr([params[name] for name in self._free])

    def features(self, positions: Array) -> Array:
        """Whole numbers and steps are rounded, and each choice gets an axis of its own, as choices have no order."""
        columns = []
        for parameter, column in zip(self._free.values(), positions.T, strict=True):
            if parameter.choices:
                count = len(parameter.choices)
                chosen = np.minimum(column * count, count - 1).astype(int)
                columns += [np.where(chosen == choice, ONE_HOT_VALUE, 0.0) for choice in range(count)]
            elif parameter.integer or parameter.step:
                first, last = parameter.ends
                values = values_at(parameter, column)
                columns.append(((np.log(values) if parameter.log else values) - first) / (last - first))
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

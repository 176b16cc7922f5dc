"""The `bayes` planner: one model of the score, and one of how far past the edge of stability a point lies.

A lost run is never given a bad score, which would drag down the good region beside it. It informs the second model
alone. A pruned run informs the first, with the score that its curve suggests and the doubt in that.

`surrogate` fits the models, and `acquisition` chooses points by them. The constants here and there were tuned
on the problems in `benchmarks/problems.py` that are not held out.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist

from pipeline.planners import acquisition, surrogate
from pipeline.planners.gaussian_process import CENTRE, Array
from pipeline.planners.observations import Observations
from pipeline.planners.space import Space
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec

MIN_RUNS_TO_MODEL = 2  # Until so many have ended, all points come from a space-filling design.
MAX_RANDOM_DRAWS = 2_000_000  # The last resort, for the few untried points of a finite space.
ALLOWED_DRAWS = 3  # With constraints, so many batches of random points come before a finite space's whole list.

# The space-filling design.
LATEST_POINTS_AVOIDED = 200  # It keeps away from this many of the latest candidates.
SMALLEST_EXTENT = 0.65  # The share of each range that the smallest design spans.
POINTS_PER_EXTENT = 120  # That share grows by the number of points over this, up to the whole range.
JITTER = (0.2, 0.8)  # Where in its stratum a point may lie.
DESIGN_BUDGET = 240  # The points in all the designs that are drawn to choose one from.


class Bayes:
    """One campaign's planner."""

    def __init__(self, spec: CampaignSpec) -> None:
        self._seen = Observations(spec)

    def propose(self, history: History, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
        """`count` points that have not been tried, or all that are left."""
        seen, space = self._seen, self._seen.space
        seen.update(history)
        untried = math.prod(free.size for free in history.spec.free.values()) - len(seen.tried)
        count = int(min(count, untried))
        if count <= 0:
            return []
        proposals: dict[str, dict[str, Any]] = {}
        for position in self._positions(count, rng):
            params = space.params(position)
            key = space.key(params)
            if key not in seen.tried and not history.spec.broken_by(params):
                proposals.setdefault(key, params)
            if len(proposals) == count:
                break
        return list(proposals.values())

    def _positions(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Positions in order of preference: the models' choices, a space-filling design, and random ones."""
        seen, space = self._seen, self._seen.space
        telling = seen.telling
        if telling.sum() >= MIN_RUNS_TO_MODEL:
            fitted = surrogate.fit(space, seen.positions[telling], seen.outcomes[telling], rng)
            yield from acquisition.ranked_positions(fitted, space, seen.positions[~seen.outcomes["ended"]], rng)
        yield from _maximin_design(space, seen.positions[-LATEST_POINTS_AVOIDED:], count, rng)
        if space.region:
            for _ in range(ALLOWED_DRAWS):
                yield from space.uniform(max(count, DESIGN_BUDGET), rng)
            yield from rng.permutation(space.region.listed)
        else:
            for _ in range(MAX_RANDOM_DRAWS):
                yield rng.random(space.axes)


def _maximin_design(space: Space, taken: Array, count: int, rng: np.random.Generator) -> Array:
    """A Latin hypercube: of several, the one that keeps furthest from itself and from what is `taken`.

    People put their ranges around plausible values, so a small one keeps off the bounds, and the first has the centre.
    A region that constraints leave has no strata, so its designs are random points, and the centre is its own.
    """
    extent = np.where(space.categorical, 1, min(1, SMALLEST_EXTENT + count / POINTS_PER_EXTENT))

    def hypercube() -> Array:
        strata = rng.permuted(np.tile(np.arange(count), (space.axes, 1)), axis=1).T
        design: Array = CENTRE + extent * ((strata + rng.uniform(*JITTER, strata.shape)) / count - CENTRE)
        return design

    allowed = space.uniform(max(count, DESIGN_BUDGET), rng) if space.region else None
    centre = CENTRE if allowed is None else allowed[np.argmin(cdist(allowed, [allowed.mean(axis=0)]))]

    def draw() -> Array:
        design = hypercube() if allowed is None else rng.permutation(allowed)[:count]
        if len(taken) == 0:
            design[0] = centre
        return design

    def least_distance(design: Array) -> float:
        return float(min(pdist(design).min(initial=np.inf), cdist(design, taken).min(initial=np.inf)))

    tries = DESIGN_BUDGET // count
    if tries <= 1:
        return draw()
    return max((draw() for _ in range(tries)), key=least_distance)

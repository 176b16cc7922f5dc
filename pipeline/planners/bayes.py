"""The `bayes` planner: one model of the score, and one of how far past the edge of stability a point lies.

A lost run is never given a bad score, which would drag down the good region beside it. It informs the second model
alone. The constants were tuned on the problems in `benchmarks/problems.py` that are not held out.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist

from pipeline.planners.gaussian_process import Array
from pipeline.planners.observations import Observations
from pipeline.planners.search import Search
from pipeline.planners.space import Space
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec

MAX_BLIND_DRAWS = 2_000_000


class Bayes:
    """One campaign's planner."""

    def __init__(self, spec: CampaignSpec) -> None:
        self._seen = Observations(spec)

    def propose(self, history: History, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
        """`count` points that have not been tried, or all that are left."""
        seen, space = self._seen, self._seen.space
        seen.update(history)
        count = int(min(count, math.prod(free.size for free in history.spec.free.values()) - len(seen.tried)))
        ended = seen.outcomes["ended"]
        search = Search(space, seen.positions[ended], seen.outcomes[ended], rng) if ended.sum() > 1 else None
        positions = itertools.chain(
            search.ranked(seen.positions[~ended]) if search else (),
            _spread_out(space, seen.positions[-200:], count, rng),
            (rng.random(space.axes) for _ in range(MAX_BLIND_DRAWS)),
        )
        proposals: dict[str, dict[str, Any]] = {}
        while len(proposals) < count and (position := next(positions, None)) is not None:
            if (key := space.key(params := space.params(position))) not in seen.tried:
                proposals.setdefault(key, params)
        return list(proposals.values())


def _spread_out(space: Space, taken: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """A Latin hypercube: of several, the one that keeps furthest from itself and from what is `taken`.

    People put their ranges around plausible values, so a small one keeps off the bounds, and the first has the centre.
    """
    reach = np.where(space.categorical, 1, min(1, 0.65 + count / 120))

    def draw() -> Array:
        strata = rng.permuted(np.tile(np.arange(count), (space.axes, 1)), axis=1).T
        design: Array = 0.5 + reach * ((strata + rng.uniform(0.2, 0.8, strata.shape)) / count - 0.5)
        if not len(taken):
            design[0] = 0.5
        return design

    def clearance(design: Array) -> float:
        return float(min(pdist(design).min(initial=np.inf), cdist(design, taken).min(initial=np.inf)))

    yield from max((draw() for _ in range(240 // count)), key=clearance) if count <= 120 else draw()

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

from pipeline.planners.process import Array
from pipeline.planners.search import Search
from pipeline.planners.space import Space
from pipeline.records.history import History

MAX_BLIND_DRAWS = 2_000_000


def propose(history: History, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """`count` points that have not been tried, or all that are left."""
    study, runs = history.study, history.experiments
    if not study.free:
        return [{}] * count
    space = Space(study.free)
    planned = [candidate.params for candidates in history.rounds for candidate in candidates]
    tried = set(map(space.key, planned))
    count = int(min(count, math.prod(parameter.size for parameter in study.free.values()) - len(tried)))
    pending = space.positions(candidate.params for candidate in history.pending.values())
    positions = itertools.chain(
        Search(space, runs, study, rng).ranked(pending) if len(runs) > 1 else (),
        _spread_out(space, space.positions(planned[-200:]), count, rng),
        (rng.random(space.axes) for _ in range(MAX_BLIND_DRAWS)),
    )
    proposals: list[dict[str, Any]] = []
    while len(proposals) < count and (position := next(positions, None)) is not None:
        if (key := space.key(params := space.params(position))) not in tried:
            tried.add(key)
            proposals.append(params)
    return proposals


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

"""Whether a plane parts the stable runs from the unstable ones, where chance would hardly do that.

A planner crowds its runs along the edge, where no model can predict a held-out one. They still show the edge.
"""

import math

import numpy as np
from scipy import optimize

from pipeline.analysis.explanation.pool import Pool, sample_of
from pipeline.planners.gaussian_process import CENTRE

MAX_RUNS = 200
MAX_CHANCE = 0.01


class Separation:
    def __init__(self, pool: Pool) -> None:
        rows = sample_of(np.flatnonzero(pool.known), MAX_RUNS)
        self._space, self._positions, self._unstable = pool.space, pool.positions[rows], pool.unstable[rows]
        count, features = pool.space.features(self._positions).shape
        # A plane can part the points in at most so many ways (Cover's function-counting theorem).
        partings = 2 * sum(math.comb(count - 1, dimension) for dimension in range(features + 1))
        is_telling = partings <= MAX_CHANCE * math.comb(count, int(self._unstable.sum()))
        self.is_clear = is_telling and self._can_part(without=[])

    def needs(self, axis: int) -> bool:
        """Whether the runs are clearly parted, and cannot be without this parameter."""
        return self.is_clear and not self._can_part(without=[axis])

    def _can_part(self, without: list[int]) -> bool:
        positions = self._positions.copy()
        positions[:, without] = CENTRE
        terms = np.column_stack([self._space.features(positions), np.ones(len(positions))])
        signed = np.where(self._unstable[:, None], -terms, terms)
        found = optimize.linprog(np.zeros(terms.shape[1]), signed, -np.ones(len(terms)), bounds=(None, None))
        return bool(found.success)

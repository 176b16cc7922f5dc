"""The chance that the solver is unstable at any position."""

import numpy as np
from scipy.spatial import KDTree

from pipeline.analysis.explanation.pool import Pool, sample_of
from pipeline.planners.gaussian_process import Array, GaussianProcess, Posterior, Prior
from pipeline.planners.ranking import Rows
from pipeline.planners.surrogate import MAX_TRAINING_RUNS

# Unlike the planner's, it takes no side where there are no runs, and its steeper trend allows a sharp edge.
PRIOR = Prior(mean=0, variance=1, slope=4)
MAX_SEARCHED = 1000  # Of each kind of run, so many are searched for those nearest to the other kind.


class Chance:
    """The pool must have stable runs and unstable ones.

    With one parameter, an edge lies anywhere between two neighbouring runs. With more, it takes a model. That is told
    only which side each run was on: the planner's measure of how far out a run was would bias the edge.
    """

    def __init__(self, pool: Pool, anchor: int) -> None:
        self._pool = pool
        self._model = None
        if pool.space.axes > 1:
            rows = _training_rows(pool, anchor)
            points, count = pool.space.features(pool.positions[rows]), len(rows)
            self._model = GaussianProcess(points, np.zeros(count), np.ones(count, bool), PRIOR, pool.unstable[rows])

    def at(self, positions: Array) -> Array:
        pool = self._pool
        if self._model is None:
            return np.asarray(np.interp(positions[:, 0], pool.positions[pool.known, 0], pool.unstable[pool.known]))
        return 1 - np.exp(Posterior(self._model, pool.space.features(positions)).log_probability_below_zero())


def _training_rows(pool: Pool, anchor: int) -> Rows:
    """Of too many runs, it takes in turn those nearest to the other kind, nearest to the anchor, and any."""
    if pool.known.sum() <= MAX_TRAINING_RUNS:
        return np.flatnonzero(pool.known)
    kinds = [sample_of(np.flatnonzero(kind), MAX_SEARCHED) for kind in (pool.stable, pool.unstable)]
    points = [pool.space.features(pool.positions[rows]) for rows in kinds]
    centre = pool.space.features(pool.positions[[anchor]])
    rng = np.random.default_rng(0)
    queues = []
    for rows, own, other in zip(kinds, points, reversed(points), strict=True):
        queues.append(rows[np.argsort(KDTree(other).query(own)[0])])
        queues.append(rows[np.argsort(np.linalg.norm(own - centre, axis=1))])
        queues.append(rng.permutation(rows))
    places = np.concatenate([np.arange(len(queue)) for queue in queues])
    in_turn = np.concatenate(queues)[np.argsort(places, kind="stable")]
    return np.array(list(dict.fromkeys([anchor, *in_turn]))[:MAX_TRAINING_RUNS])

"""What a run at each of some fixed points is expected to add: to the best score, or to the front's hypervolume."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pipeline.planners.gaussian_process import Array, GaussianProcess, Posterior
from pipeline.planners.objectives import FrontModel

ASYMPTOTIC_BELOW_Z = -5  # Below this z-score, an approximation takes over, as the exact form soon underflows.

FRONT_EXPLORATION = 0.6  # Multiplies the posteriors' standard deviations. No pick for a front is greedy.
MAX_BOXES = 200  # Beyond so many, the smallest are left out. Their number soars with that of the objectives.
CEILING = 10  # Boxes end this many standard deviations of an objective above the front.
REFRESHED_AT_ONCE = 32  # The points whose expected improvement is brought up to date together.


class ScoreImprovement:
    """The expected improvement on the incumbent."""

    def __init__(self, model: GaussianProcess, incumbent: float, points: Array) -> None:
        self._score, self._incumbent = Posterior(model, points), incumbent

    def log_values(self, exploration: float, log_weights: Array) -> Array:
        """With the weights added. `exploration` multiplies the posterior's standard deviation."""
        deviation = exploration * np.sqrt(self._score.variance)
        return _log_expected_improvement(self._score.mean - self._incumbent, deviation) + log_weights

    def add_pending(self, index: int, feasibility: float) -> None:
        self._incumbent += feasibility * max(self._score.mean[index] - self._incumbent, 0)
        self._score.add_pending(index)


class FrontImprovement:
    """The expected improvement of the hypervolume. It has a closed form in each box that the front leaves open."""

    def __init__(self, model: FrontModel, points: Array) -> None:
        self._objectives = [Posterior(objective, points) for objective in model.objectives]
        self._open = OpenRegion(model.front)
        self._values = self._log_improvements(np.arange(len(points)))
        self._is_stale = np.zeros(len(points), dtype=bool)

    def log_values(self, exploration: float, log_weights: Array) -> Array:
        """With the weights added. Once runs are pending, only the greatest is sure to be up to date.

        Pending runs can only lower a value, so one that is behind the greatest need not be computed again.
        """
        while self._is_stale[np.argmax(values := self._values + log_weights)]:
            stale = np.flatnonzero(self._is_stale)
            rows = stale[np.argsort(-values[stale])[:REFRESHED_AT_ONCE]]
            self._values[rows], self._is_stale[rows] = self._log_improvements(rows), False
        return values

    def add_pending(self, index: int, feasibility: float) -> None:
        """It joins the front however small its `feasibility`, or a whole batch would go on the same gamble."""
        self._open.cover(np.array([objective.mean[index] for objective in self._objectives]))
        for objective in self._objectives:
            objective.add_pending(index)
        self._is_stale[:] = True

    def _log_improvements(self, rows: NDArray[np.intp]) -> Array:
        means = np.array([objective.mean[rows] for objective in self._objectives])
        variances = np.array([objective.variance[rows] for objective in self._objectives])
        volumes = self._open.expected_cover(means, FRONT_EXPLORATION * np.sqrt(variances))
        return np.asarray(np.log(np.maximum(volumes, np.finfo(float).tiny)))


class OpenRegion:
    """What lies above zero in every objective and is not dominated by the front, as boxes that do not overlap."""

    def __init__(self, front: Array) -> None:
        self._top = front.max(axis=0, initial=0) + 1  # Boxes are compared by their volume below this.
        self._lows, self._highs = np.zeros((1, front.shape[1])), self._top[None] + CEILING
        for point in front[np.argsort(-front[:, 0])]:  # This order leaves the fewest boxes.
            self.cover(point)

    def cover(self, point: Array) -> None:
        """Take out what the point dominates. Of each box that it cuts, a slab may remain beyond it on each axis."""
        is_cut = (self._lows < point).all(axis=1)
        all_lows, all_highs = [self._lows[~is_cut]], [self._highs[~is_cut]]
        lows, highs = self._lows[is_cut], self._highs[is_cut]
        for axis, value in enumerate(point):
            remains = highs[:, axis] > value
            all_lows.append(lows[remains])
            all_highs.append(highs[remains])
            all_lows[-1][:, axis] = value
            highs[remains, axis] = value
        self._lows, self._highs = np.vstack(all_lows), np.vstack(all_highs)
        if len(self._lows) > MAX_BOXES:
            volumes = np.prod(np.minimum(self._highs, np.maximum(self._top, self._lows + 1)) - self._lows, axis=1)
            largest = np.argsort(-volumes)[:MAX_BOXES]
            self._lows, self._highs = self._lows[largest], self._highs[largest]

    def expected_cover(self, means: Array, deviations: Array) -> Array:
        """The volume that independent normal objectives are expected to dominate. They are rows, and points columns."""
        volumes = np.ones((len(self._lows), means.shape[1]))
        for lows, highs, mean, deviation in zip(self._lows.T, self._highs.T, means, deviations, strict=True):
            edges, places = np.unique([lows, highs], return_inverse=True)
            excess = deviation * _expected_excess((mean - edges[:, None]) / deviation)
            volumes *= excess[places[0]] - excess[places[1]]
        return np.asarray(volumes.sum(axis=0))


def _expected_excess(z: Array) -> Array:
    """Over zero, of a normal variable with this mean and a standard deviation of 1."""
    return np.asarray(np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) + z * special.ndtr(z))


def _log_expected_improvement(improvement: Array, deviation: Array) -> Array:
    """From the improvement's mean and standard deviation. It stays finite far below the incumbent."""
    z = improvement / deviation
    exact = np.log(_expected_excess(np.maximum(z, ASYMPTOTIC_BELOW_Z)))
    asymptotic = -(z**2) / 2 - np.log(np.sqrt(2 * np.pi) * (z**2 + 3))
    return np.asarray(np.log(deviation) + np.where(z > ASYMPTOTIC_BELOW_Z, exact, asymptotic))

"""The `bayes` planner's acquisition step: choosing a batch of points from the surrogate's posterior.

The acquisition function is expected improvement, times the probability of feasibility, per expected cost. It is
maximised over a pool of candidates. Lengths are in the unit cube.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from pipeline.planners.gaussian_process import Array, Mask, Posterior
from pipeline.planners.space import Space
from pipeline.planners.surrogate import Surrogate

# The acquisition function.
EXPLORATION = 0.8  # Multiplies the posterior's standard deviation in the expected improvement.
GREEDY_EXPLORATION = 0.16  # The same for a greedy pick, which so follows the posterior mean.
FEASIBILITY_EXPONENT = 0.8  # The power of the probability of feasibility. Under 1, picks go nearer to the edge.
LOST_RUN_COST = 0.25  # As a share of a whole run's steps.
BOUNDARY_PENALTY = 12  # Per axis at a bound, and divided by the number of runs: taken off the log acquisition.
BOUNDARY_POWER = 4  # The higher, the more closely that penalty keeps to the bounds.
ASYMPTOTIC_BELOW_Z = -5  # Below this z-score, an approximation takes over, as the exact form soon underflows.

# The batch.
MAX_PICKS = 64  # Picks that maximise the acquisition function, and pending runs heeded: each costs an update.
GREEDY_PICKS = 2  # The first so many of a batch are greedy.
GREEDY_PERIOD = 3  # With runs pending, picks come one at a time, and one in so many is greedy.
SPARES_PER_PICK = 100  # For a larger batch, MAX_PICKS times this many points are drawn around the picks.
SPARE_WIDTHS = (0.01, 0.3)  # The least and the greatest scale of their distance from a pick.

# The ball around a pick in which no later pick may lie.
EXCLUSION_FACTOR = 1.1  # Its radius, as a multiple of the pick's distance from the nearest explored point.
EXCLUSION_CAP = 0.25  # Per axis, the most that this distance's square counts for. The batch's picks share it.
BASE_RADIUS = 0.02  # Added in quadrature, so that picks beside an explored point keep apart too.
BASE_RADIUS_DECAY = 1.5  # This over the number of runs replaces BASE_RADIUS once it is smaller.

# The candidate pool.
UNIFORM_CANDIDATES = 500  # Drawn all over the cube.
ELITE_CANDIDATES = 1000  # Drawn around the best runs.
ELITE_WIDTHS = (0.003, 0.25)  # The least and the greatest scale of their distance from those.
REFINEMENT_WIDTHS = (0.1, 0.03)  # For each pass of refinement, the greatest scale of the distance from a centre.
REFINEMENT_WIDTH_RATIO = 10  # The greatest scale over the least.
REFINEMENT_CENTRES = 20  # A pass draws around this many of the best candidates so far.
REFINEMENT_CANDIDATES = 400  # Drawn in each pass.


class Acquisition:
    """The acquisition function at fixed points."""

    def __init__(self, surrogate: Surrogate, points: Array) -> None:
        self._score = Posterior(surrogate.score, points) if surrogate.score else None
        self._instability = Posterior(surrogate.instability, points) if surrogate.instability else None
        self._incumbent = surrogate.incumbent
        self._count = len(points)

    def log_values(self, exploration: float) -> Array:
        log_feasibility = self._log_feasibility()
        if self._score:
            log_improvement = _log_expected_improvement(
                self._score.mean - self._incumbent, exploration * np.sqrt(self._score.variance)
            )
            expected_cost = LOST_RUN_COST + (1 - LOST_RUN_COST) * np.exp(log_feasibility)
            return np.asarray(log_improvement + FEASIBILITY_EXPONENT * log_feasibility - np.log(expected_cost))
        if self._instability:
            # Without scores yet, look for feasible points where the model's standard deviation is large.
            return np.asarray(log_feasibility + np.log(self._instability.variance) / 2)
        return log_feasibility

    def add_pending(self, index: int) -> None:
        """Suppose that a run at this point will give the posterior mean, as the "kriging believer" does."""
        if self._score:
            feasibility = np.exp(self._log_feasibility()[index])
            self._incumbent += feasibility * max(self._score.mean[index] - self._incumbent, 0)
            self._score.add_pending(index)
        if self._instability:
            self._instability.add_pending(index)

    def _log_feasibility(self) -> Array:
        return self._instability.log_probability_below_zero() if self._instability else np.zeros(self._count)


def ranked_positions(surrogate: Surrogate, space: Space, pending: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Positions to try, the best first. Each pushes the next ones away, as the `pending` ones do."""
    if surrogate.score is None and surrogate.instability is None:
        return
    pending = pending[-MAX_PICKS:]
    pool = np.vstack([pending, _candidate_pool(surrogate, space, rng)])
    points = surrogate.features(space, pool)
    acquisition = Acquisition(surrogate, points)
    penalty = _boundary_penalty(pool[:, ~space.categorical], surrogate.runs)
    excluded = np.zeros(len(pool), dtype=bool)
    picks = []
    for turn in range(len(pending) + MAX_PICKS):
        if excluded.all():
            break
        if turn < len(pending):
            pick = turn
        else:
            values = acquisition.log_values(_exploration(turn, surrogate.runs, len(pending))) - penalty
            pick = int(np.argmax(np.where(excluded, -np.inf, values)))
            picks.append(pick)
            yield pool[pick]
        excluded |= _too_near(points, points[pick], turn, surrogate, space.axes)
        acquisition.add_pending(pick)
    if picks:
        yield from space.around(pool[picks], SPARES_PER_PICK * MAX_PICKS, SPARE_WIDTHS, rng)


def _candidate_pool(surrogate: Surrogate, space: Space, rng: np.random.Generator) -> Array:
    """Positions all over, many near the best runs, and then more near the most promising of those."""
    uniform = rng.random((UNIFORM_CANDIDATES, space.axes))
    drawn = np.vstack([uniform, space.around(surrogate.elites, ELITE_CANDIDATES, ELITE_WIDTHS, rng)])
    pool, values = np.empty((0, space.axes)), np.empty(0)
    for width in REFINEMENT_WIDTHS:
        pool = np.vstack([pool, drawn])
        acquisition = Acquisition(surrogate, surrogate.features(space, drawn))
        values = np.concatenate([values, acquisition.log_values(EXPLORATION)])
        centres = pool[np.argsort(-values)[:REFINEMENT_CENTRES]]
        drawn = space.around(centres, REFINEMENT_CANDIDATES, (width / REFINEMENT_WIDTH_RATIO, width), rng)
    return np.vstack([pool, drawn])


def _exploration(turn: int, runs: int, pending: int) -> float:
    is_greedy = (runs + turn) % GREEDY_PERIOD == 0 if pending else turn < GREEDY_PICKS
    return GREEDY_EXPLORATION if is_greedy else EXPLORATION


def _boundary_penalty(positions: Array, runs: int) -> Array:
    """The models know least at the bounds and would go there first. This fades as results come in."""
    return np.asarray(np.sum((2 * positions - 1) ** BOUNDARY_POWER, axis=1) * BOUNDARY_PENALTY / runs)


def _too_near(points: Array, picked: Array, turn: int, surrogate: Surrogate, axes: int) -> Mask:
    """The points that a pick excludes. The further it is from what has been explored, the more room it takes."""
    squared_distance = np.min(np.sum((surrogate.explored - picked) ** 2, axis=1))
    squared_distance = min(squared_distance, EXCLUSION_CAP * axes / (1 + turn))
    base_radius = min(BASE_RADIUS, BASE_RADIUS_DECAY / surrogate.runs)
    squared_radius = EXCLUSION_FACTOR**2 * squared_distance + base_radius**2
    return np.asarray(np.sum((points - picked) ** 2, axis=1) <= squared_radius)


def _log_expected_improvement(improvement: Array, deviation: Array) -> Array:
    """From the improvement's mean and standard deviation. It stays finite far below the incumbent."""
    z = improvement / deviation
    clipped = np.maximum(z, ASYMPTOTIC_BELOW_Z)
    exact = np.log(np.exp(-(clipped**2) / 2) / np.sqrt(2 * np.pi) + clipped * special.ndtr(clipped))
    asymptotic = -(z**2) / 2 - np.log(np.sqrt(2 * np.pi) * (z**2 + 3))
    return np.asarray(np.log(deviation) + np.where(z > ASYMPTOTIC_BELOW_Z, exact, asymptotic))

"""The `bayes` planner's acquisition step: choosing a batch of points from the surrogate's posterior.

The acquisition function is expected improvement, times the probability of feasibility, per expected cost. With
several objectives, the improvement is the hypervolume's. It is maximised over a pool of candidates, which all keep the
constraints on parameters. Lengths are in the unit cube.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from pipeline.planners.gaussian_process import Array, Mask, Posterior
from pipeline.planners.improvement import FrontImprovement, ScoreImprovement
from pipeline.planners.space import Space
from pipeline.planners.surrogate import Surrogate

# The acquisition function.
EXPLORATION = 0.8  # Multiplies the posterior's standard deviation in the expected improvement.
GREEDY_EXPLORATION = 0.16  # The same for a greedy pick, which so follows the posterior mean.
FEASIBILITY_EXPONENT = 0.8  # The power of the probability of stability. Under 1, picks go nearer to the edge.
LOST_RUN_COST = 0.25  # As a share of a whole run's steps.
BOUNDARY_PENALTY = 12  # Per axis at a bound, and divided by the number of runs: taken off the log acquisition.
BOUNDARY_POWER = 4  # The higher, the more closely that penalty keeps to the bounds.

# The batch.
MAX_PICKS = 64  # Picks that maximise the acquisition function, and pending runs heeded: each costs an update.
SURELY_KEPT = 0.9  # A constraint's model is spared that update if the pick is this likely to keep it.
GREEDY_PICKS = 2  # The first so many of a batch are greedy.
GREEDY_PERIOD = 3  # With runs pending, picks come one at a time, and one in so many is greedy.
SPARES_PER_PICK = 100  # For a larger batch, MAX_PICKS times this many points are drawn around the picks.
SPARE_WIDTHS = (0.01, 0.3)  # The least and the greatest scale of their distance from a pick.

# The ball around a pick in which no later pick may lie.
EXCLUSION_FACTOR = 1.1  # Its radius, as a multiple of the pick's distance from the nearest explored point.
FRONT_EXCLUSION_FACTOR = 0.7  # The same with several objectives, whose picks spread along the front anyway.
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
FRONT_WIDTHS = (0.02, 0.5)  # With several objectives, these replace ELITE_WIDTHS...
FRONT_REFINEMENT_WIDTHS = (0.3, 0.1, 0.05)  # ...and these REFINEMENT_WIDTHS.
FRONT_CENTRES = 8  # A pass then draws around a batch of this many, as the best candidates all fill the same gap.
PARTLY_MOVED_SHARE = 0.5  # Of the positions near a front, those that keep some of a centre's coordinates.
KEPT_AXIS_SHARE = 0.5  # The share of its coordinates that each of those keeps.


class Acquisition:
    """The acquisition function at fixed points."""

    def __init__(self, surrogate: Surrogate, points: Array) -> None:
        self._improvement: ScoreImprovement | FrontImprovement | None = None
        if surrogate.front:
            self._improvement = FrontImprovement(surrogate.front, points)
        elif surrogate.score:
            self._improvement = ScoreImprovement(surrogate.score, surrogate.incumbent, points)
        self._instability = Posterior(surrogate.instability, points) if surrogate.instability else None
        self._violations = [Posterior(model, points) for model in surrogate.violations]
        # Of the probability that a constraint on outputs holds, with a row for each.
        self._log_kept = np.reshape([each.log_probability_below_zero() for each in self._violations], (-1, len(points)))

    def log_values(self, exploration: float, penalty: Array | float = 0.0) -> Array:
        log_stability = self._log_stability()
        log_weights = self._log_kept.sum(axis=0) - penalty
        if self._improvement:
            expected_cost = LOST_RUN_COST + (1 - LOST_RUN_COST) * np.exp(log_stability)
            log_weights += FEASIBILITY_EXPONENT * log_stability - np.log(expected_cost)
            return self._improvement.log_values(exploration, log_weights)
        if self._instability:
            # With nothing to improve on yet, look for feasible points where the model's standard deviation is large.
            log_weights += log_stability + np.log(self._instability.variance) / 2
        return np.asarray(log_weights)

    def add_pending(self, index: int) -> None:
        """Suppose that a run at this point will give the posterior mean, as the "kriging believer" does."""
        if self._improvement:
            log_feasibility = self._log_stability()[index] + self._log_kept[:, index].sum()
            self._improvement.add_pending(index, np.exp(log_feasibility))
        if self._instability:
            self._instability.add_pending(index)
        for row in np.flatnonzero(self._log_kept[:, index] < np.log(SURELY_KEPT)):
            self._violations[row].add_pending(index)
            self._log_kept[row] = self._violations[row].log_probability_below_zero()

    def _log_stability(self) -> Array:
        return (
            self._instability.log_probability_below_zero() if self._instability else np.zeros(self._log_kept.shape[1])
        )


def ranked_positions(surrogate: Surrogate, space: Space, pending: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Positions to try, the best first. Each pushes the next ones away, as the `pending` ones do."""
    if surrogate.is_empty:
        return
    pending = pending[-MAX_PICKS:]
    pool = np.vstack([pending, _candidate_pool(surrogate, space, rng)])
    points = surrogate.features(space, pool)
    acquisition = Acquisition(surrogate, points)
    # The ends of a front mostly lie on the bounds.
    penalty = 0.0 if surrogate.front else _boundary_penalty(pool[:, ~space.categorical], surrogate.runs)
    excluded = np.zeros(len(pool), dtype=bool)
    picks = []
    for turn in range(len(pending) + MAX_PICKS):
        if excluded.all():
            break
        if turn < len(pending):
            pick = turn
        else:
            exploration = _exploration(turn, surrogate.runs, len(pending))
            pick = int(np.argmax(acquisition.log_values(exploration, np.where(excluded, np.inf, penalty))))
            picks.append(pick)
            yield pool[pick]
        excluded |= _too_near(points, points[pick], turn, surrogate, space.axes)
        acquisition.add_pending(pick)
    if picks:
        spares = space.around(pool[picks], SPARES_PER_PICK * MAX_PICKS, SPARE_WIDTHS, rng)
        yield from spares[space.allowed(spares)]


def _candidate_pool(surrogate: Surrogate, space: Space, rng: np.random.Generator) -> Array:
    """Positions all over, many near the best runs, and then more near the most promising of those."""
    uniform = space.uniform(UNIFORM_CANDIDATES, rng)
    widths = FRONT_WIDTHS if surrogate.front else ELITE_WIDTHS
    drawn = np.vstack([uniform, _near(surrogate, space, surrogate.elites, ELITE_CANDIDATES, widths, rng)])
    return (_refined_for_front if surrogate.front else _refined)(surrogate, space, drawn, rng)


def _refined(surrogate: Surrogate, space: Space, drawn: Array, rng: np.random.Generator) -> Array:
    pool, values = np.empty((0, space.axes)), np.empty(0)
    for width in REFINEMENT_WIDTHS:
        pool = np.vstack([pool, drawn])
        acquisition = Acquisition(surrogate, surrogate.features(space, drawn))
        values = np.concatenate([values, acquisition.log_values(EXPLORATION)])
        centres = pool[np.argsort(-values)[:REFINEMENT_CENTRES]]
        drawn = _near(surrogate, space, centres, REFINEMENT_CANDIDATES, (width / REFINEMENT_WIDTH_RATIO, width), rng)
    return np.vstack([pool, drawn])


def _refined_for_front(surrogate: Surrogate, space: Space, drawn: Array, rng: np.random.Generator) -> Array:
    pool = contenders = drawn
    for width in FRONT_REFINEMENT_WIDTHS:
        acquisition = Acquisition(surrogate, surrogate.features(space, contenders))
        penalty = np.zeros(len(contenders))
        for _ in range(FRONT_CENTRES):
            pick = int(np.argmax(acquisition.log_values(EXPLORATION, penalty)))
            penalty[pick] = np.inf
            acquisition.add_pending(pick)
        centres = contenders[penalty > 0]
        drawn = _near(surrogate, space, centres, REFINEMENT_CANDIDATES, (width / REFINEMENT_WIDTH_RATIO, width), rng)
        pool, contenders = np.vstack([pool, drawn]), np.vstack([centres, drawn])
    return pool


def _near(
    surrogate: Surrogate,
    space: Space,
    centres: Array,
    count: int,
    widths: tuple[float, float],
    rng: np.random.Generator,
) -> Array:
    """Allowed positions near the centres. Those drawn outside go to the edge, where the optimum often lies."""
    positions = space.around(centres, count, widths, rng)
    if surrogate.front:
        # The runs on a front often share several coordinates, so some positions take those of the nearest centre.
        is_kept = (rng.random(positions.shape) < KEPT_AXIS_SHARE) & (rng.random((count, 1)) < PARTLY_MOVED_SHARE)
        is_kept[is_kept.all(axis=1)] = False
        positions = np.where(is_kept, centres[cdist(positions, centres).argmin(axis=1)], positions)
    if (is_outside := ~space.allowed(positions)).any():
        positions[is_outside] = space.moved_inside(positions[is_outside], rng)
    return positions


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
    factor = FRONT_EXCLUSION_FACTOR if surrogate.front else EXCLUSION_FACTOR
    squared_radius = factor**2 * squared_distance + base_radius**2
    return np.asarray(np.sum((points - picked) ** 2, axis=1) <= squared_radius)

"""Fitting the `bayes` planner's two Gaussian processes: one of the score, and one of instability.

Instability says how far past the edge of stability a point lies. A point is feasible where it is below zero.

If some runs lie outside the study, the models get one more axis: the distance from it. The study's own points are at
zero there, and the fitted length scale says how much the other runs tell about them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.planners.gaussian_process import Array, GaussianProcess, Mask, Prior
from pipeline.planners.observations import Outcomes
from pipeline.planners.space import Space

Rows = NDArray[np.intp]

MAX_TRAINING_RUNS = 150  # Per model: the cost of a fit grows with the cube.
MAX_ELITES = 3  # The best runs, around which the candidate pool is densest.
MIN_SCORES = 2  # Fewer cannot be compared, so they give no model of the score.
# In standard deviations of the warped scores. The low mean expects little of unexplored regions.
SCORE_PRIOR = Prior(mean=-1, variance=2.5, slope=1)
# The mean below zero takes unexplored regions to be stable.
INSTABILITY_PRIOR = Prior(mean=-0.7, variance=0.5, slope=2)

# Warping the scores.
GAP_OFFSET_QUANTILE = 0.3  # This quantile of the gaps to the best is added to each, so that their logarithm is finite.
CENSORED_SHARE = 0.35  # Of the scores, the worst: the model is told only that they are poor.
MIN_SCORES_TO_CENSOR = 6  # With fewer, every score is needed as it is.

GUESS_DOUBT = 1.0
ROTATE = 0.3
CENSOR_BETTER = 1
PRUNED_STABLE = 1

# The instability of a lost run, from its earliness: a whole run's steps over its own.
WHOLE_RUN_GUESS = 4  # Until a run finishes, a whole one is taken to be this many times the longest so far.
MIN_EARLINESS = 1.1  # A run that was lost at its very end still counts as this early.
UNKNOWN_EARLINESS = 2  # It ranks an earlier result that does not say when it was lost among the others.
EARLINESS_SCALE = 0.4  # Instability per square root of the earliness.
EARLINESS_OFFSET = 0.32  # Subtracted from that, so that the latest losses lie just above zero.

# The instability of a run that finished while it was diverging, from the logarithm of its metric's growth.
DIVERGING_MARGIN = 0.5  # It is diverging if that exceeds the best run's by more than this.
GROWTH_SCALE = 0.006  # Instability per unit of that logarithm.
MAX_GROWTH = 14  # More counts as this much, which keeps the run nearer to the edge than any lost one.


@dataclass(frozen=True)
class Surrogate:
    """What the ended runs have taught. A model is None if the runs give no grounds for it."""

    score: GaussianProcess | None
    instability: GaussianProcess | None
    incumbent: float  # The warped score to improve on.
    elites: Array  # The positions of the best runs.
    explored: Array  # The features of the stable runs, or of all if there are none.
    runs: int
    has_distance_axis: bool

    def features(self, space: Space, positions: Array) -> Array:
        """What the models see of these positions in the study."""
        points = space.features(positions)
        return np.column_stack([points, np.zeros(len(points))]) if self.has_distance_axis else points


def fit(space: Space, positions: Array, outcomes: Outcomes, rng: np.random.Generator) -> Surrogate:
    """The rows are those of Observations, for the runs that have ended."""
    is_telling = ~np.isnan(outcomes["merit"])
    positions, outcomes = positions[is_telling], outcomes[is_telling]
    points, scores, distances = space.features(positions), outcomes["merit"], outcomes["distance"]
    in_study, has_distance_axis = points, bool(distances.any())
    if has_distance_axis:
        in_study = np.column_stack([points, np.zeros(len(points))])
        points = np.column_stack([points, distances])
    unstable, instability = _instability(outcomes)
    stable = ~unstable
    stable_count = int(stable.sum())
    # The stable runs by score, and then the others by instability.
    best_first = np.lexsort((np.where(unstable, instability, -scores), unstable))
    nearest_first = np.argsort(np.sum((points - points[best_first[0]]) ** 2, axis=1), kind="stable")

    score_model, incumbent = None, 0.0
    if stable_count >= MIN_SCORES:
        bounds = np.array([outcomes["worse"], scores, outcomes["better"]])
        rows = _training_rows(best_first[:stable_count], nearest_first[stable[nearest_first]], rng)
        score_model, incumbent = _fit_scores(points[rows], bounds[:, rows], in_study[rows])
    elif stable_count == 0 and np.ptp(instability) != 0:
        # Until a run survives, lasting longer is the score to raise.
        rows = _training_rows(best_first, nearest_first, rng)
        score_model, incumbent = _fit_scores(points[rows], np.tile(-instability[rows], (3, 1)), in_study[rows])

    instability_model = None
    instability_is_the_score = stable_count == 0 and score_model is not None
    if unstable.any() and not instability_is_the_score:
        rows = _training_rows(best_first, nearest_first, rng)
        if not PRUNED_STABLE:
            rows = rows[(unstable | outcomes["done"])[rows]]
        # Of a run that does not say when it was lost, it is only known that it was past the edge.
        untimed = unstable & np.isnan(outcomes["steps"])
        censored = stable | untimed
        instability_model = GaussianProcess(
            points[rows], instability[rows], censored[rows], INSTABILITY_PRIOR, above=untimed[rows]
        )

    elite_count = min(max(stable_count, 1), MAX_ELITES)
    return Surrogate(
        score=score_model,
        instability=instability_model,
        incumbent=incumbent,
        elites=positions[best_first[:elite_count]],
        explored=in_study[stable] if stable_count else in_study,
        runs=len(positions),
        has_distance_axis=has_distance_axis,
    )


def _training_rows(best_first: Rows, nearest_first: Rows, rng: np.random.Generator) -> Rows:
    """All runs or, of too many, a third that are best, a third nearest to the best, and a sample of the rest."""
    if len(best_first) <= MAX_TRAINING_RUNS:
        return best_first
    third = MAX_TRAINING_RUNS // 3
    sample = rng.permutation(best_first)[:MAX_TRAINING_RUNS]
    distinct = list(dict.fromkeys([*best_first[:third], *nearest_first[:third], *sample]))
    return np.array(distinct[:MAX_TRAINING_RUNS])


def _fit_scores(points: Array, scores: Array, in_study: Array) -> tuple[GaussianProcess, float]:
    """The model, and the incumbent.

    That is the best posterior mean at the points `in_study`, since the best score itself may be luck or out of reach.
    """
    worse, values, better = _warped(scores)
    censored = (better if CENSOR_BETTER else values) < 0 if len(values) >= MIN_SCORES_TO_CENSOR else np.zeros(len(values), dtype=bool)
    rotation = None
    if ROTATE and len(points) >= 2 * points.shape[1] + 2:
        best = points[: max(int(len(points) * ROTATE), points.shape[1] + 1)]
        rotation = np.linalg.eigh(np.atleast_2d(np.cov(best.T)))[1]
    model = GaussianProcess(points, values, censored, SCORE_PRIOR, rotation=rotation, variances=(GUESS_DOUBT * (better - worse) / 2) ** 2)
    mean, _, _ = model.predict(in_study)
    return model, mean.max()


def _warped(scores: Array) -> Array:
    """Scores on a scale that a smooth model can follow, whether they span many decades or have a cliff.

    It is the logarithm of the gap to the best, standardised. The scores to censor come out below zero.
    """
    largest = np.abs(scores).max()
    scaled = scores / largest if largest else scores
    gaps = np.maximum(scaled[1].max() - scaled, 0)
    if not gaps[1].any():
        return np.ones(scores.shape)
    values = -np.log(gaps + np.quantile(gaps[1][gaps[1] > 0], GAP_OFFSET_QUANTILE))
    values = (values - values[1].mean()) / values[1].std()
    if values.shape[1] >= MIN_SCORES_TO_CENSOR:
        values = values - np.quantile(values[1], CENSORED_SHARE)
    return np.asarray(values)


def _instability(outcomes: Outcomes) -> tuple[Mask, Array]:
    """Which runs were unstable, and by how much.

    Growth is exponential, so the sooner a run was lost, the further out it was. A poor survivor whose metric was
    growing was just outside: only the end of the run saved it.
    """
    steps, scores, done, growth = outcomes["steps"], outcomes["merit"], outcomes["done"], outcomes["growth"]
    known, pruned = ~np.isnan(steps), outcomes["pruned"]
    whole_runs = steps[done & known]
    whole_run = np.median(whole_runs) if len(whole_runs) else WHOLE_RUN_GUESS * steps[known].max(initial=0)
    lost = ~done & ~pruned
    best = np.argmax(np.where(done, scores, -np.inf))
    is_growing = growth > max(0, growth[best]) + DIVERGING_MARGIN
    # A run that was pruned as it blew up is taken to have gone on at that rate.
    cut_short = pruned & is_growing & (steps > 0)
    with np.errstate(all="ignore"):
        loss_step = steps * MAX_GROWTH / growth
        growth = np.where(cut_short, growth * np.maximum(whole_run / steps, 1), growth)
    doomed = cut_short & (growth > MAX_GROWTH)
    lost |= doomed
    steps = np.where(doomed, loss_step, steps)
    # A run that reported nothing counts as lost at the earliest step at which any was.
    fewest_steps = steps[steps > 0].min(initial=max(whole_run, 1))
    earliness = np.maximum(whole_run / np.maximum(steps, fewest_steps), MIN_EARLINESS)
    earliness[~known] = UNKNOWN_EARLINESS
    if_lost = EARLINESS_SCALE * np.sqrt(earliness) - EARLINESS_OFFSET
    if done.sum() < MIN_SCORES:
        return lost, if_lost
    median_score = np.sort(scores[done])[done.sum() // 2]
    diverging = ~lost & is_growing & (pruned | (scores < median_score))
    if_diverging = GROWTH_SCALE * np.minimum(growth, MAX_GROWTH)
    return lost | diverging, np.where(diverging, if_diverging, if_lost)

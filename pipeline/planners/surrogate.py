"""Fitting the `bayes` planner's Gaussian processes: of the score or each objective, of instability and of constraints.

Instability says how far past the edge of stability a point lies. A point is feasible where that and the violation of
each constraint are below zero.

If some runs lie outside the study, the models get one more axis: the distance from it. The study's own points are at
zero there, and the fitted length scale says how much the other runs tell about them.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.planners.feasibility import fit_violations
from pipeline.planners.gaussian_process import Array, GaussianProcess, Mask, Prior
from pipeline.planners.objectives import FrontModel, objective_prior, scaled_objective
from pipeline.planners.observations import Outcomes
from pipeline.planners.ranking import Rows, rank
from pipeline.planners.space import Space

MAX_TRAINING_RUNS = 150  # Per model: the cost of a fit grows with the cube.
MAX_ELITES = 3  # The best runs, around which the candidate pool is densest.
MAX_FRONT_RUNS = 200  # Of a larger front, a sample is heeded.
MIN_SCORES = 2  # Fewer cannot be compared, so they give no model of the score.
# In standard deviations of the warped scores. The low mean expects little of unexplored regions.
SCORE_PRIOR = Prior(mean=-1, variance=2.5, slope=1)
# The mean below zero takes unexplored regions to be stable.
INSTABILITY_PRIOR = Prior(mean=-0.7, variance=0.5, slope=2)

# Warping the scores.
GAP_OFFSET_QUANTILE = 0.3  # This quantile of the gaps to the best is added to each, so that their logarithm is finite.
CENSORED_SHARE = 0.35  # Of the scores, the worst: the model is told only that they are poor.
MIN_SCORES_TO_CENSOR = 6  # With fewer, every score is needed as it is.

# A valley that runs across the axes shows in the directions along which the best runs spread.
VALLEY_SHARE = 0.3  # Of the runs, the best.
MIN_RUNS_PER_AXIS = 2  # For those directions to be tried at all, with one axis to spare.


@dataclass(frozen=True)
class Surrogate:
    """What the ended runs have taught. A model is None if the runs give no grounds for it."""

    score: GaussianProcess | None
    front: FrontModel | None  # With several objectives, it takes the score's place.
    instability: GaussianProcess | None
    violations: list[GaussianProcess]
    incumbent: float  # The warped score to improve on.
    elites: Array  # The positions of the best runs.
    explored: Array  # The features of the stable runs, or of all if there are none.
    runs: int
    has_distance_axis: bool

    @property
    def is_empty(self) -> bool:
        return not (self.score or self.front or self.instability or self.violations)

    def features(self, space: Space, positions: Array) -> Array:
        """What the models see of these positions in the study."""
        points = space.features(positions)
        return np.column_stack([points, np.zeros(len(points))]) if self.has_distance_axis else points


def fit(space: Space, positions: Array, outcomes: Outcomes, rng: np.random.Generator) -> Surrogate:
    """The rows are those of Observations, for the runs that are `telling`."""
    points, scores, distances = space.features(positions), outcomes["merit"], outcomes["distance"]
    in_study, has_distance_axis = points, bool(distances.any())
    if has_distance_axis:
        in_study = np.column_stack([points, np.zeros(len(points))])
        points = np.column_stack([points, distances])
    ranking = rank(outcomes, rng)
    stable, eligible, instability, best_first = (
        ranking.stable,
        ranking.eligible,
        ranking.instability,
        ranking.best_first,
    )
    unstable, stable_count = ~stable, int(stable.sum())
    nearest_first = np.argsort(np.sum((points - points[best_first[0]]) ** 2, axis=1), kind="stable")

    def training_rows(usable: Mask) -> Rows:
        return _training_rows(best_first[usable[best_first]], nearest_first[usable[nearest_first]], rng)

    score_model, front_model, incumbent = None, None, 0.0
    elites = best_first[: np.clip(eligible.sum() or stable_count, 1, MAX_ELITES)]
    can_improve = stable_count >= MIN_SCORES and eligible.any()
    if can_improve and outcomes["merits"].shape[1] > 1:
        elites = best_first[: np.clip(ranking.leading.sum(), len(elites), MAX_FRONT_RUNS)]
        models = []
        for merits in outcomes["merits"].T:
            rows = training_rows(stable & np.isfinite(merits))
            models.append(_fit_objective(points[rows], scaled_objective(merits[rows], merits[ranking.leading])))
        front_model = FrontModel(models, np.column_stack([model.predict(in_study[elites])[0] for model in models]))
    elif can_improve:
        ranges = np.array([outcomes["worse"], scores, outcomes["better"]])
        rows = training_rows(stable)
        score_model, incumbent = _fit_scores(points[rows], ranges[:, rows], in_study[rows], eligible[rows])
    elif stable_count == 0 and np.ptp(instability) != 0:
        # Until a run survives, lasting longer is the score to raise.
        rows = training_rows(unstable)
        ranges = np.array([-instability[rows]] * 3)
        score_model, incumbent = _fit_scores(points[rows], ranges, in_study[rows], unstable[rows])

    instability_model = None
    instability_is_the_score = stable_count == 0 and score_model is not None
    if unstable.any() and not instability_is_the_score:
        rows = _training_rows(best_first, nearest_first, rng)
        # Of a run that does not say when it was lost, it is only known that it was past the edge.
        untimed = unstable & np.isnan(outcomes["steps"])
        censored = stable | untimed
        instability_model = GaussianProcess(
            points[rows], instability[rows], censored[rows], INSTABILITY_PRIOR, above=untimed[rows]
        )

    violation_models = []
    for violation, kept, broken in zip(ranking.violations.T, outcomes["kept"].T, outcomes["broken"].T, strict=True):
        if (stable & (broken | ~np.isnan(violation))).any():
            rows = training_rows(stable & (kept | broken))
            violation_models.append(fit_violations(points[rows], violation[rows], broken[rows]))

    return Surrogate(
        score=score_model,
        front=front_model,
        instability=instability_model,
        violations=violation_models,
        incumbent=incumbent,
        elites=positions[elites],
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


def _fit_scores(points: Array, ranges: Array, in_study: Array, eligible: Mask) -> tuple[GaussianProcess, float]:
    """The model, and the incumbent. The rows of `ranges` are a worse score, the likeliest one and a better one.

    The incumbent is the best posterior mean at the `eligible` points `in_study`, since the best score itself may be
    luck or out of reach.
    """
    worse, values, better = _warped(ranges, eligible)
    censored = better < 0 if len(values) >= MIN_SCORES_TO_CENSOR else np.zeros(len(values), dtype=bool)
    variances = ((better - worse) / 2) ** 2
    model = GaussianProcess(
        points, values, censored, SCORE_PRIOR, variances=variances, rotation=_valley(points, values)
    )
    mean, _, _ = model.predict(in_study)
    return model, mean[eligible].max()


def _fit_objective(points: Array, values: Array) -> GaussianProcess:
    censored = np.zeros(len(values), dtype=bool)
    return GaussianProcess(points, values, censored, objective_prior(values), rotation=_valley(points, values))


def _valley(points: Array, values: Array) -> Array | None:
    """The principal axes of the best runs, or None if there are too few runs to tell."""
    count, axes = points.shape
    if axes == 1 or count < MIN_RUNS_PER_AXIS * (axes + 1):
        return None
    best = np.argsort(-values, kind="stable")[: max(int(VALLEY_SHARE * count), axes + 1)]
    return np.asarray(np.linalg.eigh(np.cov(points[best].T)).eigenvectors)


def _warped(ranges: Array, eligible: Mask) -> Array:
    """Scores on a scale that a smooth model can follow, whether they span many decades or have a cliff.

    It is the logarithm of the gap to the best, standardised. The scores to censor come out below zero. The likeliest
    scores, which are the middle row, set the scale. The best is the best `eligible` one. Gaps above it are mirrored.
    """
    largest = np.abs(ranges).max()
    scaled = ranges / largest if largest else ranges
    all_gaps = scaled[1, eligible].max() - np.minimum(scaled, scaled[1].max())
    gaps = all_gaps[1]
    if not gaps.any():
        return np.ones(ranges.shape)
    offset = np.quantile(np.abs(gaps[gaps != 0]), GAP_OFFSET_QUANTILE)
    values = -np.log(np.abs(all_gaps) + offset)
    values = np.where(all_gaps < 0, -2 * np.log(offset) - values, values)
    values = (values - values[1].mean()) / values[1].std()
    if len(gaps) >= MIN_SCORES_TO_CENSOR:
        values = values - np.quantile(values[1, gaps >= 0], CENSORED_SHARE)
    return np.asarray(values)

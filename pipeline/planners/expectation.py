"""What each of a noisy campaign's runs can be expected to score, from its own scores and from its neighbours'."""

import numpy as np

from pipeline.planners.gaussian_process import Array, GaussianProcess, Prior
from pipeline.planners.space import Space
from pipeline.records.experiment import Experiment
from pipeline.records.history import History
from pipeline.records.race import Race
from pipeline.records.standing import best_first

MAX_RUNS = 150  # The cost of a fit grows with the cube.
BEST_RUNS = 30  # Of too many, the model has these and the runs nearest to them, whatever those scored.
LINEAR_WITHIN = 5  # Scores further behind the best than so many standard deviations of the noise are compressed.
MIN_SCALE = 0.02  # The quantile of the gaps to the best that stands in for that distance, if it is larger.
PRIOR = Prior(mean=-0.5, variance=1.5, slope=1)


def expected_merits(history: History, race: Race) -> tuple[list[Experiment], Array, Array]:
    """Runs, each with the mean and the standard deviation of its merit on some rising scale."""
    sign, space = history.spec.experiment.sign, Space(history.spec)
    ranked = best_first(history.unbarred, sign)
    leading = [run for run in ranked if history.may_lead(run)][:BEST_RUNS]
    runs = _neighbourhood(space, ranked, [*leading, *race.repeated])
    samples = [[run.score or 0.0, *race.scores_of(run)] for run in runs]
    merits = sign * np.concatenate(samples)
    unit = np.abs(merits).max() or 1.0
    gaps = merits.max() / unit - merits / unit
    scale = max(LINEAR_WITHIN * (race.noise / unit), np.quantile(gaps, MIN_SCALE))
    if not (0 < scale < np.inf and gaps.any()):
        return runs, np.array([sign * np.mean(np.divide(sample, unit)) for sample in samples]), np.zeros(len(runs))
    values = -np.arcsinh(gaps / scale)
    values = (values - values.mean()) / values.std()
    points = _features(space, runs)
    every_point = np.repeat(points, [len(sample) for sample in samples], axis=0)
    model = GaussianProcess(every_point, values, np.zeros(len(values), dtype=bool), PRIOR)
    means, variances, _ = model.predict(points)
    return runs, means, np.sqrt(variances)


def _neighbourhood(space: Space, runs: list[Experiment], centres: list[Experiment]) -> list[Experiment]:
    if len(runs) <= MAX_RUNS:
        return runs
    points = _features(space, runs)
    distances = np.min([np.sum((points - centre) ** 2, axis=1) for centre in _features(space, centres)], axis=0)
    return [runs[index] for index in np.sort(np.argsort(distances, kind="stable")[:MAX_RUNS])]


def _features(space: Space, runs: list[Experiment]) -> Array:
    """A study without free parameters has one point."""
    return space.features(space.positions(run.params for run in runs)) if space.axes else np.zeros((len(runs), 1))

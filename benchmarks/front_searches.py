"""Searches for a front: ours and Optuna's, and the long one that finds the best front to hold them against."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import moocore
import numpy as np

from benchmarks.front_problems import FRONT_PROBLEMS, FrontProblem
from benchmarks.peers import Optuna
from benchmarks.problems import STEPS, THRESHOLD
from benchmarks.simulation import ROUND_SIZE, Campaign, outcome
from pipeline.planners.space import Space
from pipeline.records.front import merits
from pipeline.study.model import CampaignSpec

SHARE_WANTED = 0.9  # Of the best hypervolume.
REFERENCE_MARGIN = 0.1  # The reference point lies this share of the best front's extent beyond its worst values.
SURVEYED = 20_000
GOOD_RANK = 20  # With one objective, the target is the score of this rank among the surveyed points.
GENERATIONS = 100
OFFSPRING = 1000
MUTATION_WIDTHS = (0.001, 0.3)
MUTATED_SHARE = 0.5  # Of an offspring's axes.
POPULATION = 12  # For NSGA-II. Its default of 50 would leave it three generations.
STABLE_VIOLATION = -0.5  # What a peer is told of a run that did not diverge. A diverged one has a positive value.


def study_of(name: str, seed: int = 0, planner: str = "bayes") -> CampaignSpec:
    problem = FRONT_PROBLEMS[name]
    return CampaignSpec(
        experiment={
            "function": "front_problems.py:solve",
            "goal": {f"f{index}": "minimize" for index in range(problem.objectives)},
        },
        parameters=problem.space,
        campaign={
            "planner": planner,
            "seed": seed,
            "constraints": [f"g{index} >= 0" for index in range(problem.constraints)],
        },
        abort={"metric": "size", "threshold": THRESHOLD},
    )


def feasible_rows(problem: FrontProblem, traces: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (traces <= THRESHOLD).all(axis=1) & (rows[:, problem.objectives :] >= 0).all(axis=1)


def hypervolume(objectives: Any, reference: list[float]) -> float:
    points = np.reshape(objectives, (-1, len(reference)))
    return float(moocore.hypervolume(points, ref=reference)) if len(points) else 0.0


def survey(name: str) -> dict[str, Any]:
    """The reference point, the best hypervolume, and the shares of random points that diverge and that are feasible.

    The best front is bred from the random points: each generation mutates the front so far.
    """
    problem, space, rng = FRONT_PROBLEMS[name], Space(study_of(name)), np.random.default_rng(0)

    def tried(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        traces, rows = problem.solve([space.params(position) for position in positions])
        kept = feasible_rows(problem, traces, rows)
        return positions[kept], rows[kept, : problem.objectives], 1 - (traces <= THRESHOLD).all(axis=1).mean()

    positions, front, diverging = tried(rng.random((SURVEYED, space.axes)))
    shares = {"diverging": diverging, "feasible": len(front) / SURVEYED}
    good, typical = np.sort(front[:, 0])[GOOD_RANK - 1], np.median(front, axis=0)
    for _ in range(GENERATIONS):
        kept = moocore.is_nondominated(front) if problem.objectives > 1 else [front.argmin()]
        positions, front = positions[kept], front[kept]
        parents = positions[rng.integers(len(positions), size=OFFSPRING)]
        moves = np.exp(rng.uniform(*np.log(MUTATION_WIDTHS), (OFFSPRING, 1))) * rng.normal(size=parents.shape)
        offspring, objectives, _ = tried(np.clip(parents + moves * (rng.random(moves.shape) < MUTATED_SHARE), 0, 1))
        positions, front = np.vstack([positions, offspring]), np.vstack([front, objectives])
    if problem.objectives > 1:
        front = moocore.filter_dominated(front)
        reference = front.max(axis=0) + REFERENCE_MARGIN * np.ptp(front, axis=0)
    else:
        reference = front.min(axis=0) + (good - front.min()) / (1 - SHARE_WANTED)
    if problem.solver:
        # Such a front is so small that hardly any run would count.
        reference = np.maximum(reference, typical)
    return {"reference": reference.tolist(), "best": hypervolume(front, reference.tolist()), **shares}


class FrontCampaign(Campaign):
    """Its `best` is the hypervolume with its sign turned, as `pursue` minimises."""

    def __init__(self, name: str, seed: int, reference: list[float], planner: str = "bayes") -> None:
        super().__init__(FRONT_PROBLEMS[name].solve, study_of(name, seed, planner))
        self._reference = reference
        self._outputs = [*self.spec.experiment.objectives]
        self._outputs += [f"g{index}" for index in range(FRONT_PROBLEMS[name].constraints)]

    @property
    def best(self) -> float:
        return -hypervolume(-np.array([merits(run, self.spec) for run in self.history.front]), self._reference)

    def play_round(self, size: int = ROUND_SIZE) -> None:
        candidates, lessons = self.plan(size)
        self.history.plan(candidates)
        for candidate, trace, row in zip(candidates, *self.solve([each.params for each in candidates]), strict=True):
            run = outcome(self.spec, candidate, trace, row[0], lessons)
            if run.score is not None:
                run = run.model_copy(update={"outputs": dict(zip(self._outputs, row.tolist(), strict=True))})
            self.history.add(run)


class OptunaFront:
    """A diverged run is told in one of two ways.

    With `as_constraint`, it breaks a constraint, the more the sooner it diverged, and has the reference point's
    objectives. Without, it has the worst objectives so far. It always has the worst margins so far.
    """

    def __init__(self, name: str, seed: int, reference: list[float], sampler: str, as_constraint: bool = True) -> None:
        import optuna
        from optuna import samplers

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        self._problem = problem = FRONT_PROBLEMS[name]
        make = {
            "gp": lambda: samplers.GPSampler(seed=seed, deterministic_objective=not problem.solver),
            "tpe": lambda: samplers.TPESampler(seed=seed, constant_liar=True, multivariate=True),
            "nsga2": lambda: samplers.NSGAIISampler(seed=seed, population_size=POPULATION),
        }[sampler]
        self._study = optuna.create_study(sampler=make(), directions=["minimize"] * problem.objectives)
        self._space = {key: Optuna.distribution(**bounds) for key, bounds in problem.space.items()}
        self._reference, self._as_constraint = reference, as_constraint and problem.solver is not None
        self._finished = np.empty((0, problem.objectives + problem.constraints))
        self._feasible: list[np.ndarray] = []
        self.steps = 0

    @property
    def best(self) -> float:
        return -hypervolume(self._feasible, self._reference)

    def play_round(self, size: int) -> None:
        trials, count = [self._study.ask(self._space) for _ in range(size)], self._problem.objectives
        traces, rows = self._problem.solve([trial.params for trial in trials])
        is_past = ~(traces <= THRESHOLD)
        diverged = is_past.any(axis=1)
        steps = np.where(diverged, is_past.argmax(axis=1) + 1, STEPS)
        self.steps += int(steps.sum())
        self._finished = np.vstack([self._finished, rows[~diverged]])
        self._feasible += list(rows[feasible_rows(self._problem, traces, rows), :count])
        rows[diverged] = self._row_if_diverged()
        for trial, row, is_lost, step in zip(trials, rows, diverged, steps, strict=True):
            if self._as_constraint:
                trial.set_constraint("stable", math.log((STEPS + 1) / step) if is_lost else STABLE_VIOLATION)
            for index, margin in enumerate(row[count:]):
                trial.set_constraint(f"g{index}", -margin)
            self._study.tell(trial, row[:count].tolist())

    def _row_if_diverged(self) -> np.ndarray:
        count = self._problem.objectives
        knows_worst = len(self._finished) and not self._as_constraint
        objectives = self._finished[:, :count].max(axis=0) if knows_worst else self._reference
        return np.concatenate([objectives, self._finished[:, count:].min(axis=0, initial=0)])


FRONT_PEERS: dict[str, Callable[[str, int, list[float]], OptunaFront]] = {
    "tpe": lambda *problem: OptunaFront(*problem, "tpe"),
    "nsga2": lambda *problem: OptunaFront(*problem, "nsga2"),
    "gp": lambda *problem: OptunaFront(*problem, "gp"),
    "gp/worst": lambda *problem: OptunaFront(*problem, "gp", as_constraint=False),
}

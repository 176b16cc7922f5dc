"""One campaign on one of the problems, simulated through the product's own planning, learning and rule code."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.problems import PROBLEMS, THRESHOLD
from pipeline.planners import Planning
from pipeline.records.experiment import Candidate, Experiment
from pipeline.records.history import History
from pipeline.rules import Lessons, Watch
from pipeline.rules.learner import Learner
from pipeline.study.model import CampaignSpec

ROUND_SIZE = 6
BUDGETS = {6: 30_000, 64: 150_000}  # By the size of a round, the steps after which a search gives up.
MAX_RUNS = 2000  # It also ends a search that stops nearly every run at once, whose planning would take minutes.
SURVEY_BATCH = 1000

Solve = Callable[[list[dict[str, Any]]], tuple[np.ndarray, np.ndarray]]  # From points to their traces and scores.


class Result(NamedTuple):
    steps: float
    hit: bool
    rounds: int


class Search(Protocol):
    steps: float
    best: float

    def play_round(self, size: int) -> None: ...


def study_of(name: str, planner: str = "random", seed: int = 0, **abort: Any) -> CampaignSpec:
    return CampaignSpec(
        experiment={"function": "problems.py:solve", "goal": "minimize"},
        parameters=PROBLEMS[name].space,
        campaign={"planner": planner, "seed": seed},
        abort={"metric": "size", "threshold": THRESHOLD, **abort},
    )


@functools.cache
def survey(name: str) -> tuple[float, float]:
    """The target, which the best 0.1% of random points reach, and the share of those points that diverge."""
    rng, space, problem, scores = np.random.default_rng(0), study_of(name).free, PROBLEMS[name], []
    for _ in range(problem.surveyed // SURVEY_BATCH):
        points = [{key: free.from_unit(rng.random()) for key, free in space.items()} for _ in range(SURVEY_BATCH)]
        traces, batch = problem.solve(points)
        scores += np.where((traces <= THRESHOLD).all(axis=1), batch, np.inf).tolist()
    return sorted(scores)[problem.surveyed // 1000 - 1], scores.count(math.inf) / len(scores)


def outcome(spec: CampaignSpec, candidate: Candidate, trace: np.ndarray, score: float, lessons: Lessons) -> Experiment:
    watch, ending = Watch(spec.abort, lessons), {"status": "done", "score": score, "steps": len(trace)}
    for step, size in enumerate(trace.tolist(), 1):
        if verdict := watch.judge(step, {"size": size}):
            ending = {"status": "aborted", "verdict": verdict, "steps": step}
            break
    seen = {"initial": {"size": trace[0]}, "metrics": {"size": size}, "curves": watch.curves()}
    return Experiment(**dict(candidate), **ending, **seen)


class Campaign:
    def __init__(self, solve: Solve, spec: CampaignSpec, prior: Sequence[Experiment] = ()) -> None:
        self.solve, self.spec = solve, spec
        self.history, self.planning, self.learner = History(spec), Planning(spec, Path()), Learner(spec)
        self.history.prior = list(prior)

    @property
    def steps(self) -> float:
        return self.history.steps

    @property
    def best(self) -> float:
        return self.history.champion.score if self.history.champion else math.inf

    def plan(self, size: int) -> tuple[list[Candidate], Lessons]:
        candidates = self.planning.next(self.history, size, size)
        return candidates, self.learner.lessons(candidates[0].round)

    def play_round(self, size: int = ROUND_SIZE) -> None:
        candidates, lessons = self.plan(size)
        self.history.plan(candidates)
        for each in zip(candidates, *self.solve([candidate.params for candidate in candidates]), strict=True):
            self.history.add(run := outcome(self.spec, *each, lessons))
            self.learner.add(run)


def pursue(search: Search, target: float, size: int = ROUND_SIZE) -> Result:
    """Play up to the end of the round that reaches the target or uses up the budget."""
    rounds = 0
    while search.best > target and search.steps < BUDGETS[size] and rounds * size < MAX_RUNS:
        search.play_round(size)
        rounds += 1
    return Result(search.steps, bool(search.best <= target), rounds)


def cost(results: Sequence[Result]) -> float:
    """The steps of all seeds, for each seed that reached the target."""
    hits = sum(result.hit for result in results)
    return sum(result.steps for result in results) / hits if hits else math.inf


def described(results: Sequence[Result]) -> str:
    return f"{cost(results):.0f} ({sum(result.hit for result in results)}/{len(results)})"

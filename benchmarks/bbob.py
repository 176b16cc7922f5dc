"""The `bayes` planner beside CMA-ES on nine of the public BBOB functions. Needs the `bench` extra.

OMP_NUM_THREADS=1 python -m benchmarks.bbob [--functions 10] [--dimensions 5 10] [--seeds 5] [--runs 150]

Each figure is the median distance of the best score from the optimum. Each seed has its own instance of the function,
which moves the optimum and turns the axes.
"""

import argparse
import itertools
import math
import statistics
from pathlib import Path

import cma
import ioh
import numpy as np

from benchmarks.simulation import ROUND_SIZE
from pipeline.planners import Planning
from pipeline.records.experiment import Experiment
from pipeline.records.history import History
from pipeline.report.terminal import show_table
from pipeline.study.model import CampaignSpec

FUNCTIONS = (1, 3, 6, 8, 10, 12, 15, 17, 21)  # From all five of BBOB's groups.
BOUND = 5
SIGMA = 2  # CMA-ES's first step: a fifth of the range.


def bayes(function: ioh.problem.BBOB, runs: int, seed: int) -> float:
    names = [f"x{index}" for index in range(function.meta_data.n_variables)]
    spec = CampaignSpec(
        experiment={"function": "bbob.py:function", "goal": "minimize"},
        parameters={name: {"low": -BOUND, "high": BOUND} for name in names},
        campaign={"planner": "bayes", "seed": seed},
    )
    history, planning = History(spec), Planning(spec, Path())
    for spent in range(0, runs, ROUND_SIZE):
        history.plan(candidates := planning.next(history, min(ROUND_SIZE, runs - spent), ROUND_SIZE))
        for candidate in candidates:
            score = function([candidate.params[name] for name in names])
            history.add(Experiment(**dict(candidate), status="done", score=score))
    return history.champion.score


def cma_es(function: ioh.problem.BBOB, runs: int, seed: int) -> float:
    """It starts in the middle, with its default population. Its seed 0 would mean the time of day."""
    options = {"bounds": [-BOUND, BOUND], "seed": seed + 1, "verbose": -9}
    strategy, scores = cma.CMAEvolutionStrategy(np.zeros(function.meta_data.n_variables), SIGMA, options), []
    while len(scores) < runs:
        points = strategy.ask()
        strategy.tell(points, generation := [function(point) for point in points])
        scores += generation
    return min(scores[:runs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", nargs="+", type=int, default=FUNCTIONS, choices=range(1, 25), metavar="1..24")
    parser.add_argument("--dimensions", nargs="+", type=int, default=[5, 10, 30])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=150, help="the budget of each side")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    rows, ratios = [], []
    for number, dimension in itertools.product(options.functions, options.dimensions):
        instances = {seed: ioh.get_problem(number, seed + 1, dimension) for seed in seeds}
        ours, theirs = (
            statistics.median(search(each, options.runs, seed) - each.optimum.y for seed, each in instances.items())
            for search in (bayes, cma_es)
        )
        ratios.append(max(ours, 1e-8) / max(theirs, 1e-8))  # BBOB counts a function as solved at 1e-8.
        name = f"f{number} {instances[seeds[0]].meta_data.name}"
        rows.append([name, dimension, f"{ours:.3g}", f"{theirs:.3g}", f"{ratios[-1]:.2g}"])
    show_table(["function", "parameters", "bayes", "CMA-ES", "bayes / CMA-ES"], rows)
    wins, mean = sum(ratio < 1 for ratio in ratios), math.prod(ratios) ** (1 / len(ratios))
    print(f"bayes is ahead in {wins} of {len(ratios)} cases. The geometric mean of the ratios is {mean:.2g}.")


if __name__ == "__main__":
    main()

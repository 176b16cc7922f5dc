"""Champions of noisy problems: how often the interval holds the true score, and the true regret beside Optuna's.

OMP_NUM_THREADS=1 python -m benchmarks.noise [--problems tuning branin] [--seeds 50] [--cache FILE]

Optuna gets as many runs as our search and its confirming runs may take together, and its answer is its best trial.
"""

import argparse
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.planners import Cache
from pipeline.planners import Planning
from pipeline.planners.confirmation import next_wave, noise_test
from pipeline.records.campaign import Result
from pipeline.records.experiment import Candidate, Experiment
from pipeline.records.history import History
from pipeline.report.terminal import show_table
from pipeline.study.model import CampaignSpec

ROUNDS, ROUND_SIZE = 10, 6
SAMPLERS = ("tpe", "gp")


class Problem(NamedTuple):
    """On the unit cube. `true` gives the mean score, which is minimised and is `best` at the optimum."""

    axes: int
    true: Callable[[np.ndarray], float]
    best: float
    noisy: Callable[[float, np.ndarray, np.random.Generator], float]  # From the mean score and the point.
    held_out: bool = False


def normal(deviation: float) -> Callable[[float, np.ndarray, np.random.Generator], float]:
    return lambda mean, _, rng: rng.normal(mean, deviation)


def lognormal(mean: float, _: np.ndarray, rng: np.random.Generator) -> float:
    """As the error of a training job varies: by a factor, here about 1.35."""
    return mean * rng.lognormal(-(0.3**2) / 2, 0.3)


def branin(x: np.ndarray) -> float:
    a, b = 15 * x[0] - 5, 15 * x[1]
    return (b - 5.1 * a**2 / (4 * math.pi**2) + 5 * a / math.pi - 6) ** 2 + (10 - 1.25 / math.pi) * math.cos(a) + 10


def hartmann3(x: np.ndarray) -> float:
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = 1e-4 * np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
    return -np.dot([1, 1.2, 3, 3.2], np.exp(-np.sum(widths * (x - centres) ** 2, axis=1)))


def camel(x: np.ndarray) -> float:
    a, b = 5 * x[0] - 2, 3 * x[1] - 1
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def bowl(x: np.ndarray) -> float:
    return float(np.sum(np.linspace(1, 4, len(x)) * (x - np.linspace(0.2, 0.75, len(x))) ** 2))


def error_rate(x: np.ndarray) -> float:
    return 0.08 + 0.4 * (1 - math.exp(-2 * (x[0] - 0.7) ** 2 - 3 * (x[1] - x[0] / 2) ** 2 - (x[2] - 0.2) ** 2))


PROBLEMS = {
    # The noise grows with the parameter, so the best scores come from poor points.
    "lucky": Problem(
        1, lambda x: 0.1 + 0.2 * (x[0] - 0.2) ** 2, 0.1, lambda m, x, rng: rng.normal(m, 0.002 + 0.15 * x[0] ** 2)
    ),
    "branin": Problem(2, branin, 0.397887, normal(2)),
    "hartmann3": Problem(3, hartmann3, -3.86278, normal(0.2)),
    "factor": Problem(4, lambda x: 0.01 * math.exp(3 * bowl(x)), 0.01, lognormal),
    "camel": Problem(2, camel, -1.031628, normal(0.3), held_out=True),
    "bowl": Problem(6, bowl, 0, normal(0.1), held_out=True),
    # The share of 500 test cases that are wrong.
    "error_rate": Problem(3, error_rate, 0.08, lambda m, _, rng: rng.binomial(500, m) / 500, held_out=True),
}
GROUPS = {
    "tuning": [name for name, problem in PROBLEMS.items() if not problem.held_out],
    "held-out": [name for name, problem in PROBLEMS.items() if problem.held_out],
}


def study_of(problem: Problem, seed: int) -> CampaignSpec:
    return CampaignSpec(
        experiment={"function": "noise.py:solve", "goal": "minimize"},
        parameters={f"x{axis}": {"low": 0, "high": 1} for axis in range(problem.axes)},
        campaign={"seed": seed, "rounds": ROUNDS, "candidates": ROUND_SIZE},
    )


def point_of(params: dict[str, float]) -> np.ndarray:
    return np.array(list(params.values()))


def campaign(problem: Problem, seed: int) -> Result:
    spec = study_of(problem, seed)
    history, planning = History(spec), Planning(spec, Path())

    def run(candidates: list[Candidate]) -> None:
        history.plan(candidates)
        for each in candidates:
            x, rng = point_of(each.params), np.random.default_rng(spec.campaign.seed_of(each.id))
            history.add(Experiment(**dict(each), status="done", score=problem.noisy(problem.true(x), x, rng)))

    for _ in range(ROUNDS):
        run([*planning.next(history, ROUND_SIZE, ROUND_SIZE), *noise_test(history)])
    while history.owes_confirmation:
        run(next_wave(history))
    return Result.of(history)


def optunas_regret(problem: Problem, sampler: str, seed: int) -> float:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers, rng = optuna.samplers, np.random.default_rng(seed)
    study = optuna.create_study(
        sampler=samplers.GPSampler(seed=seed) if sampler == "gp" else samplers.TPESampler(seed=seed, constant_liar=True)
    )
    space = {f"x{axis}": optuna.distributions.FloatDistribution(0, 1) for axis in range(problem.axes)}
    searched = ROUNDS * ROUND_SIZE
    runs = searched + study_of(problem, seed).campaign.confirming_runs(searched)
    for spent in range(0, runs, ROUND_SIZE):
        for trial in [study.ask(space) for _ in range(min(ROUND_SIZE, runs - spent))]:
            x = point_of(trial.params)
            study.tell(trial, problem.noisy(problem.true(x), x, rng))
    return problem.true(point_of(study.best_params)) - problem.best


def measure(name: str, seeds: range, peer_seeds: dict[str, int], cache: Cache) -> list[float]:
    """The share of intervals that hold, the confirming runs, and the mean regrets: ours, and then each sampler's."""
    problem, held, repeats, regrets = PROBLEMS[name], [], [], []
    for result in (campaign(problem, seed) for seed in seeds):
        true, confirmed = problem.true(point_of(result.champion.params)), result.champion.confirmed
        held.append(confirmed.low is not None and confirmed.low <= true <= confirmed.high)
        repeats.append(result.confirming_runs)
        regrets.append(true - problem.best)
    columns = [held, repeats, regrets]
    for sampler, count in peer_seeds.items():
        keys = [(name, sampler, seed) for seed in range(count)]
        for key in keys:
            if key not in cache:
                cache.keep(key, optunas_regret(problem, sampler, key[2]))
        columns.append([cache[key] for key in keys] or [math.inf])
    return [statistics.fmean(column) for column in columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(GROUPS), choices=[*GROUPS, *PROBLEMS])
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0, help="of our side")
    parser.add_argument("--gp-seeds", type=int, default=20, help="Optuna's GP sampler is slow")
    parser.add_argument("--cache", type=Path, help="keeps Optuna's results")
    options = parser.parse_args()
    seeds, cache = range(options.first_seed, options.first_seed + options.seeds), Cache(options.cache)
    peer_seeds = dict(zip(SAMPLERS, (options.seeds, options.gp_seeds), strict=True))
    rows = []
    for name in (name for choice in options.problems for name in GROUPS.get(choice, [choice])):
        held, repeats, ours, *theirs = measure(name, seeds, peer_seeds, cache)
        regrets = [f"{regret:.3g}" for regret in (ours, *theirs)]
        rows.append([name, f"{held:.0%}", f"{repeats:.1f}", *regrets, *(f"{ours / regret:.2f}" for regret in theirs)])
    ratios = [f"ours / {sampler}" for sampler in SAMPLERS]
    show_table(["problem", "interval holds", "confirming runs", "our regret", *SAMPLERS, *ratios], rows)


if __name__ == "__main__":
    main()

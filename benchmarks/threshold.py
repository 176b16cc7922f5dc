"""Champions and solver steps with `threshold = "auto"`, beside the best fixed threshold of a grid.

python -m benchmarks.threshold [--problems overshoot pid] [--seeds 6] [--rounds 10]

Runs are simulated here, in rounds of six, through the product's own planning and rule code. A champion's *rank* is the
share of random points that score better, so it compares across problems. The best fixed threshold is the cheapest of
those whose champions are as good as any fixed threshold's. It is chosen in hindsight, on the same seeds.
"""

import argparse
import functools
import math
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.problems import PROBLEMS
from benchmarks.simulation import Campaign
from pipeline.report.terminal import show_table
from pipeline.study import usercode
from pipeline.study.abort import AUTO
from pipeline.study.load import load_study
from pipeline.study.model import CampaignSpec

EXAMPLE = Path(__file__).parent.parent / "examples" / "overshoot.toml"
NAMES = ["overshoot", *PROBLEMS]
GRID = (3, 10, 100, 1e4, 1e6)
SURVEYED = {"overshoot": 500} | {name: problem.surveyed for name, problem in PROBLEMS.items()}  # Random points.
STANDARD_ERRORS = 2  # Champions are as good as others if their mean rank is within so many of the difference.


class Outcome(NamedTuple):
    score: float  # Lower is better.
    steps: float
    learnt: float  # The threshold after the last round, or NaN.


def study_of(name: str, threshold: float | str = AUTO, seed: int = 0) -> CampaignSpec:
    return CampaignSpec(
        experiment={"function": "problems.py:solve", "goal": "minimize"},
        parameters=load_study(EXAMPLE).points[0].spec.parameters if name == "overshoot" else PROBLEMS[name].space,
        campaign={"seed": seed},
        abort={"metric": "size", "threshold": threshold},
    )


def solve(name: str, points: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """The traces, one row per point, and the scores."""
    if name != "overshoot":
        return PROBLEMS[name].solve(points)
    run, sizes = usercode.load("overshoot.py:run", EXAMPLE.parent), []
    with np.errstate(all="ignore"):
        scores = [-run(point, lambda _, residual: sizes.append(residual))["score"] for point in points]
    return np.reshape(sizes, (len(points), -1)), np.array(scores)


def campaign(name: str, threshold: float | str, seed: int, rounds: int) -> Outcome:
    played = Campaign(functools.partial(solve, name), study_of(name, threshold, seed))
    for _ in range(rounds):
        played.play_round()
    limit = played.learner.lessons(rounds).threshold.limit
    return Outcome(played.best, played.steps, limit.threshold if limit else math.nan)


@functools.cache
def survey(name: str) -> np.ndarray:
    """The scores of random points, best first."""
    rng, space = np.random.default_rng(0), study_of(name).free
    points = [{k: p.from_unit(rng.random()) for k, p in space.items()} for _ in range(SURVEYED[name])]
    return np.sort(np.nan_to_num(solve(name, points)[1], nan=math.inf))


def log_ranks(name: str, champions: list[float]) -> np.ndarray:
    scores = survey(name)
    return np.log((np.searchsorted(scores, champions) + 1) / len(scores))


def is_as_good(ranks: np.ndarray, others: np.ndarray) -> bool:
    behind = ranks - others
    return behind.mean() <= STANDARD_ERRORS * behind.std(ddof=1) / math.sqrt(len(behind))


def report(results: dict[str, dict[float | str, list[Outcome]]]) -> None:
    rows, rank_ratios, step_ratios = [], [], []
    for name, outcomes in results.items():
        ranks = {threshold: log_ranks(name, [run.score for run in each]) for threshold, each in outcomes.items()}
        steps = {threshold: statistics.fmean(run.steps for run in each) for threshold, each in outcomes.items()}
        leader = min(GRID, key=lambda threshold: ranks[threshold].mean())
        best = min((each for each in GRID if is_as_good(ranks[each], ranks[leader])), key=steps.__getitem__)
        rank_ratios.append(math.exp(ranks[AUTO].mean() - ranks[best].mean()))
        step_ratios.append(steps[AUTO] / steps[best])
        learnt = statistics.median(each.learnt for each in outcomes[AUTO])
        champions = [
            f"{statistics.median(run.score for run in outcomes[each]):.3g} ({math.exp(ranks[each].mean()):.2%})"
            for each in (best, AUTO)
        ]
        as_good = "yes" if is_as_good(ranks[AUTO], ranks[best]) else "no"
        costs = [f"{steps[best]:.0f}", f"{steps[AUTO]:.0f}", f"{step_ratios[-1]:.2f}"]
        rows.append([name, f"{best:g}", f"{learnt:.3g}", *champions, as_good, *costs])
    champions = ["fixed: median score (rank)", "auto: median score (rank)", "as good"]
    show_table(["problem", "best fixed", "learnt", *champions, "fixed steps", "auto steps", "auto / fixed"], rows)
    ranks, steps = map(statistics.geometric_mean, (rank_ratios, step_ratios))
    print(f"Geometric means of auto / fixed: {ranks:.2f} for the champion's rank, and {steps:.2f} for the steps.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--seeds", type=int, default=6, help="at least 2")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor(options.workers) as pool:

        def outcomes(name: str, threshold: float | str) -> list[Outcome]:
            return list(pool.map(functools.partial(campaign, name, threshold, rounds=options.rounds), seeds))

        report({name: {each: outcomes(name, each) for each in (*GRID, AUTO)} for name in options.problems})


if __name__ == "__main__":
    main()

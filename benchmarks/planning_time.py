"""How long a round takes to prepare: the `bayes` planner's proposals, and with pruning the round's lessons too.

OMP_NUM_THREADS=1 python -m benchmarks.planning_time
"""

import itertools
import statistics
import time
from pathlib import Path

from benchmarks import front_searches
from benchmarks.planners import OURS
from benchmarks.problems import PROBLEMS
from benchmarks.simulation import BUDGETS, Campaign, study_of
from pipeline.planners import Planning
from pipeline.report.terminal import show_table

RANDOM_ROUND = 50
REPEATS = 3
FRONT_PROBLEMS = ("momentum", "dtlz2", "osy", "lookahead")


def after_random_runs(name: str, ours: str, count: int) -> Campaign:
    """They come in rounds, so that the later ones can be pruned."""
    campaign = Campaign(PROBLEMS[name].solve, study_of(name, "random", **OURS[ours]))
    for _ in range(count // RANDOM_ROUND):
        campaign.play_round(RANDOM_ROUND)
    campaign.planning = Planning(study_of(name, "bayes", **OURS[ours]), Path())
    campaign.plan(1)  # The planner reads the results once.
    return campaign


def front_after_random_runs(name: str, count: int) -> Campaign:
    campaign = front_searches.FrontCampaign(name, 0, [], "random")
    for _ in range(count // RANDOM_ROUND):
        campaign.play_round(RANDOM_ROUND)
    campaign.planning = Planning(front_searches.study_of(name), Path())
    campaign.plan(1)
    return campaign


def seconds(campaign: Campaign, size: int) -> float:
    start = time.perf_counter()
    campaign.plan(size)
    return time.perf_counter() - start


def times(campaign: Campaign) -> list[str]:
    return [f"{statistics.median(seconds(campaign, size) for _ in range(REPEATS)):.2f} s" for size in BUDGETS]


def main() -> None:
    rows = []
    for name, count, ours in itertools.product(("runge_kutta", "mass_chain", "calibration"), (200, 5000), OURS):
        rows.append([name, count, ours, *times(after_random_runs(name, ours, count))])
    for name, count in itertools.product(FRONT_PROBLEMS, (200, 5000)):
        rows.append([name, count, "bayes, for a front", *times(front_after_random_runs(name, count))])
    show_table(["problem", "results", "planner", *(f"round of {size}" for size in BUDGETS)], rows)


if __name__ == "__main__":
    main()

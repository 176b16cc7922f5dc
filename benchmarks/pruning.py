"""What `prune` does to a campaign of fixed length: its steps, its champion, and where the remaining steps go.

OMP_NUM_THREADS=1 python -m benchmarks.pruning [--problems pid] [--seeds 10] [--rounds 10]

A champion's *rank* is the share of random points that score better.
"""

import argparse
import math
import statistics
from collections import Counter

from benchmarks.planners import OURS
from benchmarks.problems import PROBLEMS
from benchmarks.simulation import Campaign, study_of
from benchmarks.threshold import log_ranks
from pipeline.records.history import History
from pipeline.report.terminal import show_table

PARTS = ("first round", "beat the champion", "finished behind it", "pruned", "diverged")


def played(name: str, seed: int, rounds: int, abort: dict[str, str]) -> Campaign:
    campaign = Campaign(PROBLEMS[name].solve, study_of(name, "bayes", seed, **abort))
    for _ in range(rounds):
        campaign.play_round()
    return campaign


def spent_on(history: History) -> Counter[str]:
    steps, bests = Counter[str](), history.bests_so_far
    for run in history.experiments:
        if run.round == 0:
            part = "first round"
        elif run.cause:
            part = run.cause.value
        else:
            best = bests[run.round - 1]
            part = "beat the champion" if best is None or run.score < best else "finished behind it"
        steps[part] += run.steps
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    rows, ratios, total = [], [], Counter[str]()
    for name in options.problems:
        plain, pruning = (
            [played(name, seed, options.rounds, abort) for seed in range(options.seeds)] for abort in OURS.values()
        )
        steps = sum(each.steps for each in pruning) / sum(each.steps for each in plain)
        before, after = (math.exp(log_ranks(name, [each.best for each in side]).mean()) for side in (plain, pruning))
        ratios.append((steps, after / before))
        rows.append([name, f"{steps:.2f}", f"{before:.3%}", f"{after:.3%}"])
        for each in pruning:
            total += spent_on(each.history)
    show_table(["problem", "steps with / without", "rank without", "rank with"], rows)
    steps, ranks = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"Geometric means of with / without: {steps:.2f} for the steps, and {ranks:.2f} for the champion's rank.")
    print("With pruning, the steps go to:", ", ".join(f"{part} {total[part] / total.total():.0%}" for part in PARTS))


if __name__ == "__main__":
    main()

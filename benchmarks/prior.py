"""New solver steps to reach a good score with 30 earlier results, beside a cold start.

OMP_NUM_THREADS=1 python -m benchmarks.prior [--problems pid] [--seeds 10]

Both use the `bayes` planner with the same seed, and the target and rounds of `benchmarks.planners`. The earlier results
are of the same problem, with another seed, and are not selected. They go through a CSV file and the product's reader.
"""

import argparse
import csv
import statistics
import tempfile
from pathlib import Path

from benchmarks.problems import PROBLEMS
from benchmarks.simulation import ROUND_SIZE, Campaign, cost, described, pursue, study_of, survey
from pipeline.driver.prior_table import read_table
from pipeline.records.experiment import Experiment
from pipeline.records.prior import numbered
from pipeline.report.terminal import show_table

EARLIER_RESULTS = 30
EARLIER_SEED_OFFSET = 1000
# The planner that made the earlier results, and the columns that their file has beside the parameters.
SOURCES = {
    "campaign": ("bayes", ["score", "status", "steps"]),  # As in our experiments.csv.
    "random": ("random", ["score"]),  # A bare spreadsheet, with an empty score for a run that diverged.
}


def earlier_results(name: str, source: str, seed: int) -> list[Experiment]:
    planner, columns = SOURCES[source]
    spec = study_of(name, planner, seed + EARLIER_SEED_OFFSET)
    campaign = Campaign(PROBLEMS[name].solve, spec)
    for _ in range(EARLIER_RESULTS // ROUND_SIZE):
        campaign.play_round()
    with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*spec.parameters, *columns])
        for run in campaign.history.experiments:
            writer.writerow([*run.params.values(), *(getattr(run, column) for column in columns)])
        file.flush()
        return numbered(read_table(Path(file.name), spec.parameters))


def reaches(results: list[Experiment], target: float) -> bool:
    return any(run.score is not None and run.score <= target for run in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    rows = []
    ratios: dict[str, list[float]] = {source: [] for source in SOURCES}
    short_ratios: dict[str, list[float]] = {source: [] for source in SOURCES}  # Where they fell short of the target.
    already_there = dict.fromkeys(SOURCES, 0)
    for name in options.problems:
        target, _ = survey(name)
        specs = {seed: study_of(name, "bayes", seed) for seed in seeds}
        cold = [pursue(Campaign(PROBLEMS[name].solve, spec), target) for spec in specs.values()]
        row = [name, described(cold)]
        for source in SOURCES:
            priors = {seed: earlier_results(name, source, seed) for seed in seeds}
            warm = [
                pursue(Campaign(PROBLEMS[name].solve, specs[seed], prior), target) for seed, prior in priors.items()
            ]
            short = [run for run, prior in zip(warm, priors.values(), strict=True) if not reaches(prior, target)]
            already_there[source] += len(warm) - len(short)
            if short:
                short_ratios[source].append(cost(short) / cost(cold))
            ratios[source].append(cost(warm) / cost(cold))
            row += [described(warm), f"{ratios[source][-1]:.2f}"]
        rows.append(row)
    means = ["geometric mean", ""]
    header = ["problem", "cold"]
    for source in SOURCES:
        means += ["", f"{statistics.geometric_mean(ratios[source]):.2f}"]
        header += [f"after {source}", "/ cold"]
    show_table(header, [*rows, means])
    for source, count in already_there.items():
        print(f"{source}: {count} of {len(rows) * len(seeds)} sets of earlier results had already reached the target")
        if short_ratios[source]:
            print(f"  without those, the geometric mean is {statistics.geometric_mean(short_ratios[source]):.2f}")


if __name__ == "__main__":
    main()

"""Solver steps to reach a good score: our planner, with and without pruning, beside other libraries' searches.

OMP_NUM_THREADS=1 python -m benchmarks.planners [--round-size 64] [--problems tuning pid] [--cache FILE]

It needs the `bench` extra. `--planners` chooses what to run, and the table also shows the peers that the cache has.
"""

import argparse
import json
import math
import statistics
from pathlib import Path
from typing import Any

from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS
from benchmarks.simulation import BUDGETS, ROUND_SIZE, Campaign, Result, cost, described, pursue, study_of, survey
from pipeline.report.terminal import show_table

OURS = {"bayes": {}, "bayes+prune": {"prune": "size"}}  # With what each adds to [abort].
GROUPS = {
    "tuning": [name for name, problem in PROBLEMS.items() if not problem.held_out],
    "held-out": [name for name, problem in PROBLEMS.items() if problem.held_out],
}
Results = dict[str, list[Result]]  # Of one problem, by planner.


class Cache(dict[tuple, Any]):
    """The surveys and the peers' results, which take long. Delete the file when a problem, peer or budget changes."""

    def __init__(self, path: Path | None) -> None:
        lines = path.read_text().splitlines() if path and path.exists() else []
        super().__init__((tuple(key), value) for key, value in map(json.loads, lines))
        self._path = path

    def keep(self, key: tuple, value: Any) -> None:
        self[key] = value
        if self._path:
            with self._path.open("a") as file:
                file.write(json.dumps([key, value]) + "\n")

    def survey(self, name: str) -> tuple[float, float]:
        if (key := ("survey", name)) not in self:
            self.keep(key, survey(name))
        return self[key]


def measure(name: str, planners: list[str], seeds: range, size: int, cache: Cache) -> Results:
    target, _ = cache.survey(name)
    results = {}
    for peer, search in PEERS.items():
        known: list[Result] = []
        for seed in seeds:
            key = (name, peer, size, seed)
            if peer in planners and key not in cache and not is_beaten(known, len(seeds), results):
                cache.keep(key, pursue(search(name, seed), target, size))
            if key in cache:
                known.append(Result(*cache[key]))
        if known:
            results[peer] = known
    for ours, abort in OURS.items():
        if ours in planners:
            campaigns = (Campaign(PROBLEMS[name].solve, study_of(name, "bayes", seed, **abort)) for seed in seeds)
            results[ours] = [pursue(campaign, target, size) for campaign in campaigns]
    return results


def best_peer(results: Results) -> tuple[float, str]:
    return min(((cost(results[peer]), peer) for peer in PEERS if peer in results), default=(math.nan, ""))


def is_beaten(known: list[Result], seeds: int, others: Results) -> bool:
    """Whether a peer would not be the best even if all its other seeds reached the target for nothing."""
    at_best = known + [Result(0, True, 0)] * (seeds - len(known))
    return any(len(results) == seeds and cost(results) < cost(at_best) for results in others.values())


def ratios(results: Results) -> list[float]:
    """NaN stands where a side was not run, or where no peer reached the target."""
    plain, pruning = (cost(results[ours]) if ours in results else math.nan for ours in OURS)
    peer, _ = best_peer(results)
    peer = peer if math.isfinite(peer) else math.nan
    return [plain / peer, pruning / peer, pruning / plain if math.isfinite(plain) else math.nan]


def report(by_problem: dict[str, Results], cache: Cache) -> None:
    def shown(ratio: float) -> str | None:
        return None if math.isnan(ratio) else f"{ratio:.2f}"

    def cells(results: Results, planners: list[str]) -> list[str | None]:
        return [described(results[planner]) if planner in results else None for planner in planners]

    peers = [peer for peer in PEERS if any(peer in results for results in by_problem.values())]
    rows = [
        [name, len(PROBLEMS[name].space), f"{cache.survey(name)[1]:.0%}", *cells(results, peers)]
        for name, results in by_problem.items()
    ]
    show_table(["problem", "parameters", "diverging", *peers], rows)
    rows = []
    for name, results in by_problem.items():
        steps, peer = best_peer(results)
        rounds = [f"{statistics.mean(r.rounds for r in results[ours]):.1f}" for ours in OURS if ours in results]
        best = f"{steps:.0f} {peer}" if math.isfinite(steps) else None
        rows.append([name, best, *cells(results, list(OURS)), ", ".join(rounds), *map(shown, ratios(results))])
    means = [math.prod(column) ** (1 / len(column)) for column in zip(*map(ratios, by_problem.values()), strict=True)]
    rows.append(["geometric mean", "", "", "", "", *map(shown, means)])
    show_table(["problem", "best peer", *OURS, "rounds", "bayes / peer", "prune / peer", "prune / bayes"], rows)


def parser_for(description: str | None, planners: list[str], problems: list[str]) -> argparse.ArgumentParser:
    """With the options that each comparison with peers has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--planners", nargs="+", default=planners, choices=planners)
    parser.add_argument("--problems", nargs="+", default=list(GROUPS), choices=[*GROUPS, *problems])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="keeps the surveys and the peers' results")
    return parser


def main() -> None:
    parser = parser_for(__doc__, [*PEERS, *OURS], list(PROBLEMS))
    parser.add_argument("--round-size", type=int, default=ROUND_SIZE, choices=BUDGETS)
    options = parser.parse_args()
    seeds, cache = range(options.first_seed, options.first_seed + options.seeds), Cache(options.cache)
    chosen = {name for choice in options.problems for name in GROUPS.get(choice, [choice])}
    for group, members in GROUPS.items():
        if names := [name for name in members if name in chosen]:
            results = {name: measure(name, options.planners, seeds, options.round_size, cache) for name in names}
            print(f"\nThe {group} problems, in rounds of {options.round_size}:")
            report(results, cache)


if __name__ == "__main__":
    main()

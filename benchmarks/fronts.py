"""Solver steps to 90% of the best hypervolume: our planner beside Optuna's GP, TPE and NSGA-II samplers.

OMP_NUM_THREADS=1 python -m benchmarks.fronts [--problems tuning osy] [--planners bayes tpe] [--cache FILE]

It needs the `bench` extra. `--planners` chooses what to run, and the table also shows the peers that the cache has.
"""

import math
import statistics
import time
from typing import Any

from benchmarks.front_problems import FRONT_PROBLEMS
from benchmarks.front_searches import FRONT_PEERS, SHARE_WANTED, FrontCampaign, survey
from benchmarks.planners import Cache, parser_for
from benchmarks.simulation import BUDGETS, ROUND_SIZE, Result, Search, cost, described
from pipeline.report.terminal import show_table

OURS = "bayes"
GROUPS = {
    "tuning": [name for name, problem in FRONT_PROBLEMS.items() if not problem.held_out],
    "held-out": [name for name, problem in FRONT_PROBLEMS.items() if problem.held_out],
}
Course = list[tuple[float, float]]  # After each round, the steps so far and the share of the best hypervolume.
Courses = dict[str, list[Course]]  # Of one problem, by planner and seed.


def surveyed(name: str, cache: Cache) -> dict[str, Any]:
    if (key := ("front survey", name)) not in cache:
        cache.keep(key, survey(name))
    return cache[key]


def course_of(search: Search, best: float, steps: int, seconds: float = math.inf) -> Course:
    """Play until the target is reached, or the budget of steps or of processor time is spent."""
    course, deadline = [(0.0, 0.0)], time.process_time() + seconds
    while course[-1][1] < SHARE_WANTED and search.steps < steps and time.process_time() < deadline:
        search.play_round(ROUND_SIZE)
        course.append((search.steps, -search.best / best))
    return course


def measure(name: str, planners: list[str], seeds: range, steps: int, seconds: float, cache: Cache) -> Courses:
    known = surveyed(name, cache)
    reference, best = known["reference"], known["best"]
    courses: Courses = {}
    for peer, search in FRONT_PEERS.items():
        if peer.endswith("/worst") and not FRONT_PROBLEMS[name].solver:
            continue  # It differs only in how a diverged run is told.
        for seed in seeds:
            key = ("front", name, peer, ROUND_SIZE, steps, seed)
            if peer in planners and key not in cache:
                cache.keep(key, course_of(search(name, seed, reference), best, steps, seconds))
            if key in cache:
                courses.setdefault(peer, []).append(cache[key])
    if OURS in planners:
        courses[OURS] = [course_of(FrontCampaign(name, seed, reference), best, steps) for seed in seeds]
    return courses


def results_at(share: float, courses: list[Course]) -> list[Result]:
    """The steps that each seed took to this share of the best hypervolume, or spent without reaching it."""
    results = []
    for course in courses:
        rounds = next((number for number, (_, reached) in enumerate(course) if reached >= share), len(course) - 1)
        results.append(Result(course[rounds][0], course[rounds][1] >= share, rounds))
    return results


def shown(courses: list[Course]) -> str:
    """If no seed reached the target, how far they came."""
    results = results_at(SHARE_WANTED, courses)
    if any(result.hit for result in results):
        return described(results)
    steps, share = map(statistics.mean, zip(*(course[-1] for course in courses), strict=True))
    return f"{share:.1%} at {steps:.0f} (0/{len(courses)})"


def compared(courses: Courses) -> list[str | None]:
    """The share of the best hypervolume at which we are compared, and our steps to it over the best peer's.

    That share is the target if any seed of a peer reached it, and otherwise the most that one did.
    """
    peers = [courses[peer] for peer in FRONT_PEERS if peer in courses]
    share = min(SHARE_WANTED, max((course[-1][1] for seeds in peers for course in seeds), default=0))
    if not share or OURS not in courses:
        return [None, None]
    # A seed that gave up counts as having arrived, so that a limit on a peer's time never counts for us.
    by_peer = [results_at(share, seeds) for seeds in peers]
    arrived = [results for results in by_peer if any(result.hit for result in results)]
    best_peer = min(statistics.mean(result.steps for result in results) for results in arrived)
    return [f"{share:.1%}", f"{cost(results_at(share, courses[OURS])) / best_peer:.2f}"]


def report(by_problem: dict[str, Courses], cache: Cache) -> None:
    rows = []
    for name in by_problem:
        problem, known = FRONT_PROBLEMS[name], surveyed(name, cache)
        sizes = f"{len(problem.space)}, {problem.objectives}, {problem.constraints}"
        reference = ", ".join(f"{value:.4g}" for value in known["reference"])
        rows.append([name, sizes, f"{known['diverging']:.0%}", f"{known['feasible']:.0%}", reference])
        rows[-1].append(f"{known['best']:.4g}")
    sizes = "parameters, objectives, constraints"
    show_table(["problem", sizes, "diverging", "feasible", "reference point", "best hypervolume"], rows)
    planners, rows = [*FRONT_PEERS, OURS], []
    for name, courses in by_problem.items():
        rows.append([name, *(shown(courses[each]) if each in courses else None for each in planners)])
        rows[-1] += compared(courses)
    show_table(["problem", *planners, "compared at", "bayes / best peer"], rows)


def main() -> None:
    parser = parser_for(__doc__, [*FRONT_PEERS, OURS], list(FRONT_PROBLEMS))
    parser.add_argument("--peer-seconds", type=float, default=math.inf, help="the processor time for each seed")
    parser.add_argument("--steps", type=int, default=BUDGETS[ROUND_SIZE], help="after which a search gives up")
    options = parser.parse_args()
    seeds, cache = range(options.first_seed, options.first_seed + options.seeds), Cache(options.cache)
    chosen = {name for choice in options.problems for name in GROUPS.get(choice, [choice])}
    for group, members in GROUPS.items():
        if names := [name for name in members if name in chosen]:
            print(f"\nThe {group} problems:")
            limits = options.steps, options.peer_seconds
            courses = {name: measure(name, options.planners, seeds, *limits, cache) for name in names}
            report(courses, cache)


if __name__ == "__main__":
    main()

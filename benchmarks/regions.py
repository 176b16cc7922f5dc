"""How long the `bayes` planner takes where constraints allow very little: n fractions whose sum is at most 1.

OMP_NUM_THREADS=1 python -m benchmarks.regions
"""

import math
import time
from pathlib import Path

from pipeline.planners import Planning
from pipeline.records.experiment import Experiment, Status
from pipeline.records.history import History
from pipeline.report.terminal import show_table
from pipeline.study.model import CampaignSpec
from pipeline.study.region import region_of

ROUNDS, CANDIDATES = 6, 8


def measured(count: int) -> list[object]:
    names = [f"x{number}" for number in range(count)]
    spec = CampaignSpec.model_validate(
        {
            "experiment": {"function": "none.py:run"},
            "parameters": {name: {"low": 0, "high": 1} for name in names},
            "campaign": {"constraints": f"{' + '.join(names)} <= 1"},
        }
    )
    start = time.process_time()
    is_found = not region_of(spec).is_empty
    to_find, rounds = time.process_time() - start, []
    history, planning = History(spec), Planning(spec, Path())
    for _ in range(ROUNDS * is_found):
        start = time.process_time()
        planned = planning.next(history, CANDIDATES, CANDIDATES)
        rounds.append(time.process_time() - start)
        for each in history.plan(planned):
            score = -math.dist(each.params.values(), [1 / count] * count)
            history.add(Experiment(**dict(each), status=Status.DONE, score=score))
    inside = sum(sum(run.params.values()) <= 1 for run in history.experiments)
    times = [f"{seconds:.2f} s" for seconds in (to_find, max(rounds, default=math.nan))]
    return [count, f"{1 / math.factorial(count):.0e}", *times, f"{inside} of {ROUNDS * CANDIDATES}"]


def main() -> None:
    titles = ["parameters", "share allowed", "finding the region", "slowest round", "runs inside"]
    show_table(titles, [measured(count) for count in (5, 10, 20, 40)])


if __name__ == "__main__":
    main()

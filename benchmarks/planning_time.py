"""How long the `bayes` planner takes for a round of six.

OMP_NUM_THREADS=1 python -m benchmarks.planning_time
"""

import time
from pathlib import Path

from benchmarks.planners import outcome, study_of
from benchmarks.problems import PROBLEMS
from pipeline.planners import Planning
from pipeline.records.history import History

if __name__ == "__main__":
    for name in ("runge_kutta", "mass_chain"):
        for count in (200, 5000):
            history = History(study := study_of(name, "bayes"))
            history.plan(candidates := Planning(study_of(name), Path()).next(history, count, count))
            for run in zip(
                candidates, *PROBLEMS[name].solve([candidate.params for candidate in candidates]), strict=True
            ):
                history.add(outcome(study, *run))
            (planning := Planning(study, Path())).next(history, 6, count)  # It reads the results once.
            start = time.perf_counter()
            planning.next(history, 6, count)
            print(f"{name}, {count} results: {time.perf_counter() - start:.2f} s")

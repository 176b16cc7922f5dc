"""How much of a core each busy experiment gets, how soon a freed slot is busy again, and how full slots are.

python -m benchmarks.slots
"""

import statistics

from benchmarks.common import WORKLOADS, sweep
from pipeline.runtime.machine import usable_cores

if __name__ == "__main__":
    study, cores = WORKLOADS, usable_cores()
    shares = [run.score for run in sweep(study, f"campaign.candidates={4 * cores}")[1]]
    print(f"share of a core, {cores} runs at once: median {statistics.median(shares):.1%}, least {min(shares):.1%}")

    runs = sweep(study, "experiment.function=workloads.py:short", f"campaign.candidates={30 * cores}")[1]
    ends = sorted(run.started + run.seconds for run in runs)
    gaps = [1000 * (run.started - end) for run, end in zip(runs[cores:], ends, strict=False)]
    print(f"freed slot to next start: median {statistics.median(gaps):.0f} ms, worst {max(gaps):.0f} ms")

    for function, slots in (("uneven", cores), ("uneven_wait", 8)):
        for overlap in ("false", "true"):
            settings = [f"experiment.function=workloads.py:{function}", f"experiment.cores={cores / slots}"]
            settings += ["campaign.planner=bayes", "campaign.rounds=20", f"campaign.candidates={slots}"]
            runs = sweep(study, *settings, f"campaign.overlap={overlap}")[1]
            span = max(run.started + run.seconds for run in runs) - runs[0].started
            busy = sum(run.seconds for run in runs) / span / slots
            print(f"{function}, {slots} slots, overlap = {overlap}: {busy:.1%} busy")

"""Experiments per second beside Ray Tune, and the pace and memory of a campaign of 10,000. Needs the `bench` extra.

python -m benchmarks.throughput
"""

import shutil
import subprocess
import sys
import tempfile

import psutil

from benchmarks.common import HERE, WORKLOADS, sampled, sweep
from pipeline.report.terminal import show_table
from pipeline.runtime.machine import usable_cores

INSTANT = "experiment.function=workloads.py:instant"
LONG = 10_000


def pace(ends: list[float]) -> float:
    """Runs per second, from the first one's end to the last one's. Start-up is left out on both sides."""
    return (len(ends) - 1) / (max(ends) - min(ends))


def ours(count: int, *settings: str, candidates: int = 50) -> list[float]:
    rounds = [f"campaign.candidates={candidates}", f"campaign.rounds={count // candidates}"]
    return sorted(run.started + run.seconds for run in sweep(WORKLOADS, INSTANT, *rounds, *settings)[1])


def ray_tune(count: int, reports: int, reuse: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        numbers = map(str, (count, reports, usable_cores(), int(reuse)))
        command = [sys.executable, "-m", "benchmarks.ray_tune", scratch, *numbers]
        said = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True, check=True, timeout=1500)
    return [float(line.split()[1]) for line in said.stdout.splitlines() if line.startswith("ended")]


def beside_ray_tune() -> None:
    rows = []
    for count, reports, reuse in ((1000, 1, True), (LONG, 1, True), (1000, 10, True), (300, 60, True), (50, 1, False)):
        here, there = pace(ours(count, f"parameters.reports={reports}")), pace(ray_tune(count, reports, reuse))
        rows.append([count, reports, reuse, round(here, 1), round(there, 1), round(here / there, 2)])
    show_table(["runs", "reports each", "Ray reuses processes", "ours per s", "Ray Tune's", "ratio"], rows)


def long_campaign(*settings: str, candidates: int) -> None:
    """The pace in each fifth, and each process's own memory. What the DDicts and queues hold is in shared memory."""

    def megabytes(process: psutil.Process) -> float:
        if process.name() == "supervisor":
            shared.append(shutil.disk_usage("/dev/shm").used / 1e6)
        memory = process.memory_info()
        return (memory.rss - memory.shared) / 1e6

    shared: list[float] = []
    with sampled(megabytes) as samples:
        ends = ours(LONG, "parameters.reports=10", *settings, candidates=candidates)
    fifths = [round(pace(ends[first : first + LONG // 5])) for first in range(0, LONG, LONG // 5)]
    print(f"{', '.join(settings)}: runs per second in each fifth: {fifths}")
    busy = [sample for sample in samples if any(name == "keeper" for name, _ in sample)]
    early, late = busy[len(busy) // 10], busy[-3]
    rows = [[*key, round(early[key]), round(late[key])] for key in sorted(early) if key in late]
    rows.append(["shared memory", None, round(shared[len(shared) // 10]), round(shared[-3])])
    show_table(["process", "id", "MB after a tenth", "at the end"], rows)


if __name__ == "__main__":
    long_campaign("campaign.planner=bayes", "parameters.kilobytes=10", candidates=20)
    long_campaign("campaign.planner=random", "parameters.kilobytes=100", candidates=20)
    beside_ray_tune()

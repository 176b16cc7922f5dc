"""From a bad line or report to the process gone, and what reporting costs. Needs the `bench` extra.

python -m benchmarks.aborts
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import HERE, WORKLOADS, sampled, sweep, timed
from pipeline.records.experiment import Experiment
from tests.support import sets

PROGRAM = HERE / "program.toml"


def latencies(runs: list[Experiment]) -> list[float]:
    """A run's clock stops when its last process has been reaped."""
    return [1000 * (run.started + run.seconds - run.metrics["at"]) for run in runs]


def show(label: str, times: list[float]) -> None:
    print(f"{label}: median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms, over {len(times)} runs")


def flood(label: str, study: Path, *settings: str) -> None:
    with tempfile.TemporaryDirectory() as out, sampled(lambda process: process.memory_info().rss) as samples:
        seconds = timed(
            [sys.executable, "-m", "pipeline.campaign", study, "--out", out, *sets("campaign.candidates=1", *settings)]
        )
        records = sum(path.stat().st_size for path in Path(out).rglob("*.jsonl"))
        stored = sum(path.stat().st_size for path in Path(out).rglob("*"))
    sizes = [size for sample in samples for size in sample.values()]
    print(
        f"{label}: {seconds:.0f} s, largest process {max(sizes) >> 20} MB, "
        f"journal {records >> 10} kB, folder {stored >> 20} MB"
    )


if __name__ == "__main__":
    show("program", latencies(sweep(PROGRAM)[1]))
    through_log = [
        "experiment.command=\"sh -c './diverge.sh {n} > log'\"",
        "experiment.log=log",
        "experiment.files=diverge.sh",
    ]
    show("program, through a log file", latencies(sweep(PROGRAM, *through_log)[1]))
    diverge = "experiment.function=workloads.py:diverge"
    show("function", latencies(sweep(WORKLOADS, diverge, "campaign.candidates=24")[1]))
    with tempfile.TemporaryDirectory() as scratch:
        peer = subprocess.run(
            [sys.executable, HERE / "libensemble_abort.py"], cwd=scratch, capture_output=True, check=True
        )
    show("libEnsemble", list(map(float, peer.stdout.split())))

    crowd = ["campaign.candidates=200", "experiment.cores=0.005", "parameters.calm_s=15", "parameters.stagger_s=5"]
    runs = sweep(WORKLOADS, diverge, *crowd)[1]
    live = max(sum(other.started < run.metrics["at"] < other.started + other.seconds for other in runs) for run in runs)
    show(f"function, with {live} live runs", latencies(runs))

    chatter = "experiment.function=workloads.py:chatter"
    for reports, pause_s in ((5000, 0.001), (100_000, 0)):
        (run,) = sweep(
            WORKLOADS,
            chatter,
            "campaign.candidates=1",
            f"parameters.reports={reports}",
            f"parameters.pause_s={pause_s}",
        )[1]
        print(f"report(), {1000 * pause_s:g} ms apart: {run.score:.1f} us")
    flood("a million reports", WORKLOADS, chatter, "parameters.reports=1000000", "parameters.pause_s=0")
    flood(
        "1 GB of output",
        PROGRAM,
        "experiment.command=\"sh -c 'yes a line that matches nothing {n} | head -c 1G; echo; echo at 0 size 1e9'\"",
    )

"""From a bad line or report to the process gone, and what reporting costs. Needs the `bench` extra.

python -m benchmarks.aborts
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.common import HERE, sweep, timed
from pipeline.records.experiment import Experiment
from tests.support import sets

PROGRAM, FUNCTION = HERE / "program.toml", HERE / "workloads.toml"


def latencies(runs: list[Experiment]) -> list[float]:
    """A run's clock stops when its last process has been reaped."""
    return [1000 * (run.started + run.seconds - run.metrics["at"]) for run in runs]


def show(label: str, times: list[float]) -> None:
    print(f"{label}: median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms, over {len(times)} runs")


@contextlib.contextmanager
def largest_process() -> Iterator[list[int]]:
    """Samples the resident memory of each of our descendants."""
    sizes, done = [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    sizes.append(process.memory_info().rss)

    threading.Thread(target=sample).start()
    yield sizes
    done.set()


def flood(label: str, study: Path, *settings: str) -> None:
    with tempfile.TemporaryDirectory() as out, largest_process() as sizes:
        seconds = timed(
            [sys.executable, "-m", "pipeline.campaign", study, "--out", out, *sets("campaign.candidates=1", *settings)]
        )
        records = sum(path.stat().st_size for path in Path(out).rglob("*.jsonl"))
        stored = sum(path.stat().st_size for path in Path(out).rglob("*"))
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
    show("function", latencies(sweep(FUNCTION, diverge, "campaign.candidates=24")[1]))
    with tempfile.TemporaryDirectory() as scratch:
        peer = subprocess.run(
            [sys.executable, HERE / "libensemble_abort.py"], cwd=scratch, capture_output=True, check=True
        )
    show("libEnsemble", list(map(float, peer.stdout.split())))

    crowd = ["campaign.candidates=200", "experiment.cores=0.005", "parameters.calm_s=15", "parameters.stagger_s=5"]
    runs = sweep(FUNCTION, diverge, *crowd)[1]
    live = max(sum(other.started < run.metrics["at"] < other.started + other.seconds for other in runs) for run in runs)
    show(f"function, with {live} live runs", latencies(runs))

    chatter = "experiment.function=workloads.py:chatter"
    for reports, pause_s in ((5000, 0.001), (100_000, 0)):
        (run,) = sweep(
            FUNCTION, chatter, "campaign.candidates=1", f"parameters.reports={reports}", f"parameters.pause_s={pause_s}"
        )[1]
        print(f"report(), {1000 * pause_s:g} ms apart: {run.score:.1f} us")
    flood("a million reports", FUNCTION, chatter, "parameters.reports=1000000", "parameters.pause_s=0")
    flood(
        "1 GB of output",
        PROGRAM,
        "experiment.command=\"sh -c 'yes a line that matches nothing {n} | head -c 1G; echo; echo at 0 size 1e9'\"",
    )

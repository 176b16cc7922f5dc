"""Every command and the Python API, as whole processes, at a usual size and at ten times that.

python -m benchmarks.growth
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import HERE, WORKLOADS, pipeline, timed
from pipeline.report.terminal import show_table
from tests.support import Command, sets, wait_until

LAMMPS = HERE.parent / "examples" / "lammps.toml"


def python(code: str) -> float:
    return timed([sys.executable, "-c", f"import pipeline; {code}"])


def seconds(seeds: int, home: Path) -> dict[str, float]:
    """Each seed gives 4 campaigns of 60 experiments with 60 reports, and 50,000 lines of an old log."""
    grid = [f"sweep.campaign.seed={list(range(seeds))}", "sweep.abort.threshold=[10, 100, 1000, inf]"]
    grid += ["campaign.planner=bayes", "campaign.candidates=6", "campaign.rounds=10"]
    settings = [*grid, "experiment.function=workloads.py:instant", "parameters.reports=60"]
    study, out, first = [WORKLOADS, *sets(*settings)], home / "out", "seed-0_threshold-10"
    (log := home / "old.log").write_text(
        "".join(f" {step} 1.6 -2.0\n" for step in range(50_000 * seeds)) + "survived 1\n"
    )
    times = {
        "check": pipeline("check", "local", *study),
        "sweep --dry-run, a job each": pipeline(
            "sweep", "polaris", *study, "--account=A", "--campaigns-per-job=1", "--dry-run"
        ),
        "sweep": pipeline("sweep", "local", *study, "--out", out),
        "campaign": pipeline("campaign", *study),
        "run_sweep": python(f"pipeline.run_sweep('local', {str(WORKLOADS)!r}, overrides={settings!r})"),
        "sweep, with nothing left to do": pipeline("sweep", "local", *study, "--out", out),
        "status": pipeline("status", out),
        "report": pipeline("report", out),
        "replay": pipeline("replay", out, "--range", 2, 1e30, 50),
        "rerun": pipeline("rerun", out, first),
        "load_results": python(f"pipeline.load_results({str(out)!r})"),
        "load_results, traces and output": python(
            f"r = pipeline.load_results({str(out)!r}); [(r.traces(c), r.output(c)) for c in r.folder.campaigns]"
        ),
        "try": pipeline("try", LAMMPS, log),
    }
    waiting = sets(*grid, "experiment.function=workloads.py:diverge", "parameters.calm_s=600")
    with Command("pipeline.sweep", "local", WORKLOADS, *waiting, "--out", out := home / "live", cwd=home) as driver:
        wait_until(lambda: len(list(out.glob("campaigns/*/journal"))) == 4 * seeds)
        times["status, mid-sweep"] = pipeline("status", out)
        times["abort"] = pipeline("abort", out, first, "it0-e0")
        times["cancel"] = pipeline("cancel", out)
        driver.finish()
    return times


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        usual, tenfold = seconds(2, Path(small)), seconds(20, Path(large))
    show_table(
        ["", "8 campaigns, s", "80 campaigns, s", "ratio"],
        [
            [name, round(usual[name], 1), round(tenfold[name], 1), round(tenfold[name] / usual[name], 1)]
            for name in usual
        ],
    )

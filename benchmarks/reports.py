"""Gathering, the page and replay on a large sweep whose records are simulated.

python -m benchmarks.reports [--keep DIR]
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import REFERENCE, fill, pipeline, timed
from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.folder import Folder
from pipeline.report.gather import gather
from pipeline.study.load import load_study


def simulated(path: Path, thresholds: list[float], seeds: int, rounds: int, candidates: int, reports: int) -> Folder:
    settings = [f"sweep.abort.threshold={thresholds}", f"sweep.campaign.seed={list(range(seeds))}"]
    study = load_study(REFERENCE, [*settings, f"campaign.rounds={rounds}", "campaign.planner=random"])
    freeze(folder := Folder(path), study, [Sources()] * len(study.points), 1)
    fill(folder, candidates, reports)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="keep the large sweep here")
    with tempfile.TemporaryDirectory() as scratch:
        home, thresholds = Path(scratch), [10.0**power for power in range(2, 42, 4)]
        large = simulated(parser.parse_args().keep or home / "large", thresholds, 50, 20, 10, 60).path
        seconds = pipeline("report", large)
        memory, size = (
            resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10,
            (large / "report.html").stat().st_size,
        )
        print(
            f"report on 500 campaigns of 200 experiments: {seconds:.1f} s, {memory} MB, a page of {size / 1e6:.1f} MB"
        )
        load = f"import pipeline; pipeline.load_results({str(large)!r})"
        print(f"load_results on the same: {timed([sys.executable, '-c', load]):.1f} s")
        traces = simulated(home / "traces", [1e300], 50, 20, 10, 60).path
        print(f"replay of 50 thresholds over 10,000 traces: {pipeline('replay', traces, '--range', 2, 1e30, 50):.1f} s")
        small = simulated(home / "small", [50], 1, 3, 6, 12)
        start = time.perf_counter()
        gather(small)
        print(f"gathering the reference campaign, page included: {time.perf_counter() - start:.2f} s")

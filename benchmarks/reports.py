"""Gathering, the page and replay on a large sweep whose records are simulated.

python -m benchmarks.reports [--keep DIR] [--times 10]

Times are CPU seconds. Opening the page needs Chromium.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import REFERENCE, fill
from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.folder import Folder
from pipeline.report.gather import gather
from pipeline.study.load import load_study

THRESHOLDS = [10.0**power for power in range(2, 42, 4)]
SEEDS, ROUNDS, CANDIDATES, REPORTS = 50, 20, 10, 60


def frozen(path: Path, thresholds: list[float], seeds: int, rounds: int) -> Folder:
    settings = [f"sweep.abort.threshold={thresholds}", f"sweep.campaign.seed={list(range(seeds))}"]
    study = load_study(REFERENCE, [*settings, f"campaign.rounds={rounds}", "campaign.planner=random"])
    freeze(folder := Folder(path), study, [Sources()] * len(study.points), 1)
    return folder


def simulated(path: Path, thresholds: list[float], seeds: int, rounds: int, candidates: int, reports: int) -> Folder:
    fill(folder := frozen(path, thresholds, seeds, rounds), candidates, reports)
    return folder


def enlarged(large: Folder, path: Path, times: int) -> Folder:
    """With so many times the seeds. They repeat the records, too far apart for the page's compression to notice."""
    sources = {(each.spec.abort.threshold, each.spec.campaign.seed): each.path for each in large.campaigns.values()}
    folder = frozen(path, THRESHOLDS, times * SEEDS, ROUNDS)
    for campaign in folder.campaigns.values():
        source = sources[campaign.spec.abort.threshold, campaign.spec.campaign.seed % SEEDS]
        shutil.copytree(source, campaign.path, copy_function=os.link, dirs_exist_ok=True)
    return folder


def cost_of(*arguments: object) -> str:
    """Of a whole Python process."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{process.args} ended with status {status}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss >> 10} MB"


def opening_seconds(page_path: Path) -> float:
    """What the page's own thread takes until everything is drawn."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        page.goto(page_path.as_uri(), timeout=0)
        page.wait_for_selector("body[data-ready]", timeout=0)
        metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
        return metrics["ThreadTime"]


def measure_report(folder: Folder) -> None:
    cost, page = cost_of("-m", "pipeline", "report", folder.path), folder.path / "report.html"
    print(f"report on {len(folder.campaigns)} campaigns of {ROUNDS * CANDIDATES} runs: {cost}")
    print(f"its page: {page.stat().st_size / 1e6:.1f} MB, drawn in {opening_seconds(page):.1f} s", flush=True)


def main(home: Path, keep: Path | None, times: int) -> None:
    large = simulated(keep or home / "large", THRESHOLDS, SEEDS, ROUNDS, CANDIDATES, REPORTS)
    measure_report(large)
    print("load_results on the same:", cost_of("-c", f"import pipeline; pipeline.load_results({str(large.path)!r})"))
    traces = simulated(home / "traces", [1e300], SEEDS, ROUNDS, CANDIDATES, REPORTS).path
    replay = cost_of("-m", "pipeline", "replay", traces, "--range", 2, 1e30, 50)
    print(f"replay of 50 thresholds over 10,000 traces: {replay}")
    small = simulated(home / "small", [50], 1, 3, 6, 12)
    start = time.process_time()
    gather(small)
    print(f"gathering the reference campaign, page included: {time.process_time() - start:.2f} s")
    if times > 1:
        measure_report(enlarged(large, large.path.with_name(f"{large.path.name}-enlarged"), times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="keep the large sweep here")
    parser.add_argument("--times", type=int, default=1, help="also report on a sweep of so many times the campaigns")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.keep, options.times)

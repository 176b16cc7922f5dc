"""What each of the patches for speed is worth: the same sweeps, on a copy of the package that leaves that one out.

python -m benchmarks.patches [--two-nodes]

`--two-nodes` measures the patches for several nodes on the tests' Slurm cluster, which needs root.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.common import HERE, WORKLOADS, sweep
from benchmarks.throughput import ours, pace
from pipeline.report.terminal import show_table
from pipeline.runtime.machine import usable_cores
from tests.support import MOODY, Cluster, Command, run, sets, site_with, wait_until

# By patch, the names of its targets.
PATCHES = {
    "none": [],
    "queues sleep in poll and get": ["poll", "get"],  # The patch of `get` relies on that of `poll`.
    "queues sleep in get": ["get"],
    "no telemetry": ["dragon.telemetry.telemetry"],
    "no probe for GPUs": ["find_accelerators"],
}
TWO_NODE_PATCHES = {
    "none": [],
    "TCP agents sleep": ["recv"],
    "managers start beside their queues": ["_start_manager"],
    "both": ["recv", "_start_manager"],
}
LEAVE_OUT = """
def patch(owner, name, replacement, apply=patch):
    is_left_out = name in {targets} or getattr(owner, "__name__", "") + "." + name in {targets}
    return getattr(owner, name) if is_left_out else apply(owner, name, replacement)

def patch_module(name, apply=patch_module, **contents):
    return None if name in {targets} else apply(name, **contents)
"""
REPEATS = 5
SETTLE_S, IDLE_S = 3, 10


@contextlib.contextmanager
def without(targets: list[str]) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, PYTHONPATH=home):
        copy = shutil.copytree(HERE.parent / "pipeline", Path(home, "pipeline"))
        with (copy / "runtime" / "patching.py").open("a") as file:
            file.write(LEAVE_OUT.format(targets=targets))
        yield


def on_one_node() -> tuple[float, float, float]:
    """The seconds around a round of busy runs, the percentage of a core that each got, and empty runs per second."""
    seconds, runs = sweep(WORKLOADS, f"campaign.candidates={usable_cores()}")
    around_s = seconds - max(run.seconds for run in runs)
    return around_s, 100 * statistics.fmean(run.score for run in runs), pace(ours(300, "parameters.reports=1"))


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes if each.is_running())


def idle_job(cluster: Cluster, home: Path) -> float:
    """The percentage of a core that all of a two-node job takes while its runs only wait."""
    site, out = site_with(home, "slurm", poll_s=1), home / "out"
    here = {"cwd": home, "prefix": cluster.login}
    with Command(
        "pipeline.sweep", site, MOODY, "--nodes=2", "--out", out, *sets("parameters.mode=waits"), **here
    ) as job:
        wait_until(lambda: list(out.glob("campaigns/*/runs/*/pid")))
        time.sleep(SETTLE_S)
        processes = job.processes(in_jobs=True)
        before = cpu_seconds(processes)
        time.sleep(IDLE_S)
        spent = cpu_seconds(processes) - before
        run("pipeline", "cancel", out, **here)
    return round(100 * spent / IDLE_S)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--two-nodes", action="store_true")
    rows = []
    if parser.parse_args().two_nodes:
        with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)).running() as cluster:
            for name, targets in TWO_NODE_PATCHES.items():
                with without(targets), tempfile.TemporaryDirectory() as home:
                    rows.append([name, idle_job(cluster, Path(home))])
        show_table(["patch left out", "% of a core for the idle job"], rows)
    else:
        measured = {name: [] for name in PATCHES}
        for _ in range(REPEATS):  # In turns, since the machine's speed drifts.
            for name, targets in PATCHES.items():
                with without(targets):
                    measured[name].append(on_one_node())
        for name, repeats in measured.items():
            rows.append([name, *(round(statistics.median(column), 1) for column in zip(*repeats, strict=True))])
        show_table(["patch left out", "start-up and end (s)", "% of a core for a busy run", "runs per second"], rows)

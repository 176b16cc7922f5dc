"""A solver that behaves as its `mode` parameter says."""

import ctypes
import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

IMPORTED_BY = os.getpid()


def run(params, report):
    if tally := params.get("tally"):
        with open(tally, "a") as file:
            print(params["x"], file=file)
    return globals()[params["mode"]](params["x"], report)


def fine(x, report):
    for step in (1, 2, 3):
        report(step, size=x)
    return {"score": x, "field": np.full(4, x)}


def slow(x, report):
    for step in range(1, 11):
        time.sleep(0.03)
        report(step, size=step * x)
    return {"score": x, "field": np.full(4, x)}


def uneven(x, report):
    report(1, size=1e9 if x > 0.8 else 0)
    time.sleep(0.05 + 0.5 * (x * 100 % 1))
    return x


def creeps(x, report):
    """Above 0.5 it spends six seconds between a tenth of the threshold and the threshold, and then passes it."""
    for step in range(1, 31 if x > 0.5 else 3):
        report(step, size=9 * 1.1**step if x > 0.5 else 1)
        time.sleep(0.24)
    return {"score": x, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", "")}


def facts(x, report):
    report(1, size=0)
    return {
        "score": x,
        "importer": IMPORTED_BY,
        "pid": os.getpid(),
        "threads": os.environ["OMP_NUM_THREADS"],
        "cores": sorted(os.sched_getaffinity(0)),
        "dragon": [name for name in (*os.environ, *sys.modules) if name.lower().startswith(("dragon", "_dragon"))],
        "noise": [np.random.random(), random.random()],
        "file": {"nested": np.arange(2)},
    }


def large(x, report):
    report(1, size=0)
    return {"score": x, "field": np.full(9_000_000, x)}


def raises(x, report):
    report(1, size=0)
    raise ValueError("the mesh is tangled")


def raises_at_once(x, report):
    raise ValueError("no licence")


def segfaults(x, report):
    report(1, size=0)
    ctypes.string_at(0)


def exits(x, report):
    report(1, size=0)
    os._exit(0)


def hangs(x, report):
    report(1, size=0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ctypes.CDLL(None).sleep(600)


def nan_score(x, report):
    report(1, size=0)
    return math.nan


def infinite_score(x, report):
    report(1, size=0)
    return math.inf


def too_large(x, report):
    return {"score": x, "field": np.broadcast_to(x, 1 << 36)}


def gated(x, report):
    """Waits for a file beside the output folder."""
    report(1, size=0)
    while not (Path.cwd().parents[4] / "gate").exists():
        time.sleep(0.05)
    return x


def no_score(x, report):
    report(1, size=0)


def bad_report(x, report):
    report(1, size=np.ones(3))


def nan_metric(x, report):
    report(1, size=math.nan)
    return 1e9


def diverges_then_crashes(x, report):
    for step, size in enumerate([1, 1e9, 2], 1):
        report(step, size=size)
    os._exit(1)


def unwatched(x, report):
    report(1, other=1)
    return x


def half_diverge(x, report):
    report(1, size=1e9 if x > 0.5 else 0)
    if x > 0.5:
        time.sleep(600)
    return x


def mostly_diverge(x, report):
    report(1, size=1e9 if abs(x - 0.5) < 0.2 else 0)
    return x


def detaches(x, report):
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; exec sleep 600"], start_new_session=True, stdout=-1)
    child.stdout.readline()
    Path("pid").write_text(str(child.pid))
    report(1, size=x)
    if x > 1:
        time.sleep(600)
    return x


def kills_its_keeper(x, report):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


def waits(x, report):
    report(1, size=0)
    Path("pid").write_text(str(os.getpid()))
    time.sleep(600)


def floods(x, report):
    for step in range(1, 50_001):
        report(step, size=1e9 if step == 49_999 else 0)
    return x


def locks_a_folder(x, report):
    """Like a case that was copied from a read-only template."""
    Path("mesh").mkdir()
    Path("mesh/points").touch()
    Path("mesh").chmod(0o555)
    if not (Path.cwd().parents[4] / "gate").exists() and Path.cwd().name == "it2-e1":
        Path("waiting").touch()
        time.sleep(600)
    return {**fine(x, report), "user": os.geteuid()}

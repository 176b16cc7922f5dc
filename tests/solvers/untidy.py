"""Solvers as they are in the wild, chosen by the `mode` parameter."""

import math
import os
import sys
import time


def run(params, report):
    return globals()[params["mode"]](params["x"], report)


def folds(x, report):
    size = 1.0
    for _ in range(3):
        for epoch in range(1, 31):
            size *= 1.1 if x > 0.5 else 0.99
            report(epoch, size=size, fit=0)
    return -size


def timed(x, report):
    steps = round(1000 * x)
    for step in range(1, steps + 1):
        report(0.5 * step / steps, size=1, fit=0)
    return x


def learns(x, report):
    for epoch in range(1, 21):
        report(epoch, size=1, fit=(1 - abs(x - 0.3)) * (1 - math.exp(-epoch / 8)))
    return 100 * (1 - abs(x - 0.3))


def infeasible(x, report):
    if x in (0.1, 0.9):
        return -math.inf
    report(1, size=1, fit=0)
    return x


def largest(x, report):
    report(1, size=1, fit=sys.float_info.max)
    return sys.float_info.max * (1 if x > 0.5 else -1)


def dies_quietly(x, report):
    for step in range(1, 4 if x > 0.5 else 51):
        report(step, size=1, fit=0)
    return x


def licensed(x, report):
    """The file named by DOWN is an outage, and the one named by TANGLED makes the runs above 0.8 fail."""
    if os.path.exists(os.environ["DOWN"]):
        raise SystemExit("cannot reach the licence server")
    report(1, size=1, fit=0)
    if x > 0.8 and os.path.exists(os.environ["TANGLED"]):
        raise ValueError("the mesh is tangled")
    time.sleep(0.3)
    return {"score": -abs(x - 0.85), "x": x}

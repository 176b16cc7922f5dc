"""A residual that falls by `x` decades in a hundred steps, and a score that follows from its last value."""

import time
from pathlib import Path


def run(params, report):
    for step in range(1, 101):
        report(step, residual=10 ** (-params["x"] * step / 100))
        time.sleep(params.get("pause", 0))
    Path("reached-the-end").touch()
    return params["x"]

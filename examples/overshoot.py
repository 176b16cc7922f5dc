"""Poisson's equation on a line, solved by gradient steps with momentum.

The fastest settings lie just inside the stable region, and their residual rises some twentyfold before it falls.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

POINTS = 200
STEPS = 1500


def run(params: dict[str, float], report: Callable[..., None]) -> dict[str, Any]:
    load = np.random.default_rng(0).normal(size=POINTS)
    load /= np.linalg.norm(load)
    solution, velocity = np.zeros(POINTS), np.zeros(POINTS)
    for step in range(1, STEPS + 1):
        residual = load - np.convolve(solution, [-1, 2, -1], "same")
        velocity = (1 - params["friction"]) * velocity + params["step"] * residual
        solution += velocity
        if step % 5 == 0:
            report(step, residual=(size := np.linalg.norm(residual)))
    return {"score": -np.log10(size), "solution": solution}  # Digits of accuracy.

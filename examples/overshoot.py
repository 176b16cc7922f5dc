"""Poisson's equation on a line, by relaxation with a cycle of Chebyshev weights, the boldest first.

The weights come from guesses at the lowest and highest eigenvalue. The best guesses make the residual rise some
thousandfold within a cycle before it falls. If the highest is guessed too low, it diverges.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

POINTS = 40
CYCLE = 8
STEPS = 800


def run(params: dict[str, float], report: Callable[..., None]) -> dict[str, Any]:
    low, high = params["lowest"], params["highest"]
    weights = 2 / (high + low - (high - low) * np.cos(np.pi * (np.arange(CYCLE) + 0.5) / CYCLE))
    load = np.random.default_rng(0).normal(size=POINTS)
    solution, residual = np.zeros(POINTS), load
    for step in range(1, STEPS + 1):
        solution += weights[(step - 1) % CYCLE] * residual
        residual = load - np.convolve(solution, [-1, 2, -1], "same")
        report(step, residual=(size := np.abs(residual).sum() / np.abs(load).sum()))
    return {"score": -np.log10(size), "solution": solution}  # Digits of accuracy.

"""Problems with several objectives or with constraints. Objectives are minimised, and a margin must not be negative.

The standard ones take STEPS steps at every point. The others are solvers from `problems`, which really diverge.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.problems import PROBLEMS, STEPS, between

Columns = list[np.ndarray]
Formulas = Callable[..., tuple[Columns, Columns]]  # To the objectives and the margins.
EARLY_STEP = 10
# DTLZ2 has its optimum at 0.5 on the later axes. Our planner's first point is the centre, which would give it away.
DTLZ_OPTIMUM = 0.3


@dataclass(frozen=True)
class FrontProblem:
    formulas: Formulas
    space: dict[str, dict[str, Any]]
    objectives: int
    constraints: int
    held_out: bool
    solver: str | None  # Its formulas take the traces and the scores too.

    def solve(self, points: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """The traces, and for each point a row of its objectives and then its margins."""
        params = {name: np.array([point[name] for point in points]) for name in self.space}
        with np.errstate(all="ignore"):
            if self.solver:
                traces, scores = PROBLEMS[self.solver].solve(points)
                objectives, margins = self.formulas(params, traces, scores)
            else:
                traces = np.ones((len(points), STEPS))
                objectives, margins = self.formulas(*params.values())
        return traces, np.column_stack(objectives + margins)


FRONT_PROBLEMS: dict[str, FrontProblem] = {}


def standard(
    *ranges: tuple[float, float], objectives: int = 2, constraints: int = 0, held_out: bool = False
) -> Callable[[Formulas], Formulas]:
    def register(formulas: Formulas) -> Formulas:
        space = {f"x{index}": between(*ends) for index, ends in enumerate(ranges, 1)}
        FRONT_PROBLEMS[formulas.__name__] = FrontProblem(formulas, space, objectives, constraints, held_out, None)
        return formulas

    return register


def solver(objectives: int = 2, constraints: int = 0, held_out: bool = False) -> Callable[[Formulas], Formulas]:
    def register(formulas: Formulas) -> Formulas:
        name = formulas.__name__
        FRONT_PROBLEMS[name] = FrontProblem(formulas, PROBLEMS[name].space, objectives, constraints, held_out, name)
        return formulas

    return register


UNIT = (0, 1)


@standard(*[UNIT] * 5)
def zdt1(first, *others):
    distance = 1 + 9 * np.mean(others, axis=0)
    return [first, distance * (1 - np.sqrt(first / distance))], []


@standard(UNIT, UNIT)
def branin_currin(a, b):
    u, v = 15 * a - 5, 15 * b
    branin = (v - 5.1 * u**2 / (4 * np.pi**2) + 5 * u / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(u) + 10
    ratio = (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (100 * a**3 + 500 * a**2 + 4 * a + 20)
    return [branin, (1 - np.exp(-1 / (2 * b))) * ratio], []


@standard(*[UNIT] * 4, objectives=3)
def dtlz2(a, b, *others):
    radius = 1 + np.sum((np.array(others) - DTLZ_OPTIMUM) ** 2, axis=0)
    up, around = a * np.pi / 2, b * np.pi / 2
    return [radius * np.cos(up) * np.cos(around), radius * np.cos(up) * np.sin(around), radius * np.sin(up)], []


@standard((0, 5), (0, 3), constraints=2)
def bnh(a, b):
    objectives = [4 * a**2 + 4 * b**2, (a - 5) ** 2 + (b - 5) ** 2]
    return objectives, [25 - (a - 5) ** 2 - b**2, (a - 8) ** 2 + (b + 3) ** 2 - 7.7]


@standard((0.1, 1), (0, 5), constraints=2)
def constr(a, b):
    return [a, (1 + b) / a], [b + 9 * a - 6, 9 * a - b - 1]


@standard(UNIT, UNIT, objectives=1, constraints=2)
def gramacy(a, b):
    return [a + b], [0.5 * np.sin(2 * np.pi * (a**2 - 2 * b)) + a + 2 * b - 1.5, 1.5 - a**2 - b**2]


@standard((1, 3), (2**0.5, 3), (2**0.5, 3), (1, 3), held_out=True)
def four_bar_truss(a, b, c, d):
    volume = 200 * (2 * a + 2**0.5 * b + np.sqrt(c) + d)
    return [volume, 0.01 * (2 / a + 2 * 2**0.5 / b - 2 * 2**0.5 / c + 2 / d)], []


@standard(*[(1, 3)] * 5, objectives=3, held_out=True)
def vehicle_safety(a, b, c, d, e):
    mass = 1640.2823 + 2.3573285 * a + 2.3220035 * b + 4.5688768 * c + 7.7213633 * d + 4.4559504 * e
    deceleration = 6.5856 + 1.15 * a - 1.0427 * b + 0.9738 * c + 0.8364 * d - 0.3695 * a * d + 0.0861 * a * e
    deceleration += 0.3628 * b * d - 0.1106 * a**2 - 0.3437 * c**2 + 0.1764 * d**2
    intrusion = -0.0551 + 0.0181 * a + 0.1024 * b + 0.0421 * c - 0.0073 * a * b + 0.024 * b * c - 0.0118 * b * d
    intrusion += -0.0204 * c * d - 0.008 * c * e - 0.0241 * b**2 + 0.0109 * d**2
    return [mass, deceleration, intrusion], []


@standard((0, 10), (0, 10), (1, 5), (0, 6), (1, 5), (0, 10), constraints=6, held_out=True)
def osy(a, b, c, d, e, f):
    first = -(25 * (a - 2) ** 2 + (b - 2) ** 2 + (c - 1) ** 2 + (d - 4) ** 2 + (e - 1) ** 2)
    margins = [a + b - 2, 6 - a - b, 2 - b + a, 2 - a + 3 * b, 4 - (c - 3) ** 2 - d, (e - 3) ** 2 + f - 4]
    return [first, a**2 + b**2 + c**2 + d**2 + e**2 + f**2], margins


@standard(*[UNIT] * 4, objectives=3, constraints=1, held_out=True)
def c2_dtlz2(*position):
    """Only what lies within 0.4 of the front's corners or of its middle is feasible."""
    objectives, _ = dtlz2(*position)
    centres = np.vstack([np.eye(3), np.full(3, 3**-0.5)])
    squared = np.sum((np.column_stack(objectives)[:, None] - centres) ** 2, axis=2)
    return objectives, [0.4**2 - squared.min(axis=1)]


@standard((0.0625, 6.1875), (0.0625, 6.1875), (10, 200), (10, 200), objectives=1, constraints=3, held_out=True)
def pressure_vessel(shell, head, radius, length):
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2 + shell**2 * (3.1661 * length + 19.84 * radius)
    volume = np.pi * radius**2 * length + 4 / 3 * np.pi * radius**3
    return [cost], [shell - 0.0193 * radius, head - 0.00954 * radius, volume - 1_296_000]


def early_error(traces: np.ndarray) -> np.ndarray:
    return np.log10(traces[:, EARLY_STEP - 1])


@solver()
def momentum(p, traces, scores):
    """The error at the end against that after a few steps."""
    return [scores, early_error(traces)], []


@solver()
def runge_kutta(p, traces, scores):
    """The error against the artificial dissipation."""
    return [scores, np.log10(p["damping"])], []


@solver()
def mass_chain(p, traces, scores):
    """The cost of control against the strongest damper that it needs."""
    return [np.log10(scores), np.max([p[f"c{index}"] for index in range(4)], axis=0)], []


@solver(constraints=1)
def richardson(p, traces, scores):
    """The error against the largest weight, which amplifies rounding. The error must never rise above its start."""
    return [np.log10(scores), np.max([*p.values()], axis=0)], [-np.log10(traces.max(axis=1))]


@solver(held_out=True)
def uzawa(p, traces, scores):
    """The error at the end against its peak."""
    return [scores, np.log10(traces.max(axis=1))], []


@solver(held_out=True)
def training(p, traces, scores):
    """The loss at the end against that after a few steps."""
    return [np.log10(scores), early_error(traces)], []


@solver(objectives=3, constraints=1, held_out=True)
def lookahead(p, traces, scores):
    """The error at the end, that after a few steps, and the smoothing. The error must never rise above its start."""
    return [scores, early_error(traces), np.log10(p["smoothing"])], [-np.log10(traces.max(axis=1))]

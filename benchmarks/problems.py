"""Tuning problems that really diverge. Each simulates many parameter sets at once, and scores are minimised.

A problem yields the size of its watched metric at each of STEPS steps, starting near 1, and returns the scores. Some
give the logarithm of an error, and others the error itself, across many decades.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

STEPS = 200
THRESHOLD = 1e6
Params = dict[str, np.ndarray]
Simulation = Generator[np.ndarray, None, np.ndarray]


@dataclass(frozen=True)
class Problem:
    simulate: Callable[[Params], Simulation]
    space: dict[str, dict[str, Any]]
    held_out: bool

    def solve(self, points: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """The traces, one row per point, and the scores."""
        simulation = self.simulate({name: np.array([point[name] for point in points])[:, None] for name in self.space})
        sizes = []
        with np.errstate(all="ignore"):
            try:
                while True:
                    sizes.append(next(simulation).ravel())
            except StopIteration as end:
                return np.array(sizes).T, end.value.ravel()


PROBLEMS: dict[str, Problem] = {}


def problem(held_out: bool = False, **space: dict[str, Any]) -> Callable[[Callable[[Params], Simulation]], None]:
    return lambda simulate: PROBLEMS.update({simulate.__name__: Problem(simulate, space, held_out)})


def between(low: float, high: float, **more: bool) -> dict[str, Any]:
    return {"low": low, "high": high, **more}


def rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.abs(values) ** 2, axis=1))


LAPLACIAN = 2 - 2 * np.cos(np.pi * np.arange(1, 41) / 41)  # The eigenvalues of a line of 40 points.


@problem(step=between(0.01, 2), momentum=between(0, 0.99))
def momentum(p: Params) -> Simulation:
    """Poisson's equation by gradient steps with momentum."""
    error, velocity = np.ones((len(p["step"]), 40)), 0
    for _ in range(STEPS):
        velocity = p["momentum"] * velocity - p["step"] * LAPLACIAN * error
        yield rms(error := error + velocity)
    return np.log10(rms(error))


@problem(kp=between(0.1, 20, log=True), ki=between(0.01, 10, log=True), kd=between(0, 10))
def pid(p: Params) -> Simulation:
    """A PID loop around two lags and a delay. The score is the time-weighted error after a step."""
    zero = np.zeros_like(p["kp"])
    inner, output, integral, before, cost, delayed, dt = zero, zero, zero, zero, zero, [zero] * 3, 0.15
    for step in range(STEPS):
        integral = integral + dt * (1 - output)
        delayed.append(p["kp"] * (1 - output) + p["ki"] * integral - p["kd"] * (output - before) / dt)
        inner = inner + dt * (delayed.pop(0) - inner)
        before, output = output, output + dt * (inner - output) / 2
        cost = cost + step * dt * dt * abs(1 - output)
        yield np.hypot(1 - output, output - before)
    return cost


@problem(**{f"w{index}": between(0.1, 8, log=True) for index in range(4)})
def richardson(p: Params) -> Simulation:
    """Scheduled relaxation: each step is four sweeps with weights of their own."""
    gain = np.prod([1 - p[f"w{index}"] * LAPLACIAN for index in range(4)], axis=0)
    error = np.ones_like(gain)
    for _ in range(STEPS):
        yield rms(error := error * gain)
    return rms(error)


@problem(
    cfl=between(0.5, 6),
    a1=between(0, 0.6),
    a2=between(0.1, 0.8),
    a3=between(0.2, 1),
    damping=between(0.005, 0.2, log=True),
)
def runge_kutta(p: Params) -> Simulation:
    """Four-stage pseudo-time stepping of advection with fourth-order dissipation, towards a steady state."""
    angle = np.linspace(0.25, np.pi, 40)
    z = -p["cfl"] * (1j * np.sin(angle) + 4 * p["damping"] * (1 - np.cos(angle)) ** 2)
    gain = 1 + z * (1 + p["a3"] * z * (1 + p["a2"] * z * (1 + p["a1"] * z)))
    error = np.ones_like(gain)
    for _ in range(STEPS):
        yield rms(error := error * gain)
    return np.log10(rms(error))


@problem(
    tau=between(0.02, 10, log=True),
    sigma=between(0.02, 10, log=True),
    theta=between(0, 1.5),
    inner=between(1, 4, integer=True),
    scheme={"choices": ["explicit", "implicit", "relaxed"]},
)
def primal_dual(p: Params) -> Simulation:
    """A primal-dual method on a saddle-point problem, with a whole number and a choice among its settings."""
    coupling, x = np.sqrt(LAPLACIAN), np.ones((len(p["tau"]), 40))
    y, ahead = x, x
    keep = np.where(p["scheme"] == "explicit", 1 - 0.02 * p["tau"], 1 / (1 + 0.02 * p["tau"]))
    relax = np.where(p["scheme"] == "relaxed", 1.5, 1)
    for _ in range(STEPS):
        y = (y + p["sigma"] * coupling * ahead) * (1 - 0.5 ** p["inner"] * 0.2) / (1 + 0.02 * p["sigma"])
        new = x + relax * (keep * (x - p["tau"] * coupling * y) - x)
        x, ahead = new, new + p["theta"] * (new - x)
        yield rms(x)
    return np.log10(rms(x) + rms(y))


@problem(**{f"k{index}": between(0, 40) for index in range(4)}, **{f"c{index}": between(0, 20) for index in range(4)})
def mass_chain(p: Params) -> Simulation:
    """Four inverted pendulums in a chain, each with a delayed PD controller. The score adds error and effort."""
    stiff, damp = (np.hstack([p[f"{kind}{index}"] for index in range(4)]) for kind in "kc")
    mass, dt = np.array([0.8, 1.2, 1.6, 2.0]), 0.08
    x, v, cost = np.array([1, -0.5, 0.8, -1]) + 0 * stiff, 0 * stiff, 0
    springs = np.eye(4, k=1) + np.eye(4, k=-1) - np.diag([1, 2, 2, 1])
    delayed = [0 * stiff] * 2
    for _ in range(STEPS):
        delayed.append(-stiff * x - damp * v)
        v = v + dt * (2 * x + 0.5 * x @ springs + (force := delayed.pop(0))) / mass
        x = x + dt * v
        cost = cost + dt * np.sum(x**2 + 0.01 * force**2, axis=1)
        yield rms(x)
    return cost


@problem(mass=between(0.2, 5, log=True), friction=between(0.02, 2, log=True), drive=between(0, 3), phase=between(-3, 3))
def calibration(p: Params) -> Simulation:
    """Fitting a driven oscillator to a record. The integrator is implicit, so nothing diverges."""
    q = {name: np.vstack([p[name], [[true]]]) for name, true in zip(p, (1.7, 0.3, 1.1, 0.8), strict=True)}
    x, v, misfit, dt = np.ones_like(q["mass"]), 0, 0, 0.08
    for step in range(STEPS):
        force = q["drive"] * np.sin(1.3 * step * dt + q["phase"]) - x
        v = (q["mass"] * v + dt * force) / (q["mass"] + dt * q["friction"] + dt * dt)
        x = x + dt * v
        misfit = misfit + (x[:-1] - x[-1]) ** 2
        yield np.hypot(x, v)[:-1]
    return misfit


@problem(held_out=True, velocity=between(0.05, 1.6), pressure=between(0.01, 2, log=True), inertia=between(0, 0.95))
def uzawa(p: Params) -> Simulation:
    """Segregated velocity and pressure updates for a Stokes-like system, each under-relaxed."""
    diffusion = 0.15 + LAPLACIAN / 2
    gradient, u = np.sqrt(0.02 + LAPLACIAN), np.ones((len(p["velocity"]), 40))
    pressure, before = u, u
    for _ in range(STEPS):
        u, before = u - p["velocity"] * (diffusion * u + gradient * pressure) + p["inertia"] * (u - before), u
        pressure = pressure + p["pressure"] * gradient * u
        yield rms(u) + rms(pressure)
    return np.log10(rms(u) + rms(pressure))


@problem(
    held_out=True,
    rate=between(1e-3, 1, log=True),
    head=between(0.1, 10, log=True),
    momentum=between(0, 0.98),
    decay=between(1e-5, 0.1, log=True),
    warmup=between(1, 60, integer=True),
    cooling=between(0, 1),
)
def training(p: Params) -> Simulation:
    """Training a two-layer diagonal network, which is not convex, with a schedule and a rate per layer."""
    scale, wanted = np.logspace(-1.5, 0.7, 12), np.linspace(0.5, 2, 12)
    a = b = np.full((len(p["rate"]), 12), 0.3)
    push_a = push_b = 0
    for step in range(1, STEPS + 1):
        rate = p["rate"] * np.minimum(1, step / p["warmup"]) * (1 - p["cooling"] * step / STEPS)
        miss = scale * (a * b - wanted)
        push_a = p["momentum"] * push_a + miss * b + p["decay"] * a
        push_b = p["momentum"] * push_b + miss * a + p["decay"] * b
        a, b = a - rate * push_a, b - rate * p["head"] * push_b
        yield rms(a * b - wanted)
    return rms(a * b - wanted)

"""Tuning problems that really diverge. Each simulates many parameter sets at once, and scores are minimised.

A problem yields the size of its watched metric at each of STEPS steps, starting near 1, and returns the scores. Some
give the logarithm of an error, and others the error itself, across many decades.
"""

import functools
import zlib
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
    surveyed: int  # The number of random points that its target is taken from.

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


def problem(
    held_out: bool = False, surveyed: int = 20_000, **space: dict[str, Any]
) -> Callable[[Callable[[Params], Simulation]], None]:
    return lambda simulate: PROBLEMS.update({simulate.__name__: Problem(simulate, space, held_out, surveyed)})


def between(low: float, high: float, **more: bool) -> dict[str, Any]:
    return {"low": low, "high": high, **more}


def rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.abs(values) ** 2, axis=1))


def generators(p: Params) -> list[np.random.Generator]:
    """One for each point, seeded by its parameters, so that a run's noise does not depend on the runs beside it."""
    return [np.random.default_rng(zlib.crc32(point.tobytes())) for point in np.hstack([*p.values()], dtype=float)]


def noise(p: Params, width: int) -> np.ndarray:
    """Normal draws, by step, point and column."""
    return np.stack([rng.standard_normal((STEPS, width)) for rng in generators(p)], axis=1)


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


@problem(rate=between(0.01, 4, log=True), hold=between(0, 1), power=between(0.3, 6, log=True), warmup=between(1, 100))
def annealing(p: Params) -> Simulation:
    """The expected error of stochastic gradient descent. Curves cross: a high rate is noisy until it is lowered."""
    curvature = np.logspace(-2, 0, 20)
    variance = np.ones((len(p["rate"]), 20))
    for step in range(1, STEPS + 1):
        left = np.minimum(1, (1 - step / (STEPS + 1)) / (1.001 - p["hold"]))
        rate = p["rate"] * np.minimum(1, step / p["warmup"]) * left ** p["power"]
        variance = (1 - rate * curvature) ** 2 * variance + 0.1 * rate**2 * curvature
        yield (error := np.sqrt(variance @ curvature / curvature.sum()))
    return np.log10(error)


@problem(
    rate=between(1e-3, 1, log=True),
    momentum=between(0, 0.98),
    decay=between(1e-4, 1, log=True),
    shrink=between(1e-5, 0.1, log=True),
)
def minibatch(p: Params) -> Simulation:
    """Regression on fresh batches of four. The metric is noisy: it is the batch's error, and the score the true one."""
    spread, truth = np.logspace(-0.8, 0.2, 8), np.full(8, 0.4)
    weights, velocity = np.zeros((len(p["rate"]), 8)), 0
    for step, draws in enumerate(noise(p, 4 * 9).reshape(STEPS, -1, 4, 9)):
        inputs = draws[..., :8] * spread
        miss = np.einsum("pbi,pi->pb", inputs, weights - truth) + 0.01 * draws[..., 8]
        velocity = p["momentum"] * velocity + np.einsum("pbi,pb->pi", inputs, miss) / 4 + p["shrink"] * weights
        weights = weights - p["rate"] / (1 + p["decay"] * step) * velocity
        yield rms(miss)
    return np.log10(rms(spread * (weights - truth)))


@problem(
    step=between(0.01, 0.5), inertia=between(0, 0.93), lookahead=between(0, 2), smoothing=between(0.02, 5, log=True)
)
def lookahead(p: Params) -> Simulation:
    """Poisson's equation by Nesterov's method with a smoothed residual. The optimum is near a corner."""
    stiffness = LAPLACIAN / (1 + p["smoothing"] * (4 - LAPLACIAN))
    error, velocity = np.ones_like(stiffness), 0
    for _ in range(STEPS):
        velocity = p["inertia"] * velocity - p["step"] * stiffness * (error + p["lookahead"] * velocity)
        yield rms(error := error + velocity)
    return np.log10(rms(error))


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


@problem(
    held_out=True,
    l1=between(0.3, 60, log=True),
    l2=between(0.3, 600, log=True),
    l3=between(0.1, 2000, log=True),
    fade=between(0, 0.95),
)
def observer(p: Params) -> Simulation:
    """Estimating a third-order system's state from a rippled sensor. Curves cross: high gains peak before they win."""
    gains, dt = np.hstack([p["l1"], p["l2"], p["l3"]]), 0.02
    error, late = np.ones_like(gains), 0
    dynamics = np.array([[0, 1, 0], [0, 0, 1], [-1, -2, -0.5]])
    for step in range(STEPS):
        seen = error[:, :1] + 0.002 * np.sin(0.9 * step)
        fading = (1 - p["fade"] * step / STEPS) ** np.arange(1, 4)
        error = error + dt * (error @ dynamics.T - gains * fading * seen)
        yield (size := rms(error))
        late = 0.8 * late + 0.2 * size
    return np.log10(late)


@problem(
    held_out=True,
    gain=between(1e-3, 3, log=True),
    probe=between(0.01, 2, log=True),
    gain_decay=between(0, 1),
    probe_decay=between(0, 0.5),
    offset=between(1, 100, log=True),
)
def spsa(p: Params) -> Simulation:
    """Simultaneous perturbation on a quartic bowl. The metric is noisy: it is the measured loss, not the true one."""

    def loss(x: np.ndarray) -> np.ndarray:
        return np.mean(np.linspace(0.3, 1.5, 6) * x**2 + 0.1 * x**3 + 0.02 * x**4, axis=1, keepdims=True)

    x = np.ones((len(p["gain"]), 6))
    for step, draws in enumerate(noise(p, 10)):
        nudge = np.sign(draws[:, :6]) * p["probe"] / (1 + step) ** p["probe_decay"]
        up = loss(x + nudge) * np.exp(0.3 * draws[:, 6:7]) + 0.01 * draws[:, 7:8]
        down = loss(x - nudge) * np.exp(0.3 * draws[:, 8:9]) + 0.01 * draws[:, 9:10]
        x = x - p["gain"] / (1 + step / p["offset"]) ** p["gain_decay"] * (up - down) / (2 * nudge)
        yield abs(up + down) / 2
    return np.log10(loss(x))


@problem(
    held_out=True,
    overlap=between(0, 0.02),
    left=between(0.1, 3, log=True),
    right=between(0.3, 4.5, log=True),
    relax=between(0.1, 1.0),
)
def schwarz(p: Params) -> Simulation:
    """Two subdomains with Robin conditions and relaxation. The optimum is near a corner."""
    wave = np.geomspace(0.05, 300, 40)
    left, right = ((p[side] - wave) / (p[side] + wave) for side in ("left", "right"))
    gain = 1 + p["relax"] * (left * right * np.exp(-2 * wave * p["overlap"]) - 1)
    error = np.ones_like(gain)
    for _ in range(STEPS):
        yield rms(error := error * gain)
    return np.log10(rms(error))


@functools.cache
def digit_images() -> tuple[np.ndarray, np.ndarray]:
    """scikit-learn's copy of UCI's 1,797 handwritten digits, shuffled."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return (images[order] / 8 - 0.6).astype(np.float32), labels[order]


def train_on_digits(
    rng: np.random.Generator, rate: float, momentum: float, decay: float, scale: float, dropout: float, cooling: float
) -> np.ndarray:
    """The validation loss after each step."""
    (images, labels), held, hidden, batch = digit_images(), 300, 24, 32
    shapes = [(64, hidden), (hidden,), (hidden, 10), (10,)]
    weights = [rng.standard_normal(s, np.float32) * (scale / s[0] ** 0.5 if len(s) > 1 else 0) for s in shapes]
    pushes, (w1, b1, w2, b2) = [np.zeros_like(each) for each in weights], weights
    masks = (rng.random((STEPS, batch, hidden), np.float32) >= dropout) / np.float32(1 - dropout)
    wanted, logits = np.eye(10, dtype=np.float32)[labels], np.empty((STEPS, 10, held), np.float32)
    for step, rows in enumerate(rng.integers(held, len(labels), (STEPS, batch))):
        active = np.maximum((x := images[rows]) @ w1 + b1, 0) * masks[step]
        out = active @ w2 + b2
        odds = np.exp(out - out.max(axis=1, keepdims=True))
        miss = (odds / odds.sum(axis=1, keepdims=True) - wanted[rows]) / batch
        back = miss @ w2.T * masks[step] * (active > 0)
        slopes = x.T @ back + decay * w1, back.sum(axis=0), active.T @ miss + decay * w2, miss.sum(axis=0)
        for weight, push, slope in zip(weights, pushes, slopes, strict=True):
            push *= momentum
            push += slope
            weight -= rate * (1 - cooling * step / STEPS) * push
        logits[step] = (np.maximum(images[:held] @ w1 + b1, 0) @ w2 + b2).T
    logits -= logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[:, labels[:held], np.arange(held)], axis=1, dtype=float)


@problem(
    held_out=True,
    surveyed=4000,
    rate=between(1e-3, 10, log=True),
    momentum=between(0, 0.99),
    decay=between(1e-6, 0.1, log=True),
    scale=between(0.05, 5, log=True),
    dropout=between(0, 0.7),
    cooling=between(0, 1),
)
def digits(p: Params) -> Simulation:
    """A real training job: a network with one hidden layer, watched and scored by its validation loss."""
    points = ({name: float(values[index, 0]) for name, values in p.items()} for index in range(len(p["rate"])))
    losses = np.array([train_on_digits(rng, **point) for rng, point in zip(generators(p), points, strict=True)])
    yield from losses.T
    return losses[:, -1]

"""Whether the edges of stability and the important parameters are found, in runs that the `bayes` planner chose.

python -m benchmarks.stability [--seeds N] [--rounds N] [PROBLEM ...]
python -m benchmarks.stability --sizes
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.problems import LAPLACIAN, PROBLEMS, STEPS, THRESHOLD, Params, Problem, Simulation, between, noise, rms
from benchmarks.simulation import Campaign
from pipeline.analysis.explanation.evidence import Evidence, evidence_of
from pipeline.analysis.explanation.stability import Stability
from pipeline.analysis.explanation.subject import Subject
from pipeline.analysis.recording import RunOutputs
from pipeline.records.history import History
from pipeline.report.explanation import explanation_entry
from pipeline.study.model import CampaignSpec

INERT = "inert"  # A parameter that no solver reads.
DX = 0.1
VISCOSITY = 0.4
OSCILLATOR_DT = 0.5
LOSS_RATE = 0.3  # Of the runs of pure noise.
SIZES = [(1, 60, 3), (1, 600, 3), (500, 200, 3), (1, 10_000, 30)]  # Campaigns, runs in each, and parameters.
WAVES = np.linspace(np.pi / 40, np.pi, 40)


class Case(NamedTuple):
    simulate: Callable[[Params], Simulation]
    space: dict[str, dict[str, Any]]
    parameter: str = ""  # The one whose edges are checked.
    edges: Callable[[dict[str, float]], dict[str, float]] = lambda _: {}  # The true ones, given the other parameters.
    abort: tuple[tuple[str, Any], ...] = ()


def diffusion(p: Params) -> Simulation:
    """Explicit steps of the heat equation. The score asks for a long step, and for one viscosity."""
    viscosity, modes = p.get("nu", VISCOSITY), np.ones((len(p["dt"]), len(WAVES)))
    for _ in range(STEPS):
        yield rms(modes := modes * (1 - viscosity * p["dt"] / DX**2 * (2 - 2 * np.cos(WAVES))))
    return 4 * np.log(viscosity / VISCOSITY) ** 2 - np.log(p["dt"]) + np.log1p(rms(modes))[:, None]


def advection(p: Params) -> Simulation:
    """Upwind steps. The score asks for a long step, and for a speed of 2."""
    modes = np.ones((len(p["dt"]), len(WAVES)), dtype=complex)
    for _ in range(STEPS):
        yield rms(modes := modes * (1 - p["speed"] * p["dt"] / DX * (1 - np.exp(-1j * WAVES))))
    return (p["speed"] - 2) ** 2 - 10 * p["dt"] + np.log1p(rms(modes))[:, None]


def oscillator(p: Params) -> Simulation:
    """Euler steps of a damped oscillator, which grows with too little damping and with too much."""
    position, velocity = np.ones_like(p["damping"]), np.zeros_like(p["damping"])
    for _ in range(STEPS):
        force = -p["stiffness"] * position - p["damping"] * velocity
        position, velocity = position + OSCILLATOR_DT * velocity, velocity + OSCILLATOR_DT * force
        yield np.hypot(position, velocity)
    return np.log10(np.hypot(position, velocity) + 1e-300)


def pure_noise(p: Params) -> Simulation:
    """Neither the score nor the loss of a run depends on any parameter."""
    score, luck = noise(p, 2)[0].T
    is_lost = luck < statistics.NormalDist().inv_cdf(LOSS_RATE)
    for step in range(STEPS):
        yield np.where(is_lost, 2.0**step, 1.0)
    return score


def diffusion_edge(p: dict[str, float]) -> dict[str, float]:
    return {"upper_edge": DX**2 / (2 * p.get("nu", VISCOSITY))}


def momentum_edge(p: dict[str, float]) -> dict[str, float]:
    return {"upper_edge": 2 * (1 + p["momentum"]) / LAPLACIAN.max()}


def oscillator_edges(p: dict[str, float]) -> dict[str, float]:
    least = p["stiffness"] * OSCILLATOR_DT
    return {"lower_edge": least, "upper_edge": 2 / OSCILLATOR_DT + least / 2}


UNREAD = {INERT: between(0, 1)}
STEP = {"dt": between(1e-3, 0.1, log=True)}
DESCENT = PROBLEMS["momentum"].simulate, PROBLEMS["momentum"].space | UNREAD, "step", momentum_edge
CASES = {
    "diffusion_dt": Case(diffusion, STEP, "dt", diffusion_edge),
    "diffusion": Case(diffusion, STEP | {"nu": between(0.1, 1, log=True)} | UNREAD, "dt", diffusion_edge),
    "advection": Case(
        advection,
        {"dt": between(0.005, 0.15), "speed": between(0.5, 4)} | UNREAD,
        "dt",
        lambda p: {"upper_edge": DX / p["speed"]},
    ),
    "momentum": Case(*DESCENT),
    "momentum_pruned": Case(*DESCENT, abort=(("prune", "size"),)),
    "oscillator": Case(
        oscillator, {"damping": between(0.1, 7), "stiffness": between(1, 4)} | UNREAD, "damping", oscillator_edges
    ),
    "noise": Case(pure_noise, {"a": between(0, 1), "b": between(0, 1)} | UNREAD),
}


def searched(case: Case, seed: int, rounds: int) -> History:
    spec = CampaignSpec(
        experiment={"function": "problems.py:solve", "goal": "minimize"},
        parameters=case.space,
        campaign={"planner": "bayes", "seed": seed},
        abort={"metric": "size", "threshold": THRESHOLD, **dict(case.abort)},
    )
    campaign = Campaign(Problem(case.simulate, case.space, False, 0).solve, spec)
    for _ in range(rounds):
        campaign.play_round()
    return campaign.history


def explained(history: History) -> dict[str, Any]:
    spec = history.spec
    evidence = evidence_of(history, RunOutputs(spec.abort.guarded), lambda _: None)
    champion = history.champion.params if history.champion else None
    return explanation_entry(Subject("the study", "only", spec, champion, {"only": evidence}))


class Tally:
    """Of one case, over the seeds."""

    def __init__(self, case: Case) -> None:
        self.case, self.counts = case, Counter[str]()
        self.errors: list[float] = []  # As shares of the true edge, like the widths of the intervals.
        self.widths: list[float] = []

    def add(self, explanation: dict[str, Any]) -> None:
        stability = explanation["stability"]
        stretches = {stretch["parameter"]: stretch for stretch in stability["stretches"]}
        self.counts["false edges"] += any(name == INERT or not self.case.parameter for name in stretches)
        if stretch := stretches.get(self.case.parameter):
            self.counts["seeds with an edge"] += 1
            for side, truth in self.case.edges(stability["anchor"]).items():
                if edge := stretch[side]:
                    self._add_edge(edge, truth)
        if INERT in self.case.space:
            self._add_importance("score", explanation["objectives"][0]["importance"]["weights"])
            self._add_importance("stability", explanation["stability_importance"]["weights"])

    def _add_edge(self, edge: dict[str, Any], truth: float) -> None:
        low, high = (default if edge[end] is None else edge[end] for end, default in (("low", 0), ("high", np.inf)))
        self.errors.append(abs(edge["value"] / truth - 1))
        self.widths.append((high - low) / truth)
        self.counts["held"] += low <= truth <= high

    def _add_importance(self, target: str, weights: list[dict[str, Any]]) -> None:
        named = [weight["parameter"] for weight in weights if weight["matters"]]
        self.counts[f"{target}: told"] += bool(named)
        self.counts[f"{target}: inert last"] += bool(named) and weights[-1]["parameter"] == INERT
        self.counts[f"{target}: inert named"] += INERT in named or bool(named and not self.case.parameter)

    def __str__(self) -> str:
        parts = [f"{name} {count}" for name, count in sorted(self.counts.items()) if name != "held"]
        if self.errors:
            parts.append(f"error {statistics.median(self.errors):.1%} (at most {max(self.errors):.1%})")
            parts.append(f"width {statistics.median(self.widths):.1%}, held {self.counts['held']}/{len(self.errors)}")
        return ", ".join(parts)


def seconds_to_explain(campaigns: int, runs: int, parameters: int) -> float:
    """Of random points, where the first two parameters decide the stability and the third the score."""
    rng, evidence = np.random.default_rng(0), {}
    space = {f"p{index:02}": between(0, 1) for index in range(parameters)}
    spec = CampaignSpec(experiment={"function": "problems.py:solve"}, parameters=space)
    for index in range(campaigns):
        points = rng.random((runs, parameters))
        kinds = [Stability.STABLE if first + second < 1.2 else Stability.UNSTABLE for first, second in points[:, :2]]
        evidence[str(index)] = Evidence(spec, points.ravel(), points[:, 2], kinds, [None] * runs, [False] * runs)
    start = time.process_time()
    explanation_entry(Subject("the study", "0", spec, None, evidence))
    return time.process_time() - start


def measure(name: str, seeds: int, rounds: int) -> Tally:
    tally = Tally(CASES[name])
    for seed in range(seeds):
        tally.add(explained(searched(CASES[name], seed, rounds)))
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--sizes", action="store_true", help="time the explanation instead")
    arguments = parser.parse_args()
    if arguments.sizes:
        seconds_to_explain(*SIZES[0])  # It imports SciPy.
        for size in SIZES:
            print("{} campaigns of {} runs and {} parameters: {:.2f} s".format(*size, seconds_to_explain(*size)))
    else:
        for name in arguments.problems or CASES:
            print(f"{name}: {measure(name, arguments.seeds, arguments.rounds)}", flush=True)

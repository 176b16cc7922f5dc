"""How often the answer claims a winner on score, and how often its bound fails, in simulated sweeps.

python -m benchmarks.claims [--sweeps N]

Champions' scores are drawn at random and go through the product's own decision code.
"""

import argparse
import random
from collections.abc import Callable

from pipeline.analysis.decision import Decision, Kind, Trial, decide
from pipeline.report.terminal import show_table

Draw = Callable[[random.Random], float]
# Each has a standard deviation of about 1.
NOISES: dict[str, Draw] = {
    "normal": lambda rng: rng.gauss(),
    "skewed": lambda rng: -rng.expovariate(1),
    "heavy tails": lambda rng: rng.gauss() * rng.lognormvariate(0, 1) / 2.7,
    "hit or miss": lambda rng: 2 * (rng.random() < 0.5) + rng.gauss(0, 0.01),
    "whole numbers": lambda rng: round(rng.gauss()),
}
SHAPES = [(settings, seeds) for settings in (2, 3, 6) for seeds in (2, 3, 5, 10)]


def simulate(rng: random.Random, noise: Draw, seeds: int, means: list[float], costs: list[float]) -> Decision:
    luck = [rng.gauss() for _ in range(seeds)]  # What a seed gives to every setting.
    return decide(
        {
            str(index): {seed: Trial(mean + luck[seed] + noise(rng), rng.gauss(cost, 5)) for seed in range(seeds)}
            for index, (mean, cost) in enumerate(zip(means, costs, strict=True))
        }
    )


def share_of_claims(noise: Draw, settings: int, seeds: int, sweeps: int, lead: float = 0) -> float:
    """Of sweeps whose settings are equal, but for the first one's `lead`, those that say one scored better."""
    rng, means = random.Random(0), [lead] + [0.0] * (settings - 1)
    decisions = (simulate(rng, noise, seeds, means, [100] * settings) for _ in range(sweeps))
    return sum(any(contrast.scored_better for contrast in each.contrasts) for each in decisions) / sweeps


def share_beyond_bound(noise: Draw, settings: int, seeds: int, sweeps: int) -> float:
    """Of sweeps whose cheapest setting is worse by 1, those that recommend it and understate that."""
    rng, means, costs = random.Random(0), [-1.0] + [0.0] * (settings - 1), [50] + [100] * (settings - 1)
    decisions = (simulate(rng, noise, seeds, means, costs) for _ in range(sweeps))
    chosen = (each for each in decisions if each.kind is Kind.RECOMMENDED and each.choice == "0")
    return sum(min(contrast.score_gap_low for contrast in each.contrasts) > -1 for each in chosen) / sweeps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=10_000)
    sweeps = parser.parse_args().sweeps
    for title, share in (("claim a winner among equals", share_of_claims), ("understate a loss", share_beyond_bound)):
        print(f"\nSweeps that {title}:")
        rows = [[*shape, *(f"{share(noise, *shape, sweeps):.1%}" for noise in NOISES.values())] for shape in SHAPES]
        show_table(["settings", "seeds", *NOISES], rows)
    found = [f"{share_of_claims(NOISES['normal'], 3, seeds, sweeps, lead=3):.0%} with {seeds}" for seeds in (3, 5, 10)]
    print(f"\nA lead of three standard deviations among three settings is claimed in {', '.join(found)} seeds.")


if __name__ == "__main__":
    main()

"""Which runs the `bayes` planner takes to be the best, given their stability, constraints and objectives."""

from dataclasses import dataclass

import moocore
import numpy as np
from numpy.typing import NDArray

from pipeline.planners.feasibility import scaled_violations
from pipeline.planners.gaussian_process import Array, Mask
from pipeline.planners.instability import instabilities
from pipeline.planners.observations import Outcomes

Rows = NDArray[np.intp]

UNKNOWN_VIOLATION = 1.0  # In ranking a run that has no margin for a constraint, it counts as this far out.


@dataclass(frozen=True)
class Ranking:
    """Each field has a row for each run."""

    stable: Mask
    instability: Array
    violations: Array  # With a column for each condition.
    eligible: Mask  # Stable, and known to keep every constraint.
    leading: Mask  # Eligible, and beaten by no other such run.
    # The eligible runs by merit, the other stable ones by how far they fall short, and then the rest by instability.
    best_first: Rows


def rank(outcomes: Outcomes, rng: np.random.Generator) -> Ranking:
    unstable, instability = instabilities(outcomes)
    contends = outcomes["eligible"] & (outcomes["done"] | ~unstable)
    if outcomes["merits"].shape[1] > 1:
        fronts_ahead = np.zeros(len(outcomes))
        if contends.any():
            fronts_ahead[contends] = moocore.pareto_rank(outcomes["merits"][contends], maximise=True)
        leading = contends & (fronts_ahead == 0)
        places = fronts_ahead + rng.random(len(outcomes))  # So the first few of a front are a sample of all of it.
    else:
        places = -outcomes["merit"]
        leading = contends & (places == places[contends].min(initial=np.inf))
    unstable &= ~leading  # However its metric grew, such a run is what the search is for.
    eligible = contends & ~unstable

    violations = np.empty(outcomes["margins"].shape)
    for column, (margins, broken) in enumerate(zip(outcomes["margins"].T, outcomes["broken"].T, strict=True)):
        violations[:, column] = scaled_violations(margins, broken)
    shortfall = np.where(outcomes["kept"], 0, np.nan_to_num(violations, nan=UNKNOWN_VIOLATION)).sum(axis=1)
    best_first = np.lexsort((np.where(unstable, instability, places), shortfall * ~unstable, ~eligible, unstable))
    return Ranking(~unstable, instability, violations, eligible, leading, best_first)

"""From the values that a run gave to its score, or to the reason why it has none."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from pipeline.study.solver import Solver

MAX_NAMES_SHOWN = 20


class Flaw(NamedTuple):
    """An objective that is not finite or, without a `value`, is missing."""

    name: str
    value: float | None

    @property
    def is_infeasible(self) -> bool:
        """Infinity is how a solver says so."""
        return self.value is not None and math.isinf(self.value)

    @property
    def in_words(self) -> str:
        subject = "the score" if self.name == "score" else f"the objective {self.name}"
        return f"{subject} is {'missing' if self.value is None else self.value}"


def flaw_in(values: Mapping[str, float], solver: Solver) -> Flaw | None:
    """The most telling one. A solver that finds its parameters infeasible need not give its other objectives."""
    flaws = [
        Flaw(name, values.get(name)) for name in solver.objectives if not math.isfinite(values.get(name, math.nan))
    ]
    return min(flaws, key=lambda flaw: (not flaw.is_infeasible, flaw.value is None), default=None)


def describe_missing(flaw: Flaw, names: list[str]) -> str:
    """For a function that has returned, having given numbers under these `names`."""
    given = ", ".join(names[:MAX_NAMES_SHOWN]) + ", ..." * (len(names) > MAX_NAMES_SHOWN)
    return (
        f'{flaw.in_words}; expected a single number under "{flaw.name}" in the dict that is returned, or a metric of '
        f"that name. The run gave {given or 'none'}"
    )

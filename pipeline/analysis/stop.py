"""Where and why rules would have stopped a recorded run. `None` in a stop's place means that this is unknown."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.records.experiment import StopCause


class Stop(NamedTuple):
    steps: float  # Of work.
    cause: StopCause | None
    is_estimate: bool = False

    @property
    def is_fatal(self) -> bool:
        """Whether it leaves the run without a score."""
        return self.cause not in (None, StopCause.CONVERGED)


NEVER = Stop(math.inf, None)


def earliest(stops: Sequence[Stop | None]) -> Stop | None:
    """One rule that certainly ends the run without a score settles it, whatever is unknown of the others."""
    first = min(filter(None, stops), key=_precedence, default=NEVER)
    return None if None in stops and not first.is_fatal else first


def _precedence(stop: Stop) -> tuple[float, bool, bool]:
    return stop.steps, stop.cause is StopCause.PRUNED, stop.cause is StopCause.CONVERGED

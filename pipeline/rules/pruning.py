"""Applying what has been learnt about pruning to one run. Every supervisor imports this, so it uses no NumPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.records.curve import WINDOWS_PER_DOUBLING, Curve, CurveBuilder

# A curve is read as where it would be if the change in its last doubling of progress came so many more times...
DOUBLINGS_AHEAD = (0, 1, 4, 12)
READINGS = len(DOUBLINGS_AHEAD) + 2  # ...and, for noise, as its mean over that doubling and over the whole run so far.
EARLIER_SHARE = 2 ** (-1 / WINDOWS_PER_DOUBLING)  # Of the progress at a window's end, what came before that window.


def readings(curve: Curve | CurveBuilder, window: int, is_logarithmic: bool) -> list[float] | None:
    """The numbers by which runs are compared at the end of that window. None if the curve does not give them."""
    count = window - curve.first + 1
    if not 0 < count <= len(curve.means):
        return None
    means = curve.means[:count]
    overall = means[0]
    for mean in means[1:]:
        overall = EARLIER_SHARE * overall + (1 - EARLIER_SHARE) * mean
    doubling = means[-WINDOWS_PER_DOUBLING - 1 :]
    values = [doubling[-1], doubling[0], sum(doubling) / len(doubling), overall]
    if is_logarithmic:
        if min(values) <= 0:
            return None
        values = [math.log(value) for value in values]
    level, before, recent, overall = values
    found = [*(level + doublings * (level - before) for doublings in DOUBLINGS_AHEAD), recent, overall]
    return found if all(map(math.isfinite, found)) else None


class Hypothesis(NamedTuple):
    """That a run whose reading exceeds another's by `scale` ends better, with odds of e to 1.

    The scale is negative if lower readings are better.
    """

    probability: float
    reading: int
    scale: float


@dataclass(frozen=True)
class Rung:
    """The test at the end of one window."""

    champion: Sequence[float]  # Its readings.
    is_logarithmic: bool
    hypotheses: Sequence[Hypothesis]
    least_chance: float

    def chance(self, own: Sequence[float]) -> float:
        """That a run with these readings beats the champion. Whatever no hypothesis explains is a toss of a coin."""
        chance = 0.5
        for probability, reading, scale in self.hypotheses:
            lead = (own[reading] - self.champion[reading]) / scale
            chance += probability * math.tanh(lead / 2) / 2
        return chance

    @property
    def favours_higher(self) -> float:
        """From -1, if lower readings are certainly better, to 1, if higher ones are."""
        return sum(math.copysign(each.probability, each.scale) for each in self.hypotheses)

    @property
    def can_prune(self) -> bool:
        """Whether the chance of a run that is far enough behind would fall below the least."""
        return (1 - abs(self.favours_higher)) / 2 < self.least_chance


@dataclass(frozen=True)
class Cutoffs:
    """What a run's curve must show, and by when, to leave it a chance against the champion of the earlier rounds."""

    metric: str
    champion: str
    rungs: dict[int, Rung]  # By window.

    def evidence(self, curve: CurveBuilder) -> str:
        """Why the run cannot win, or "" if it still may. Ask when the curve has just closed a window."""
        window = curve.first + len(curve.means) - 1
        rung = self.rungs.get(window)
        own = readings(curve, window, rung.is_logarithmic) if rung else None
        if rung is None or own is None or (chance := rung.chance(own)) >= rung.least_chance:
            return ""
        return f"{self.metric} leaves it a chance of {max(chance, 0):.0%} to beat {self.champion}"

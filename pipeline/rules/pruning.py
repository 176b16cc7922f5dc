"""Applying what has been learnt about pruning to one run. Keepers import this, so it needs no NumPy."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.records.curve import WINDOWS_PER_DOUBLING, Curve, CurveBuilder

# A curve is read as its level now, and as where that would be after so many more doublings of the run's progress if it
# changed in each as it did in the last.
DOUBLINGS_AHEAD = (0, 1, 4, 12)
READINGS = len(DOUBLINGS_AHEAD) + 2  # The last reading is its mean so far.
WINDOW_RATIO = 2 ** (1 / WINDOWS_PER_DOUBLING)


def readings(curve: Curve | CurveBuilder, window: int, is_logarithmic: bool) -> list[float] | None:
    """The numbers by which runs are compared at the end of that window. None if the curve does not give them."""
    count = window - curve.first + 1
    if not 0 < count <= len(curve.means):
        return None
    means = curve.means[:count]
    overall = means[0]
    for mean in means[1:]:
        overall = overall / WINDOW_RATIO + mean * (1 - 1 / WINDOW_RATIO)
    values = [means[-1], means[max(count - 1 - WINDOWS_PER_DOUBLING, 0)], overall, statistics.fmean(means[-WINDOWS_PER_DOUBLING - 1:])]
    if is_logarithmic:
        if min(values) <= 0:
            return None
        values = [math.log(value) for value in values]
    level, before, overall, recent = values
    found = [*(level + doublings * (level - before) for doublings in DOUBLINGS_AHEAD), overall, recent]
    return found if all(map(math.isfinite, found)) else None


class Hypothesis(NamedTuple):
    """That a run which is ahead of another by `scale` on one reading ends better with odds of e to 1.

    The scale is negative if lower readings are better.
    """

    probability: float
    reading: int
    scale: float


@dataclass(frozen=True)
class Rung:
    """The test at the end of one window."""

    champion: Sequence[float]  # Its readings.
    hypotheses: Sequence[Hypothesis]
    least_chance: float
    horizon: float

    def is_catching_up(self, own: Sequence[float]) -> bool:
        direction = sum(math.copysign(each.probability, each.scale) for each in self.hypotheses)
        lead = own[0] - self.champion[0]
        gain = own[1] - self.champion[1] - lead
        return self.horizon > 0 and direction * gain > 0 and direction * (lead + self.horizon * gain) > 0

    def chance(self, own: Sequence[float]) -> float:
        """That a run with these readings beats the champion. Whatever no hypothesis explains is a toss of a coin."""
        chance = 0.5
        for probability, reading, scale in self.hypotheses:
            lead = (own[reading] - self.champion[reading]) / scale
            chance += probability * math.tanh(lead / 2) / 2
        return chance


@dataclass(frozen=True)
class Cutoffs:
    """What a run must show, and by when, to have a chance against the champion of the earlier rounds."""

    metric: str
    champion: str
    is_logarithmic: bool = False
    rungs: dict[int, Rung] = field(default_factory=dict)  # By window.
    most_progress: float = math.inf  # Finite if the score is the steps taken.
    most_seconds: float = math.inf  # Finite if the score is the time taken.

    def evidence(self, curve: CurveBuilder, has_new_window: bool) -> str:
        """Why the run cannot win, or "" if it still may."""
        if curve.progress > self.most_progress:
            return f"the score is the steps taken, and it has taken more than {self.champion}"
        if not has_new_window:
            return ""
        window = curve.first + len(curve.means) - 1
        rung = self.rungs.get(window)
        own = readings(curve, window, self.is_logarithmic) if rung else None
        if rung is None or own is None or (chance := rung.chance(own)) >= rung.least_chance or rung.is_catching_up(own):
            return ""
        return f"{self.metric} leaves it a chance of {chance:.0%} to beat {self.champion}"

    def evidence_of_age(self, seconds: float) -> str:
        """Why a run of this age cannot win, or "" if it still may."""
        is_slower = seconds > self.most_seconds
        return f"the score is the time taken, and it has taken longer than {self.champion}" if is_slower else ""

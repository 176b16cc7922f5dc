"""The outline of one metric in one run. It is small enough for the journal, and the learnt rules compare runs by it."""

import math

from pipeline.records.files import Record
from pipeline.records.steps import Place

# Stored curves depend on this number.
WINDOWS_PER_DOUBLING = 3

# A metric is exploding if it grew by this factor in its last doubling of steps...
DIVERGING_FACTOR = 10
DIVERGING_SPEEDUP = 1.5  # ...and by at least this power of the factor before. An exponential has 2, and a polynomial 1.


def window_of(progress: float) -> int:
    """Windows grow with the run, so they need no scale: some 30 cover a thousand steps, or any stretch of time."""
    return math.ceil(WINDOWS_PER_DOUBLING * math.log2(progress))


def end_of(window: float) -> float:
    return float(2 ** (window / WINDOWS_PER_DOUBLING))


class Extent(Record):
    """The range of a metric's values after any warm-up, and the first and last of them."""

    first: float
    lowest: float
    highest: float
    last: float


class Curve(Record):
    """A run's *progress* is how far its step has advanced since the metric's first value, over all stages."""

    first: int = 0  # The window of the first mean.
    means: list[float] = []  # Of the windows that the run has left behind. An empty one repeats the one before.
    length: float = 0  # The progress at the last value.
    extent: Extent | None = None  # Only of the metric whose threshold is learnt.

    @property
    def last(self) -> int:
        """The window of the last mean."""
        return self.first + len(self.means) - 1

    @property
    def pace(self) -> float:
        """If it ends in a climb, the logarithm of its growth in as much progress again at that rate. Otherwise 0."""
        means = self.means[-WINDOWS_PER_DOUBLING:]
        if len(means) < WINDOWS_PER_DOUBLING or means[0] <= 0 or means != sorted(means):
            return 0.0
        span = end_of(self.last - 0.5) - end_of(self.last - len(means) + 0.5)  # Between the windows' middles.
        return (math.log(means[-1]) - math.log(means[0])) * self.length / span

    @property
    def is_exploding(self) -> bool:
        """Whether it ends in exponential growth. An overshoot slows down instead."""
        means = self.means[::-WINDOWS_PER_DOUBLING][:3]
        if len(means) < 3 or min(means) <= 0:
            return False
        last, middle, first = map(math.log, means)
        return last - middle >= max(math.log(DIVERGING_FACTOR), DIVERGING_SPEEDUP * (middle - first))


class CurveBuilder:
    """Takes a metric's finite values, in order. Given `extent_after`, it also finds their extent after that step."""

    def __init__(self, extent_after: float = math.inf) -> None:
        self.first = 0
        self.means: list[float] = []
        self.progress = 0.0
        self._place = Place()
        self._origin = math.nan  # The step at which the progress would be 0.
        self._window: int | None = None
        self._mean, self._count = 0.0, 0
        self._extent_after = extent_after
        self._extent: tuple[float, float, float, float] | None = None

    def add(self, step: float, value: float) -> bool:
        """Returns whether the value lies in a new window, and so has closed the one before."""
        if not math.isfinite(step):
            return False
        if step > self._extent_after:
            first, lowest, highest, _ = self._extent or (value,) * 4
            self._extent = first, min(lowest, value), max(highest, value), value
        if self._place.move_to(step) or math.isnan(self._origin):
            self._origin = step - self.progress
        self.progress = max(self.progress, step - self._origin)
        if not self.progress:
            return False
        window, closes = window_of(self.progress), False
        if self._window is None:
            self.first = window
        elif window > self._window:
            self.means += [self._mean] * (window - self._window)
            self._mean, self._count, closes = 0.0, 0, True
        self._window = window
        self._count += 1
        self._mean += value / self._count - self._mean / self._count  # A sum could overflow.
        return closes

    def build(self) -> Curve:
        extent = Extent(**dict(zip(Extent.model_fields, self._extent, strict=True))) if self._extent else None
        return Curve(first=self.first, means=list(self.means), length=self.progress, extent=extent)

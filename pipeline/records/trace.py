"""What a run reported, kept in bounded space."""

import itertools
import math

from pipeline.records.experiment import Report
from pipeline.records.files import Record
from pipeline.records.steps import StepCounter

MAX_POINTS = 1024

# The report's position among all of the run's reports, its step, the metric's value, the steps counted so far, and
# whether the metric already had a value at that step.
_Point = tuple[int, float, float, float, bool]


class Series(Record):
    """One metric of one run. It was thinned if `count` exceeds the points that are here."""

    count: int
    positions: list[int]
    steps: list[int | float]
    values: list[float]
    work: list[int | float] | None = None  # The steps taken up to each point, unless that is what `steps` says.
    repeats: list[int] = []  # The positions of the values that were not the first of their step.

    @property
    def costs(self) -> list[int | float]:
        return self.work or self.steps

    @property
    def stretch(self) -> int:
        """If it was thinned, how many positions at most share the two points that are kept of them."""
        return 1 << _stretch_bits(self.positions[-1])

    @property
    def thinned(self) -> bool:
        return self.count > len(self.values)


class Trace(Record):
    experiment: str
    metrics: dict[str, Series]

    @property
    def thinned(self) -> bool:
        return any(series.thinned for series in self.metrics.values())

    def reports(self) -> list[Report]:
        """The stored points, put together again as the reports that they came in."""
        reports: dict[int, Report] = {}
        for name, series in self.metrics.items():
            for position, step, value in zip(series.positions, series.steps, series.values, strict=True):
                reports.setdefault(position, (step, {}))[1][name] = value
        return [reports[position] for position in sorted(reports)]

    def costs(self) -> list[float]:
        """The steps taken up to each of those reports."""
        costs: dict[int, float] = {}
        for series in self.metrics.values():
            costs.update(zip(series.positions, series.costs, strict=True))
        return [costs[position] for position in sorted(costs)]


class TraceBuilder:
    """Collects reports. A long series keeps its ends, and the lowest and highest value of each stretch."""

    def __init__(self) -> None:
        self.reports = 0
        self.counter = StepCounter()
        self._points: dict[str, list[_Point]] = {}
        self._dropped: dict[str, int] = {}

    def add(self, step: float, metrics: dict[str, float]) -> None:
        self.counter.add(step, metrics)
        for name, value in metrics.items():
            points = self._points.get(name) or self._points.setdefault(name, [])
            points.append((self.reports, step, value, self.counter.counted, bool(points) and points[-1][1] == step))
            if len(points) > MAX_POINTS:
                kept = _thin(points)
                self._dropped[name] = self._dropped.get(name, 0) + len(points) - len(kept)
                points[:] = kept
        self.reports += 1

    def initial(self) -> dict[str, float]:
        return {name: points[0][2] for name, points in self._points.items()}

    def latest(self) -> dict[str, float]:
        return {name: points[-1][2] for name, points in self._points.items()}

    def build(self, experiment: str) -> Trace:
        metrics, inherited, total = {}, self.counter.inherited, self.counter.total
        for name, points in self._points.items():
            positions, steps, values, work, repeated = map(list, zip(*points, strict=True))
            if inherited or self.counter.timed:
                work = [min(max(counted - inherited, 0), total) for counted in work]
            metrics[name] = Series(
                count=len(points) + self._dropped.get(name, 0),
                positions=positions,
                steps=steps,
                values=values,
                work=None if work == steps else work,
                repeats=list(itertools.compress(positions, repeated)),
            )
        return Trace(experiment=experiment, metrics=metrics)


def _stretch_bits(last_position: int) -> int:
    # Widths are powers of two, so a stretch is a union of earlier stretches and its extremes are still here.
    return (last_position // (MAX_POINTS // 4)).bit_length()


def _thin(points: list[_Point]) -> list[_Point]:
    shift = _stretch_bits(points[-1][0])
    kept = {points[0], points[-1]}
    for _, group in itertools.groupby(points, lambda point: point[0] >> shift):
        stretch = list(group)
        numbers = [point for point in stretch if not math.isnan(point[2])] or stretch
        kept.update((min(numbers, key=lambda point: point[2]), max(numbers, key=lambda point: point[2])))
    return sorted(kept)

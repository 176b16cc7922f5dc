"""What a run reported, kept in bounded space."""

import itertools
import math

from pipeline.records.experiment import Report
from pipeline.records.files import Record

MAX_POINTS = 1024

# The report's position among all of the run's reports, its step, and the metric's value.
_Point = tuple[int, float, float]


class Series(Record):
    """One metric of one run. It was thinned if `count` exceeds the points that are here."""

    count: int
    positions: list[int]
    steps: list[int | float]
    values: list[float]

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


class TraceBuilder:
    """Collects reports. A long series keeps its ends, and the lowest and highest value of each stretch."""

    def __init__(self) -> None:
        self.reports = 0
        self.step: float = 0
        self._points: dict[str, list[_Point]] = {}
        self._dropped: dict[str, int] = {}

    def add(self, step: float, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            points = self._points.get(name) or self._points.setdefault(name, [])
            points.append((self.reports, step, value))
            if len(points) > MAX_POINTS:
                kept = _thin(points)
                self._dropped[name] = self._dropped.get(name, 0) + len(points) - len(kept)
                points[:] = kept
        self.reports += 1
        self.step = step

    def initial(self) -> dict[str, float]:
        return {name: points[0][2] for name, points in self._points.items()}

    def latest(self) -> dict[str, float]:
        return {name: points[-1][2] for name, points in self._points.items()}

    def build(self, experiment: str) -> Trace:
        metrics = {}
        for name, points in self._points.items():
            positions, steps, values = map(list, zip(*points, strict=True))
            count = len(points) + self._dropped.get(name, 0)
            metrics[name] = Series(count=count, positions=positions, steps=steps, values=values)
        return Trace(experiment=experiment, metrics=metrics)


def _thin(points: list[_Point]) -> list[_Point]:
    # Widths are powers of two, so a stretch is a union of earlier stretches and its extremes are still here.
    shift = (points[-1][0] // (MAX_POINTS // 4)).bit_length()
    kept = {points[0], points[-1]}
    for _, group in itertools.groupby(points, lambda point: point[0] >> shift):
        stretch = list(group)
        numbers = [point for point in stretch if not math.isnan(point[2])] or stretch
        kept.update((min(numbers, key=lambda point: point[2]), max(numbers, key=lambda point: point[2])))
    return sorted(kept)

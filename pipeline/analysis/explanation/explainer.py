"""Putting one problem's explanation together."""

import itertools
from functools import cached_property

import numpy as np

from pipeline.analysis.explanation.importance import importance_for_objective, importance_for_stability
from pipeline.analysis.explanation.pool import Pool, sample_of
from pipeline.analysis.explanation.separation import Separation
from pipeline.analysis.explanation.shapes import (
    NOTABLE_SHARE,
    Axis,
    Bin,
    Explanation,
    ObjectiveFindings,
    Point,
    StabilityFindings,
    StabilityGrounds,
    StabilityMap,
)
from pipeline.analysis.explanation.slices import Slices
from pipeline.analysis.explanation.subject import Subject
from pipeline.planners.gaussian_process import Array
from pipeline.study.parameters import Parameter

MAX_POINTS = 400  # Of each of three kinds: stable, unstable and unknown...
MAX_VALUES = 2000  # ...and fewer if they would have more parameter values than this.
MAX_MAPPED = 5  # The parameters of which each pair has a map without being asked for.
BINS = 10
MAX_FLIPS = 4  # Along a lone parameter, more changes between stable and unstable are chance, not edges.


class Explainer:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._pool = pool = Pool(subject.spec, subject.evidence.values())
        has_champion = subject.champion is not None and len(pool.positions) > 0
        self._champion = pool.nearest(pool.space.positions([subject.champion or {}])[0]) if has_champion else None
        self._importance = importance_for_stability(pool)

    def explanation(self) -> Explanation:
        subject, free = self._subject, self._pool.free
        return Explanation(
            problem=subject.problem,
            campaign=subject.campaign,
            champion=subject.champion,
            parameters=[Axis(name, each.low, each.high, each.log, each.choices) for name, each in free.items()],
            stability=self._stability(),
            stability_importance=self._importance,
            objectives=[self._objective(*each) for each in enumerate(subject.spec.experiment.objectives)],
            points=self._points(),
        )

    def map(self, x: str, y: str | None) -> StabilityMap | None:
        """None if the runs do not show where the solver is stable."""
        return self._slices.map(x, y) if self._grounds == "known" else None

    @cached_property
    def _grounds(self) -> StabilityGrounds:
        pool = self._pool
        if not pool.known.any():
            return "too_few_runs"
        if not pool.unstable.any():
            return "none_unstable"
        if not pool.stable.any():
            return "none_stable"
        if self._importance.grounds == "known" or self._separation.is_clear:
            return "known"
        if pool.space.axes > 1:
            return self._importance.grounds
        flips = np.count_nonzero(np.diff(pool.unstable[pool.known]))
        return "known" if flips <= MAX_FLIPS or pool.space.categorical[0] else "unpredictable"

    @cached_property
    def _separation(self) -> Separation:
        return Separation(self._pool)

    def _bears_on_stability(self, name: str) -> bool:
        """From an anchor at the very edge, the slightest tilt of the model would cross it along any parameter."""
        names = list(self._pool.free)
        weights = [weight for weight in self._importance.weights if weight.parameter == name]
        is_notable = any(weight.matters or weight.share >= NOTABLE_SHARE for weight in weights)
        return len(names) == 1 or is_notable or self._separation.needs(names.index(name))

    @cached_property
    def _anchor(self) -> int:
        pool = self._pool
        if self._champion is not None and pool.stable[self._champion]:
            return self._champion
        rows = np.flatnonzero(pool.stable)
        merits = pool.spec.experiment.sign * pool.objectives[rows, 0]
        return int(rows[np.argmax(np.nan_to_num(merits, nan=-np.inf))])

    @cached_property
    def _slices(self) -> Slices:
        return Slices(self._pool, self._anchor)

    def _stability(self) -> StabilityFindings:
        pool = self._pool
        findings = StabilityFindings(
            grounds=self._grounds,
            stable=int(pool.stable.sum()),
            unstable=int(pool.unstable.sum()),
            unknown=int((~pool.known).sum()),
            overshooting=int(pool.overshooting.sum()),
            stopped_low=int(pool.stopped_low.sum()),
            champion=None if self._champion is None else pool.stability(self._champion),
        )
        if self._grounds != "known":
            return findings
        findings.anchor = pool.space.params(pool.positions[self._anchor])
        names = [weight.parameter for weight in self._importance.weights] or list(pool.free)
        for name in filter(self._bears_on_stability, names):
            if pool.free[name].choices:
                findings.choices += filter(None, [self._slices.choices(name)])
            else:
                findings.stretches += filter(None, [self._slices.stretch(name)])
        pairs = list(itertools.combinations(names[:MAX_MAPPED], 2))
        findings.maps = [self._slices.map(x, y) for x, y in pairs] or [self._slices.map(names[0], None)]
        return findings

    def _objective(self, column: int, name: str) -> ObjectiveFindings:
        pool = self._pool
        rows = np.flatnonzero(pool.stable & np.isfinite(pool.objectives[:, column]))
        values = pool.objectives[rows, column]
        against = {
            key: _bins(parameter, pool.positions[rows, axis], values)
            for axis, (key, parameter) in enumerate(pool.free.items())
        }
        return ObjectiveFindings(name, importance_for_objective(pool, rows, values), against)

    def _points(self) -> list[Point]:
        pool = self._pool
        most = min(MAX_POINTS, MAX_VALUES // pool.space.axes)
        rows = {row for kind in (pool.stable, pool.unstable, ~pool.known) for row in sample_of(kind.nonzero()[0], most)}
        if self._champion is not None:
            rows.add(self._champion)
        points = []
        for row in sorted(rows):
            values = [None if np.isnan(value) else float(value) for value in pool.objectives[row]]
            objectives = dict(zip(pool.spec.experiment.objectives, values, strict=True))
            points.append(Point(pool.space.params(pool.positions[row]), pool.stability(row), objectives))
        return points


def _bins(parameter: Parameter, places: Array, values: Array) -> list[Bin]:
    """Each of a few values has its own. Otherwise they are equally wide, and lie at the median of their runs."""
    has_few_values = parameter.choices or parameter.size <= BINS
    keys = places if has_few_values else np.minimum(np.floor(places * BINS), BINS - 1)
    bins = []
    for key in np.unique(keys):
        own, place = values[keys == key], np.median(places[keys == key])
        median = float(np.quantile(own, 0.5))
        bins.append(Bin(parameter.from_unit(place), len(own), float(own.min()), median, float(own.max())))
    return bins

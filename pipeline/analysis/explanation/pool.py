"""The runs of all campaigns of one problem, with each distinct point once."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from pipeline.analysis.explanation.evidence import Evidence
from pipeline.analysis.explanation.stability import Stability
from pipeline.planners.gaussian_process import Array, Mask
from pipeline.planners.ranking import Rows
from pipeline.planners.space import Space
from pipeline.study.model import CampaignSpec

Peaks = dict[str, dict[str, float]]  # How high stable runs went, by metric and then by the abort rules that they had.
Kind = Stability | Literal["overshooting", "stopped_low", "passed_bound"]

SAME_POINT_DECIMALS = 12  # Of a position in the unit cube.


class Pool:
    """Each array has a row for each point. Runs outside the ranges of `spec` are left out.

    Campaigns with one seed repeat each other's points, and a repeat is no new evidence of what the points have in
    common. A point is unstable if any run there was, but a stable run outweighs one that only passed a bound.
    """

    def __init__(self, spec: CampaignSpec, campaigns: Iterable[Evidence]) -> None:
        self.spec, self.space, self.free = spec, Space(spec), spec.free
        usable = [each for each in campaigns if _has_same_names(each.spec, spec)]
        positions = np.vstack([self._positions(each) for each in usable])
        inside = ~np.isnan(positions).any(axis=1)
        rounded = positions[inside].round(SAME_POINT_DECIMALS)
        _, firsts, point_of = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
        self.positions: Array = positions[inside][firsts]

        def total(values: Array | Mask) -> Array:
            return np.bincount(point_of.ravel(), values[inside], len(firsts)).astype(float)

        def any_run(flags: Iterable[bool]) -> Mask:
            return total(np.fromiter(flags, bool)) > 0

        peaks = _peaks_by_rules(usable)
        kinds = [kind for each in usable for kind in _kinds(each, peaks)]
        was_stable = any_run(kind is Stability.STABLE for kind in kinds)
        passed_bound = any_run(kind == "passed_bound" for kind in kinds)
        blew_up = any_run(kind is Stability.UNSTABLE for kind in kinds)
        stopped_low = any_run(kind == "stopped_low" for kind in kinds)
        self.stable: Mask = was_stable & ~blew_up
        self.unstable: Mask = blew_up | ((passed_bound | stopped_low) & ~was_stable)
        self.stopped_low: Mask = stopped_low & ~(was_stable | blew_up | passed_bound)
        self.overshooting: Mask = any_run(kind == "overshooting" for kind in kinds) & ~self.known

        given = np.concatenate([each.objectives for each in usable]).reshape(-1, len(spec.experiment.objectives))
        means = []
        for values in given.T:
            counts = total(np.isfinite(values))
            sums = total(np.where(np.isfinite(values), values, 0.0))
            means.append(np.where((counts > 0) & np.isfinite(sums), sums / np.maximum(counts, 1), np.nan))
        self.objectives: Array = np.column_stack(means)

    @property
    def known(self) -> Mask:
        return self.stable | self.unstable

    def stability(self, row: int) -> Stability:
        if self.stable[row]:
            return Stability.STABLE
        return Stability.UNSTABLE if self.unstable[row] else Stability.UNKNOWN

    def nearest(self, position: Array) -> int:
        return int(np.argmin(np.abs(self.positions - position).sum(axis=1)))

    def _positions(self, evidence: Evidence) -> Array:
        """In this pool's cube, with NaN for a value that it does not hold."""
        positions = np.array(evidence.positions).reshape(-1, self.space.axes)
        for axis, (name, parameter) in enumerate(self.free.items()):
            if (own := evidence.spec.parameters[name]) != parameter:
                values = map(own.from_unit, positions[:, axis])
                positions[:, axis] = [parameter.to_unit(each) if parameter.holds(each) else np.nan for each in values]
        return positions


def sample_of(rows: Rows, most: int) -> Rows:
    """The same ones each time."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _has_same_names(first: CampaignSpec, second: CampaignSpec) -> bool:
    return list(first.free) == list(second.free) and first.experiment.objectives == second.experiment.objectives


def _peaks_by_rules(campaigns: list[Evidence]) -> Peaks:
    peaks: Peaks = {}
    for each in campaigns:
        for metric, peak in each.peaks.items():
            by_rules, rules = peaks.setdefault(metric, {}), repr(each.spec.abort)
            by_rules[rules] = max(peak, by_rules.get(rules, peak))
    return peaks


def _kinds(evidence: Evidence, all_peaks: Peaks) -> list[Kind]:
    """Each run's stability, with the aborts at a bound told apart by how far they can be trusted."""
    own = repr(evidence.spec.abort)
    peaks = {
        metric: max((peak for rules, peak in by_rules.items() if rules != own), default=-math.inf)
        for metric, by_rules in all_peaks.items()
    }
    kinds: list[Kind] = []
    for stability, bound, is_low in zip(evidence.stabilities, evidence.bounds, evidence.stopped_low, strict=True):
        if stability is not Stability.UNSTABLE or bound is None:
            kinds.append(stability)
        elif peaks.get(bound[0], -math.inf) > bound[1]:
            kinds.append("overshooting")
        else:
            kinds.append("stopped_low" if is_low else "passed_bound")
    return kinds

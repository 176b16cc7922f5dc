"""The fronts of one problem's campaigns, held against each other."""

from collections.abc import Sequence
from typing import Any

from pipeline.analysis.hypervolume import Box, Point
from pipeline.analysis.sample import Sample
from pipeline.memory import import_moocore


class Fronts:
    """`hypervolumes` are by campaign, and 0 for one without a front. Campaigns with one objective have none."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        # A campaign that an amendment has passed by may have other objectives than the latest ones.
        self._objectives = list(max(samples, key=lambda each: each.campaign.frozen.edition).objectives.items())
        alike = [each for each in samples if each.has_front and list(each.objectives.items()) == self._objectives]
        self._points = [point for each in alike for point in each.points]
        self._box = box = Box.around(self._points) if self._points else None
        self.hypervolumes = {each.campaign.id: box.hypervolume(each.points) if box else 0.0 for each in alike}

    @property
    def reference(self) -> dict[str, Any] | None:
        """As `summary.json` has it."""
        if (box := self._box) is None:
            return None
        beyond = sum(not box.holds(point) for point in self._points)
        return {"point": self._named(box.reference), "ideal": self._named(box.ideal), "runs_beyond": beyond}

    def _named(self, point: Point) -> dict[str, float]:
        return {name: sign * merit for (name, sign), merit in zip(self._objectives, point, strict=True)}


def missed_runs(peers: Sequence[Sample]) -> dict[str, list[tuple[Sample, str]]]:
    """By campaign, the runs on the peers' joint front that it has no equal of, each with the campaign that has it."""
    owners = {point: (each, run.id) for each in peers for point, run in zip(each.points, each.front, strict=True)}
    is_on_front = import_moocore().is_nondominated(list(owners), maximise=True) if owners else []
    joint = [point for point, is_on in zip(owners, is_on_front, strict=True) if is_on]
    missed = {}
    for each in peers:
        own = set(each.points)
        missed[each.campaign.id] = [owners[point] for point in joint if point not in own]
    return missed

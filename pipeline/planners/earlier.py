"""Where to begin, given results that the study did not produce and perhaps could not have."""

from collections.abc import Iterable
from typing import Any

from pipeline.records.experiment import Experiment, Status
from pipeline.records.front import is_feasible, may_be_feasible
from pipeline.records.standing import best_first
from pipeline.study.model import CampaignSpec


def best_point(runs: Iterable[Experiment], spec: CampaignSpec) -> dict[str, Any] | None:
    """The best of the runs that the study can produce or, if it can produce none, its nearest point to the best.

    Runs that break a constraint are passed over, and so are those that lack an output, if any other is left.
    """
    scored = best_first((run for run in runs if run.status is Status.DONE), spec.experiment.sign)
    if spec.campaign.constraints:
        scored = [run for run in scored if may_be_feasible(run, spec) and not spec.broken_by(spec.nearest(run.params))]
    scored = [run for run in scored if is_feasible(run, spec)] or scored
    if not scored:
        return None
    best = next((run for run in scored if not spec.distance(run.params)), scored[0])
    return spec.nearest(best.params)

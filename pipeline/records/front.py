"""Which runs are feasible, and which of those no other run beats."""

import math
from collections.abc import Iterable

from pipeline.memory import import_moocore
from pipeline.records.experiment import Experiment, Status
from pipeline.study.model import CampaignSpec


def is_feasible(run: Experiment, spec: CampaignSpec) -> bool:
    """Whether it finished, gave each objective and kept the constraints on outputs. The run must not be lean."""
    if run.status is not Status.DONE or run.score is None:
        return False
    if spec.experiment.has_front and not spec.experiment.objectives.keys() <= run.values.keys():
        return False
    return all(constraint.holds(run.values | run.params) for constraint in spec.output_constraints)


def may_be_feasible(run: Experiment, spec: CampaignSpec) -> bool:
    """Whether it keeps those constraints on outputs for which it has the values, as an earlier result may not."""
    values = run.values | spec.nearest(run.params)
    return all(each.holds(values) for each in spec.output_constraints if each.names <= values.keys())


def rescored(run: Experiment, former: CampaignSpec, spec: CampaignSpec) -> Experiment | None:
    """A run of the `former` study, with this one's first objective as its score. None if it has no such value."""
    old, new = former.experiment.score_name, spec.experiment.score_name
    if old == new or run.score is None:
        return run
    outputs = run.outputs | {old: run.score}
    score = (run.metrics | outputs).get(new, math.nan)
    return run.model_copy(update={"score": score, "outputs": outputs}) if math.isfinite(score) else None


def merits(run: Experiment, spec: CampaignSpec) -> tuple[float, ...]:
    """A finished run's objectives, each signed so that larger is better."""
    values = run.values
    return tuple(sign * values[name] for name, sign in spec.experiment.objectives.items())


def front_of(runs: Iterable[Experiment], spec: CampaignSpec) -> list[Experiment]:
    """Of feasible runs, those that no other equals or beats in every objective, the best in the first one first.

    Of equal runs the earliest counts. So with one objective, this is the best run alone.
    """
    in_order = sorted(runs, key=lambda run: run.order)
    ranked = sorted(in_order, key=lambda run: merits(run, spec), reverse=True)
    if len(ranked) < 2 or not spec.experiment.has_front:
        return ranked[:1]
    distinct = list({merits(run, spec): run for run in reversed(ranked)}.items())[::-1]
    is_on_front = import_moocore().is_nondominated([point for point, _ in distinct], maximise=True)
    return [run for (_, run), is_on in zip(distinct, is_on_front, strict=True) if is_on]

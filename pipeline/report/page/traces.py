"""The outlines of a campaign's traces, and the bounds that its rules put on them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.analysis.recording import Recording
from pipeline.analysis.sample import Sample
from pipeline.records.experiment import Experiment, Status
from pipeline.records.trace import Series
from pipeline.report.formatting import number
from pipeline.report.page.thinning import short, thinned

MAX_TRACE_POINTS = 250_000  # Of all campaigns together.
MAX_TRACES = 100  # Of a campaign's lost runs, and as many again of all its runs.
MAX_POINTS_PER_TRACE = 400
MIN_POINTS_PER_TRACE = 30  # Fewer runs are traced, rather than each with less than about this.
MAX_METRICS = 8
MAX_METRICS_IN_LARGE_SWEEP = 2
LARGE_SWEEP = 20  # Campaigns.


def traces_shown(sample: Sample, recording: Recording, runs: Sequence[Experiment], campaigns: int) -> dict[str, Any]:
    """`traces` are by metric and then by run. A run whose trace is lost is left out."""
    metrics = _metrics_shown(recording.history.reported, sample.campaign.spec.watched, campaigns)
    points_per_metric = MAX_TRACE_POINTS // campaigns // max(len(metrics), 1)
    # Half of the points go to lost runs, and half to runs of any kind.
    most = min(points_per_metric // 2 // MIN_POINTS_PER_TRACE, MAX_TRACES)
    lost = [run for run in runs if run.status is not Status.DONE]
    champion = [sample.champion] if sample.champion else []
    traced = {run.id: run for run in (*champion, *thinned(lost, most), *thinned(runs, most))}
    points_per_trace = min(points_per_metric // max(len(traced), 1), MAX_POINTS_PER_TRACE)
    outlines: dict[str, dict[str, Any]] = {name: {} for name in metrics}
    for run in traced:
        trace = recording.traces.get(run, metrics)
        for name in metrics:
            if trace and name in trace.metrics:
                outlines[name][run] = _outline(trace.metrics[name], points_per_trace)
    return {
        "metrics": metrics,
        "traces": outlines,
        "stops": {run.id: run.verdict.step for run in traced.values() if run.verdict},
        "bounds": list(_bounds(sample)),
    }


def _metrics_shown(reported: set[str], watched: set[str], campaigns: int) -> list[str]:
    """The watched ones come first."""
    most = MAX_METRICS if campaigns < LARGE_SWEEP else MAX_METRICS_IN_LARGE_SWEEP
    return [*sorted(reported & watched), *sorted(reported - watched)][:most]


def _outline(series: Series, most: int) -> list[list[Any]]:
    peak = series.values.index(max(series.values))
    kept = sorted({0, peak, *thinned(range(len(series.steps)), most)})
    return [[series.steps[index] for index in kept], [short(series.values[index]) for index in kept]]


def _bounds(sample: Sample) -> Iterator[dict[str, Any]]:
    """The values at which a rule stops a run. A learnt threshold is the latest one."""
    for name, rule in sample.campaign.spec.abort.all_rules.items():
        values = [value for value in (rule.above, rule.below) if value is not None and math.isfinite(value)]
        if rule.absolute:
            values += [-value for value in values if value > 0]
        for value in values:
            yield {"metric": rule.metric, "value": value, "name": f"{name} = {number(value)}"}
    learnt = sample.result.threshold
    if learnt and learnt["value"] is not None and math.isfinite(learnt["value"]):
        name = f"latest learnt threshold = {learnt['value']:.3g}"
        yield {"metric": learnt["metric"], "value": learnt["value"], "name": name}

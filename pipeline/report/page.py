"""`report.html`: one file that works offline. The more campaigns there are, the less of each it carries."""

import base64
import gzip
import itertools
import json
import math
import shlex
from collections.abc import Iterable
from importlib import resources
from typing import Any

import jinja2

from pipeline.analysis.problems import label
from pipeline.analysis.recording import Recording
from pipeline.analysis.sample import Sample
from pipeline.records.confirmations import number_of
from pipeline.records.experiment import Experiment, Status
from pipeline.records.files import last_lines
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.records.outputs import ArraySummary
from pipeline.records.trace import Series
from pipeline.records.trace_index import TraceIndex
from pipeline.report.cost import cost_lines
from pipeline.report.formatting import number, plain
from pipeline.report.fronts import reference_line
from pipeline.report.results import champions_score, comparison_table, count_columns, counted, with_infeasible
from pipeline.report.tables import strict

# What all campaigns share.
MAX_RUN_VALUES = 1_000_000
MAX_TRACE_POINTS = 250_000
MAX_CURVE_POINTS = 50_000
MAX_LOG_CHARACTERS = 2_000_000

# Of one campaign, whatever its share of those.
MAX_RUNS = 5000
MAX_TRACES = 100  # Of the lost runs, and as many again of all runs.
MAX_POINTS_PER_TRACE = 400
MIN_CURVE_POINTS = 20
MIN_REASON_CHARACTERS = 200  # Of why it ended.
MAX_METRICS = 8
MAX_METRICS_IN_LARGE_SWEEP = 2
LARGE_SWEEP = 20  # Campaigns.

# Of one run.
VALUES_BESIDE_PARAMETERS = 5  # Its id, status, score, start and seconds.
MIN_POINTS_PER_TRACE = 30  # Fewer runs are traced, rather than each with less than about this.
MAX_RUN_REASON_CHARACTERS = 300
MAX_RUN_LOG_CHARACTERS = 1500
LOST_ROW_CHARACTERS = 50  # What a lost run's row is charged beside its log.

GZIP_LEVEL = 6  # zlib's usual balance of time and size; gzip.compress would take 9.


def _short(value: Any) -> Any:
    """A float to five digits, or None if JSON lacks it."""
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    rounded = float(f"{value:.5g}")  # This takes the largest floats to infinity.
    return rounded if math.isfinite(rounded) else value


def _thinned(items: list[Any], most: int) -> list[Any]:
    """At most that many, evenly spaced, with the last."""
    if not items:
        return []
    stride = math.ceil(len(items) / max(most, 1))
    first = (len(items) - 1) % stride
    return items[first::stride]


def _outline(series: Series, most: int) -> list[list[Any]]:
    peak = series.values.index(max(series.values))
    kept = sorted({0, peak, *_thinned(list(range(len(series.steps))), most)})
    return [[series.steps[index] for index in kept], [_short(series.values[index]) for index in kept]]


def _outlines(traces: TraceIndex, runs: Iterable[str], metrics: list[str], most: int) -> dict[str, dict[str, Any]]:
    """By metric and then by run. A run whose trace is lost is left out."""
    outlines: dict[str, dict[str, Any]] = {name: {} for name in metrics}
    for run in runs:
        trace = traces.get(run, metrics)
        for name in metrics:
            if trace and name in trace.metrics:
                outlines[name][run] = _outline(trace.metrics[name], most)
    return outlines


def _runs_shown(
    everything: list[Experiment], leading: list[Experiment], parameters: int, campaigns: int
) -> list[Experiment]:
    """An even sample of the runs, with the `leading` ones, in order of id."""
    most = min(MAX_RUNS, MAX_RUN_VALUES // campaigns // (parameters + VALUES_BESIDE_PARAMETERS))
    chosen = {(run.order, number_of(run)): run for run in (*_thinned(everything, most), *leading)}
    return [chosen[order] for order in sorted(chosen)]


def _metrics_shown(reported: set[str], watched: set[str], campaigns: int) -> list[str]:
    """The watched ones come first."""
    most = MAX_METRICS if campaigns < LARGE_SWEEP else MAX_METRICS_IN_LARGE_SWEEP
    return [*sorted(reported & watched), *sorted(reported - watched)][:most]


def detail(sample: Sample, recording: Recording, folder: Folder) -> dict[str, Any]:
    """What the page shows of one campaign."""
    campaign, champion, campaigns = sample.campaign, sample.result.champion, len(folder.campaigns)
    history = recording.history
    free, everything = campaign.spec.free, history.experiments
    leading = [run for run in everything if champion and run.id == champion.id]
    repeats = [run for run in history.confirmations.ended if run.original not in history.barred]
    runs = _runs_shown([*history.unbarred, *repeats], leading, len(free), campaigns)
    lost = [run for run in runs if run.status is not Status.DONE]
    metrics = _metrics_shown(history.reported, campaign.spec.watched, campaigns)
    points_per_metric = MAX_TRACE_POINTS // campaigns // max(len(metrics), 1)
    # Half of the points go to lost runs, and half to runs of any kind.
    most_traces = min(points_per_metric // 2 // MIN_POINTS_PER_TRACE, MAX_TRACES)
    traced = {run.id: run for run in (*leading, *_thinned(lost, most_traces), *_thinned(runs, most_traces))}
    points_per_trace = min(points_per_metric // max(len(traced), 1), MAX_POINTS_PER_TRACE)
    log_characters = MAX_LOG_CHARACTERS // campaigns
    front = set(sample.result.front)
    began = min((run.started for run in runs if run.started), default=0)
    return {
        "id": campaign.id,
        "group": label(campaign.frozen.settings),
        "status": sample.result.status.value,
        "reason": plain(sample.result.reason)[: MIN_REASON_CHARACTERS + log_characters],
        "champion": strict(champion.model_dump()) if champion else None,
        "standing": _standing(sample),
        "arrays": [_array_line(name, summary) for name, summary in (sample.result.output or {}).items()],
        "rerun": shlex.join(["python", "-m", "pipeline", "rerun", str(folder.path), campaign.id]),
        "logarithmic": {name: parameter.log for name, parameter in free.items()},
        "total": len(everything) + len(history.confirmations.ended),
        "curve": _curve(history, max(MIN_CURVE_POINTS, MAX_CURVE_POINTS // campaigns)),
        "runs": {
            "id": [run.id for run in runs],
            "status": [_kind(run, history, front) for run in runs],
            "score": [_short(run.score) for run in runs],
            "start": [round(max(run.started - began, 0), 3) for run in runs],
            "seconds": [_short(round(run.seconds - run.resumed_seconds, 3)) for run in runs],
            "params": {name: [strict(_short(run.params[name])) for run in runs] for name in free},
        },
        "traces": _outlines(recording.traces, traced, metrics, points_per_trace),
        "stops": {run.id: run.verdict.step if run.verdict else run.steps for run in traced.values()},
        "lost": _explained(lost, sample, log_characters),
    }


def _standing(sample: Sample) -> str:
    """The champion in a line, or why there is none."""
    champion = sample.result.champion
    if champion is None:
        return f"No run is feasible. {sample.nearest.in_words}" if sample.nearest else "No champion"
    line = f"Champion {champion.id}, score {champions_score(sample.result)}"
    if sample.front:
        line += f". Of the {len(sample.front)} on the front, it is the best in {next(iter(sample.objectives))}"
    return line


def _kind(run: Experiment, history: History, front: set[str]) -> str:
    """How it is drawn, unless it is the champion."""
    if run.status is not Status.DONE:
        return run.fate
    if run.id in history.not_feasible or run.id in history.confirmations.not_feasible:
        return "infeasible"
    if run.confirming:
        return "confirming"
    return "front" if run.id in front else run.fate


def _array_line(name: str, array: ArraySummary) -> str:
    shape = f"{' x '.join(map(str, array.shape))} values" if array.shape else "one value"
    if array.low is None:
        return f"{name}: {shape}, {array.dtype}"
    return f"{name}: {shape}, {array.dtype}, from {number(array.low)} to {number(array.high)}"


def _curve(history: History, most: int) -> dict[str, list[Any]]:
    """The best score so far, and the compute spent, at the end of each round."""
    rounds = [history.finished(candidates) for candidates in history.rounds]
    curve: dict[str, list[Any]] = {
        "steps": list(itertools.accumulate(sum(run.steps for run in runs) for runs in rounds)),
        "core_seconds": list(itertools.accumulate(sum(run.core_seconds for run in runs) for runs in rounds)),
        "best": history.bests_so_far,
    }
    return {name: list(map(_short, _thinned(values, most))) for name, values in curve.items()}


def _explained(lost: list[Experiment], sample: Sample, budget: int) -> list[list[Any]]:
    """Each lost run's id, reason and, while the budget lasts, the end of its log."""
    rows = []
    for run in lost:
        reason, _, log = plain(run.reason).partition("\n")
        if run.audit:
            reason += f". Audited: it went on to end as {run.audit.status.value}, with score {number(run.audit.score)}"
        if budget <= 0:
            log = ""
        elif not log:
            log = plain(last_lines(sample.campaign.run_path(run.id) / "output.log"))
        log = log[-MAX_RUN_LOG_CHARACTERS:]
        budget -= len(log) + LOST_ROW_CHARACTERS
        rows.append([run.id, run.fate, reason[:MAX_RUN_REASON_CHARACTERS], log])
    return rows


def render(folder: Folder, summary: dict[str, Any], samples: list[Sample], details: list[dict[str, Any]]) -> str:
    comparison = summary["comparison"]
    data = json.dumps({"comparison": comparison, "campaigns": details}, separators=(",", ":"), allow_nan=False)
    tallies = [with_infeasible(sample.result.tally, sample.infeasible) for sample in samples]
    ours = resources.files(__package__)
    template = jinja2.Template(ours.joinpath("page.html").read_text(encoding="utf-8"), autoescape=True)
    page: str = template.render(
        name=folder.manifest.name,
        comparison=comparison,
        groups=comparison_table(comparison),
        cost=cost_lines(summary["cost"]),
        samples=samples,
        kinds=count_columns(tallies),
        tallies=tallies,
        notes=filter(None, [reference_line(comparison), comparison["exactness"]]),
        counted=counted,
        number=number,
        data=base64.b64encode(gzip.compress(data.encode(), GZIP_LEVEL)).decode(),
        plotly=resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8"),
        script=ours.joinpath("page.js").read_text(encoding="utf-8"),
    )
    return page

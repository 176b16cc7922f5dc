"""`report.html`: one file that works offline. The more campaigns there are, the less of each it carries."""

import base64
import gzip
import itertools
import json
import math
import shlex
from importlib import resources
from typing import Any

import jinja2

from pipeline.analysis.compare import label
from pipeline.analysis.sample import Sample
from pipeline.records.experiment import Experiment, Status
from pipeline.records.files import last_lines
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.records.trace import Series, Trace
from pipeline.report.tables import strict
from pipeline.report.terminal import comparison_table, number, plain

# What all campaigns share.
MAX_RUN_VALUES = 1_000_000
MAX_TRACE_POINTS = 250_000
MAX_LOG_CHARACTERS = 2_000_000


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.5g}")  # This takes the largest floats to infinity.
    return rounded if math.isfinite(rounded) else value if math.isfinite(value) else None


def _spread(items: list[Any], most: int) -> list[Any]:
    """At most that many, evenly spaced, with the last."""
    return items[:: -math.ceil(len(items) / max(most, 1)) or 1][::-1]


def _outline(series: Series, most: int) -> list[list[Any]]:
    peak = series.values.index(max(series.values))
    kept = sorted({0, peak, *_spread(list(range(len(series.steps))), most)})
    return [[series.steps[index] for index in kept], [_short(series.values[index]) for index in kept]]


def detail(sample: Sample, history: History, traces: dict[str, Trace], folder: Folder) -> dict[str, Any]:
    """What the page shows of one campaign."""
    campaign, champion, count = sample.campaign, sample.result.champion, len(folder.campaigns)
    free, everything = campaign.spec.free, history.experiments
    leading = [run for run in everything if champion and run.id == champion.id]
    chosen = {
        run.order: run
        for run in (*_spread(everything, min(5000, MAX_RUN_VALUES // count // (len(free) + 5))), *leading)
    }
    runs = [chosen[order] for order in sorted(chosen)]
    lost = [run for run in runs if run.status is not Status.DONE]
    metrics = sorted(history.reported, key=lambda name: (name not in campaign.spec.watched, name))[
        : 8 if count < 20 else 2
    ]
    points = MAX_TRACE_POINTS // count // max(len(metrics), 1)
    traced = {
        run.id: run
        for run in (*leading, *_spread(lost, min(points // 60, 100)), *_spread(runs, min(points // 60, 100)))
    }
    began = min((run.started for run in runs if run.started), default=0)
    return {
        "id": campaign.id,
        "group": label(campaign.frozen.settings),
        "status": sample.result.status.value,
        "reason": plain(sample.result.reason)[: 200 + MAX_LOG_CHARACTERS // count],
        "champion": champion and strict(champion.model_dump()),
        "rerun": shlex.join(["python", "-m", "pipeline", "rerun", str(folder.path), campaign.id]),
        "logarithmic": {name: parameter.log for name, parameter in free.items()},
        "total": len(everything),
        "curve": _curve(history, max(20, 50_000 // count)),
        "runs": {
            "id": [run.id for run in runs],
            "status": [run.status.value for run in runs],
            "score": [_short(run.score) for run in runs],
            "start": [round(max(run.started - began, 0), 3) for run in runs],
            "seconds": [_short(round(run.seconds, 3)) for run in runs],
            "params": {name: [strict(_short(run.params[name])) for run in runs] for name in free},
        },
        "traces": {
            name: {
                run.id: _outline(traces[run.id].metrics[name], min(points // len(traced), 400))
                for run in traced.values()
                if run.id in traces and name in traces[run.id].metrics
            }
            for name in metrics
        },
        "stops": {run.id: run.verdict.step if run.verdict else run.steps for run in traced.values()},
        "lost": _explained(lost, sample, MAX_LOG_CHARACTERS // count),
    }


def _curve(history: History, most: int) -> dict[str, list[Any]]:
    """The best score so far, and the compute spent, at the end of each round."""
    rounds = [history.finished(candidates) for candidates in history.rounds]
    curve: dict[str, list[Any]] = {
        "steps": list(itertools.accumulate(sum(run.steps for run in runs) for runs in rounds)),
        "core_seconds": list(itertools.accumulate(sum(run.core_seconds for run in runs) for runs in rounds)),
        "best": history.bests_so_far,
    }
    return {name: list(map(_short, _spread(values, most))) for name, values in curve.items()}


def _explained(lost: list[Experiment], sample: Sample, budget: int) -> list[list[Any]]:
    """Each lost run's id, reason and, while the budget lasts, the end of its log."""
    rows = []
    for run in lost:
        reason, _, log = plain(run.reason).partition("\n")
        if run.audit:
            reason += f". Audited: it went on to end as {run.audit.status.value}, with score {number(run.audit.score)}"
        if budget > 0:
            log = (log or plain(last_lines(sample.campaign.run_path(run.id) / "output.log")))[-1500:]
        log = log * (budget > 0)
        budget -= len(log) + 50
        rows.append([run.id, run.status.value, reason[:300], log])
    return rows


def render(folder: Folder, comparison: dict[str, Any], samples: list[Sample], details: list[dict[str, Any]]) -> str:
    data = json.dumps({"comparison": comparison, "campaigns": details}, separators=(",", ":"), allow_nan=False)
    ours = resources.files(__package__)
    template = jinja2.Template(ours.joinpath("page.html").read_text(encoding="utf-8"), autoescape=True)
    page: str = template.render(
        name=folder.manifest.name,
        comparison=comparison,
        groups=comparison_table(comparison),
        samples=samples,
        number=number,
        data=base64.b64encode(gzip.compress(data.encode(), 6)).decode(),
        plotly=resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8"),
        script=ours.joinpath("page.js").read_text(encoding="utf-8"),
    )
    return page

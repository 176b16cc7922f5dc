"""A campaign's rows in the three tables, and writing them as CSV."""

import contextlib
import csv
import io
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.analysis.recording import outputs_of
from pipeline.analysis.shelf import Shelf
from pipeline.records.campaign import Campaign, Result
from pipeline.records.experiment import Experiment, Status, StopCause
from pipeline.records.files import replacing
from pipeline.records.history import History
from pipeline.report.formatting import first_line

Row = dict[str, Any]
FLAGS = ("feasible", "noisy")  # They are written as true and false.


def parameter_names(campaigns: Iterable[Campaign]) -> list[str]:
    """Also those that an amendment has removed."""
    specs = []
    for campaign in campaigns:
        specs += [campaign.spec, *(amendment.former_study for amendment in campaign.frozen.amendments)]
    return list(dict.fromkeys(name for spec in specs for name in spec.parameters))


def columns(campaigns: list[Campaign]) -> dict[str, list[str]]:
    """By table, those that are known before any journal is read."""
    params = [f"param.{name}" for name in parameter_names(campaigns)]
    outcome = ["status", "champion", "score", "rounds", "done", "aborted", "failed", "steps", "core_seconds", "reason"]
    return {
        "campaigns": [
            "campaign",
            *campaigns[0].frozen.settings,
            *outcome,
            *params,
            *(cause.value for cause in StopCause),
            *("noisy", "score_low", "score_high", "confirmed_runs", "selected_score", "confirming_runs"),
            *("infeasible", "front", "hypervolume"),
        ],
        "experiments": [
            "campaign",
            "experiment",
            "round",
            "status",
            "score",
            "steps",
            "seconds",
            "reason",
            *params,
            "proposer",
            "amendments",
            "barred",
            "cause",
            "feasible",
            "seed",
            "confirms",
        ],
        "history": ["campaign", "round", "best", "best_so_far"],
    }


def rows(
    campaign: Campaign, result: Result, history: History, outputs: Callable[[Experiment], dict[str, float]] = outputs_of
) -> dict[str, Iterable[Row]]:
    """By table. A row leaves out the parameters and outputs that it lacks. A lean history needs its own `outputs`."""
    best = result.champion
    confirmed = best.confirmed if best else None
    rounds = [
        {"campaign": campaign.id, "round": number, "best": score, "best_so_far": so_far}
        for number, (score, so_far) in enumerate(zip(history.round_bests, history.bests_so_far, strict=True))
    ]
    summary = {
        "campaign": campaign.id,
        **campaign.frozen.settings,
        "status": result.status.value,
        "champion": best.id if best else None,
        "score": best.estimate if best else None,
        "rounds": len(result.history),
        **result.counts,
        "steps": result.steps,
        "core_seconds": round(result.core_seconds, 4),
        "reason": first_line(result.reason),
        **_prefixed("param", best.params if best else {}),
        **result.causes,
        "noisy": result.is_noisy,
        "score_low": confirmed.low if confirmed else None,
        "score_high": confirmed.high if confirmed else None,
        "confirmed_runs": confirmed.runs if confirmed else None,
        "selected_score": best.score if best else None,
        "confirming_runs": result.confirming_runs,
        "infeasible": len(history.not_feasible),
        "front": len(result.front) if campaign.spec.experiment.has_front else None,
    }
    runs = (
        _run_row(campaign, run, history, outputs(run))
        for run in itertools.chain(history.experiments, history.confirmations.ended)
    )
    return {"campaigns": [summary], "experiments": runs, "history": rounds}


def _run_row(campaign: Campaign, run: Experiment, history: History, outputs: dict[str, float]) -> Row:
    not_feasible = history.confirmations.not_feasible if run.confirming else history.not_feasible
    bar = history.barred.get(run.original)
    return {
        "campaign": campaign.id,
        "experiment": run.id,
        "round": None if run.confirming else run.round,
        "status": run.status.value,
        "score": run.score,
        "steps": run.steps,
        "seconds": round(run.seconds, 4),
        "reason": first_line(run.reason),
        **_prefixed("param", run.params),
        "proposer": run.proposer,
        "amendments": None if run.confirming else history.version_of(run),
        "barred": bar.value if bar else None,
        "cause": run.cause.value if run.cause else None,
        "feasible": run.id not in not_feasible if run.status is Status.DONE else None,
        "seed": run.seed,
        "confirms": run.original if run.confirming else None,
        **_prefixed("output", outputs),
    }


def add_hypervolumes(campaign_rows: list[Row], summary: dict[str, Any]) -> None:
    """They are known only once all campaigns have been read."""
    for row in campaign_rows:
        row["hypervolume"] = summary["comparison"]["hypervolumes"].get(row["campaign"])


def _prefixed(prefix: str, values: Row) -> Row:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def strict(value: Any) -> Any:
    """`value` with each number that JSON lacks as the text "inf", "-inf" or "nan"."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any) -> Any:
    """Keep text from being run as a formula by a spreadsheet. Numbers stay numbers."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else value
    return json.dumps(strict(value), ensure_ascii=False) if isinstance(value, list | dict) else value


def _cells(row: Row, names: Iterable[str]) -> list[Any]:
    flags = {name: json.dumps(row[name]) for name in FLAGS if row.get(name) is not None}
    return [flags.get(name) or _cell(row.get(name)) for name in names]


@contextlib.contextmanager
def csv_file(path: Path, names: list[str]) -> Iterator[Callable[[Iterable[Row]], None]]:
    """Give a function that adds rows. Their other columns come after `names`. The file appears when it is whole."""
    header, shelf = dict.fromkeys(names), Shelf[list[Any]]()

    def add(more: Iterable[Row]) -> None:
        for row in more:
            header.update(dict.fromkeys(row))
            shelf.put(_cells(row, header))

    yield add
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="replace", newline="")
        writer = csv.writer(text)
        writer.writerow(map(_cell, header))
        writer.writerows(cells + [None] * (len(header) - len(cells)) for cells in shelf)
        text.detach()

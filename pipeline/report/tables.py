"""A campaign's rows in the three tables, and writing them as CSV."""

import contextlib
import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.records.campaign import Campaign, Result
from pipeline.records.experiment import StopCause
from pipeline.records.files import replacing
from pipeline.records.history import History

Row = dict[str, Any]
TABLES = ("campaigns", "experiments", "history")


def parameter_names(campaigns: Iterable[Campaign]) -> list[str]:
    """Also those that an amendment has removed."""
    specs = []
    for campaign in campaigns:
        specs += [campaign.spec, *(amendment.former_study for amendment in campaign.frozen.amendments)]
    return list(dict.fromkeys(name for spec in specs for name in spec.parameters))


def columns(campaigns: list[Campaign]) -> dict[str, list[str]]:
    params = [f"param.{name}" for name in parameter_names(campaigns)]
    outcome = ["status", "champion", "score", "rounds", "done", "aborted", "failed", "steps", "core_seconds", "reason"]
    return {
        "campaigns": [
            "campaign",
            *campaigns[0].frozen.settings,
            *outcome,
            *params,
            *(cause.value for cause in StopCause),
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
        ],
        "history": ["campaign", "round", "best", "best_so_far"],
    }


def rows(campaign: Campaign, result: Result, history: History) -> dict[str, Iterable[Row]]:
    """By table. A row leaves out the parameters that its campaign lacks."""
    best = result.champion
    rounds = [
        {"campaign": campaign.id, "round": number, "best": score, "best_so_far": so_far}
        for number, (score, so_far) in enumerate(zip(history.round_bests, history.bests_so_far, strict=True))
    ]
    summary = {
        "campaign": campaign.id,
        **campaign.frozen.settings,
        "status": result.status.value,
        "champion": best.id if best else None,
        "score": best.score if best else None,
        "rounds": len(result.history),
        **result.counts,
        "steps": result.steps,
        "core_seconds": round(result.core_seconds, 4),
        "reason": result.reason,
        **_prefixed(best.params if best else {}),
        **result.causes,
    }
    runs = (
        {
            "campaign": campaign.id,
            "experiment": run.id,
            "round": run.round,
            "status": run.status.value,
            "score": run.score,
            "steps": run.steps,
            "seconds": round(run.seconds, 4),
            "reason": run.reason,
            **_prefixed(run.params),
            "proposer": run.proposer,
            "amendments": history.version_of(run),
            "barred": history.barred[run.id].value if run.id in history.barred else None,
            "cause": run.cause.value if run.cause else None,
        }
        for run in history.experiments
    )
    return {"campaigns": [summary], "experiments": runs, "history": rounds}


def _prefixed(params: Row) -> Row:
    return {f"param.{name}": value for name, value in params.items()}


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


@contextlib.contextmanager
def csv_file(path: Path, names: list[str]) -> Iterator[Callable[[Iterable[Row]], None]]:
    """Give a function that adds rows. The file appears when it is whole."""
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="replace", newline="")
        writer = csv.writer(text)
        writer.writerow(map(_cell, names))
        yield lambda more: writer.writerows([_cell(row.get(name)) for name in names] for row in more)
        text.detach()

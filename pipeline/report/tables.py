"""Gathering a sweep's journals into `summary.json` and the CSV files."""

import contextlib
import csv
import io
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pipeline.records.campaign import Campaign, Result
from pipeline.records.exchanges import tally
from pipeline.records.files import replacing, write_atomically
from pipeline.records.folder import Folder


def gather(folder: Folder) -> dict[str, Result]:
    """Write the summary and the tables, and return each campaign's result."""
    campaigns = list(folder.campaigns.values())
    parameters = list(dict.fromkeys(name for campaign in campaigns for name in campaign.study.parameters))
    swept = list(campaigns[0].frozen.settings)
    params = [f"param.{name}" for name in parameters]
    run_columns = [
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
    ]
    campaign_columns = ["campaign", *swept, "status", "champion", "score", "rounds", "done", "aborted", "failed"]
    results = {}
    with (
        _table(folder.path / "experiments.csv", run_columns) as add_run,
        _table(folder.path / "campaigns.csv", [*campaign_columns, "steps", "core_seconds", "reason", *params]) as add,
        _table(folder.path / "history.csv", ["campaign", "round", "best", "best_so_far"]) as add_round,
    ):
        for campaign in campaigns:
            history = campaign.history()
            result = results[campaign.id] = campaign.result(history)
            result.llm = tally(campaign.exchanges(), history) if campaign.study.uses_llm else None
            for run in history.experiments:
                outcome = [run.status.value, run.score, run.steps, round(run.seconds, 4), run.reason]
                add_run([campaign.id, run.id, run.round, *outcome, *map(run.params.get, parameters), run.proposer])
            add(_campaign_row(campaign, result, parameters))
            better, so_far = max if campaign.study.experiment.sign > 0 else min, None
            for number, best in enumerate(result.history):
                so_far = better((score for score in (so_far, best) if score is not None), default=None)
                add_round([campaign.id, number, best, so_far])
    summary = {"format": 1, "campaigns": [_entry(campaign, results[campaign.id]) for campaign in campaigns]}
    write_atomically(folder.path / "summary.json", json.dumps(strict(summary), indent=1, allow_nan=False) + "\n")
    return results


def strict(value: Any) -> Any:
    """`value` with each number that JSON lacks as the text "inf", "-inf" or "nan"."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _entry(campaign: Campaign, result: Result) -> dict[str, Any]:
    return {"id": campaign.id, "settings": campaign.frozen.settings, **result.model_dump(exclude={"limits"})}


def _campaign_row(campaign: Campaign, result: Result, parameters: list[str]) -> list[Any]:
    best = result.champion
    return [
        campaign.id,
        *campaign.frozen.settings.values(),
        result.status.value,
        best and best.id,
        best and best.score,
        len(result.history),
        *result.counts.values(),
        result.steps,
        round(result.core_seconds, 4),
        result.reason,
        *(best and best.params.get(name) for name in parameters),
    ]


def _cell(value: Any) -> Any:
    """Keep text from being run as a formula by a spreadsheet. Numbers stay numbers."""
    if isinstance(value, list | dict):
        return json.dumps(strict(value), ensure_ascii=False)
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")):
        return f"'{value}"
    return value


@contextlib.contextmanager
def _table(path: Path, columns: list[str]) -> Iterator[Callable[[list[Any]], None]]:
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="replace", newline="")
        writer = csv.writer(text)
        writer.writerow(map(_cell, columns))
        yield lambda row: writer.writerow(map(_cell, row))
        text.detach()

"""A sweep's gathered results, and the tables of them that the terminal and the page show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.records.campaign import Result
from pipeline.records.experiment import OUTSIDE_RULES
from pipeline.report.formatting import interval, number

ColumnsAndRows = tuple[list[str], list[list[Any]]]


@dataclass(frozen=True)
class Gathered:
    results: dict[str, Result]
    comparison: dict[str, Any]
    cost: dict[str, Any]


def count_columns(tallies: Iterable[Mapping[str, int]]) -> list[str]:
    """What a table counts of its campaigns' runs. If any were pruned, it splits the aborted ones by their cause."""
    present = {kind for tally in tallies for kind, count in tally.items() if count}
    if "pruned" not in present:
        return ["done", "aborted", "failed"]
    return ["done", "diverged", "pruned", *(cause for cause in OUTSIDE_RULES if cause in present), "failed"]


def counted(tally: Mapping[str, int], columns: list[str]) -> list[int]:
    return [tally.get(kind, 0) for kind in columns]


def campaign_table(results: Mapping[str, Result]) -> ColumnsAndRows:
    """A row for each campaign, with its champion."""
    rows, kinds = [], count_columns(result.tally for result in results.values())
    for name, result in results.items():
        score = champion = None
        if best := result.champion:
            params = " ".join(f"{key}={number(value)}" for key, value in best.params.items())
            score, champion = best.score, f"{best.id} {params}"
        rows.append([name, result.status.value, score, *counted(result.tally, kinds), result.steps, champion])
    return ["campaign", "status", "score", *kinds, "steps", "champion"], rows


def comparison_table(comparison: dict[str, Any]) -> ColumnsAndRows:
    """The columns that say something, and a row for each setting."""
    unit = comparison["compute_unit"].replace("_", "-")
    any_pruned = any(group["pruned"] and group["pruned"]["mean"] for group in comparison["groups"])
    stopped = ("diverged", "pruned") if any_pruned else ("aborted",)
    rows = [_setting_row(group, unit, stopped) for group in comparison["groups"]]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return columns, [[row[name] for name in columns] for row in rows]


def _setting_row(group: dict[str, Any], unit: str, stopped: tuple[str, ...]) -> dict[str, Any]:
    """By column. A cell that has nothing to say is 0 or None."""
    audit, reached, failed = group["audit"], group["reached_target"], group["failed"]
    done = group["statuses"].get("done", 0)
    return {
        "setting": group["label"],
        "campaigns": ", ".join(f"{count} {status}" for status, count in group["statuses"].items()),
        "score": interval(group["score"]),
        "no champion": group["without_champion"],
        unit: interval(group["compute"]),
        f"{unit} to target": f"{interval(group['compute_to_target'])} ({reached} of {done})" if reached else 0,
        **{kind: interval(group[kind]) for kind in stopped},
        "failed": interval(failed) if failed and failed["mean"] else 0,
        "champions killed": group["champions_killed"],
        "unknown if killed": group["champions_unknown"],
        "false aborts": f"{audit.get('false_aborts', 0)} of {audit['audited']} audited" if audit else None,
    }

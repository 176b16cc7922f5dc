"""A sweep's gathered results, and the tables of them that the terminal and the page show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.records.campaign import Result
from pipeline.records.experiment import OUTSIDE_RULES
from pipeline.report.formatting import assignments, interval, number

ColumnsAndRows = tuple[list[str], list[list[Any]]]


@dataclass(frozen=True)
class Gathered:
    results: dict[str, Result]
    summary: dict[str, Any]  # What `summary.json` holds.

    @property
    def comparison(self) -> dict[str, Any]:
        return dict(self.summary["comparison"])

    @property
    def cost(self) -> dict[str, Any]:
        return dict(self.summary["cost"])

    @property
    def campaigns(self) -> list[dict[str, Any]]:
        return list(self.summary["campaigns"])


def count_columns(tallies: Iterable[Mapping[str, int]]) -> list[str]:
    """What a table counts of its campaigns' runs. If any were pruned, it splits the aborted ones by their cause."""
    present = {kind for tally in tallies for kind, count in tally.items() if count}
    done = ["done", "infeasible"] if "infeasible" in present else ["done"]
    if "pruned" not in present:
        return [*done, "aborted", "failed"]
    return [*done, "diverged", "pruned", *(cause for cause in OUTSIDE_RULES if cause in present), "failed"]


def counted(tally: Mapping[str, int], columns: list[str]) -> list[int]:
    return [tally.get(kind, 0) for kind in columns]


def with_infeasible(tally: Mapping[str, int], infeasible: int) -> dict[str, int]:
    return {**tally, "infeasible": infeasible}


def champions_score(result: Result) -> float | str | None:
    """With a noisy solver, it says how far the figure can be trusted."""
    best = result.champion
    if not (best and result.is_noisy):
        return best.estimate if best else None
    if best.confirmed is None:
        return f"{number(best.score)} (unconfirmed)"
    runs = best.confirmed.runs
    return f"{interval(best.confirmed.model_dump())} ({runs} run{'s' * (runs != 1)})"


def campaign_table(gathered: Gathered, is_brief: bool = False) -> ColumnsAndRows:
    """A row for each campaign, with its champion. A brief table has no parameters, and no counts that are all 0."""
    entries = {entry["id"]: entry for entry in gathered.campaigns}
    tallies = {
        name: with_infeasible(each.tally, entries[name]["infeasible"]) for name, each in gathered.results.items()
    }
    rows, kinds = [], count_columns(tallies.values())
    if is_brief:
        kinds = [kind for kind in kinds if any(tally.get(kind) for tally in tallies.values())]
    fronts = ["front", "hypervolume"] if any(result.front for result in gathered.results.values()) else []
    for name, result in gathered.results.items():
        champion = result.champion.id if result.champion else None
        if result.champion and not is_brief:
            champion = f"{champion} {assignments(result.champion.params)}"
        front = [len(result.front) or None, entries[name]["hypervolume"]] if fronts else []
        counts = counted(tallies[name], kinds)
        rows.append([name, result.status.value, champions_score(result), *front, *counts, result.steps, champion])
    return ["campaign", "status", "score", *fronts, *kinds, "steps", "champion"], rows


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
    hypervolume, infeasible = group["hypervolume"], group["infeasible"]
    done = group["statuses"].get("done", 0)
    return {
        "setting": group["label"],
        "campaigns": ", ".join(f"{count} {status}" for status, count in group["statuses"].items()),
        "score": None if hypervolume else interval(group["score"]),
        "hypervolume": interval(hypervolume),
        "no champion": group["without_champion"],
        unit: interval(group["compute"]),
        f"{unit} to target": f"{interval(group['compute_to_target'])} ({reached} of {done})" if reached else 0,
        **{kind: interval(group[kind]) for kind in stopped},
        "failed": interval(failed) if failed and failed["mean"] else 0,
        "infeasible": interval(infeasible) if infeasible and infeasible["mean"] else 0,
        "champions killed": 0 if hypervolume else group["champions_killed"],
        "fronts harmed": group["champions_killed"] if hypervolume else 0,
        "unknown if killed": group["champions_unknown"],
        "false aborts": f"{audit.get('false_aborts', 0)} of {audit['audited']} audited" if audit else None,
    }

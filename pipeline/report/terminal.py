"""Tables of campaigns for a terminal or a log."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from pipeline.records.campaign import Result
from pipeline.records.history import CampaignStatus

if TYPE_CHECKING:
    from pipeline.report.gather import Gathered

MAX_REASONS = 10


def console() -> Console:
    """Prints text as it is. Without a terminal, no line is folded."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 240)


def plain(text: str) -> str:
    """A solver's words, without anything that a terminal would obey."""
    return re.sub(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def say(text: str) -> None:
    print(plain(text), flush=True)


def number(value: Any) -> str:
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*(plain(number(cell)) for cell in row))
    return grid


def show_table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    console().print(table(columns, rows))


def comparison_table(comparison: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """The columns that say something, and a row for each setting."""

    def interval(estimate: dict[str, float] | None) -> str | None:
        if estimate is None:
            return None
        mean = f"{float(estimate['mean']):.5g}"
        if estimate["high"] is None:
            return mean
        half = float(f"{float(estimate['high']) - float(estimate['mean']):.2g}")
        return f"{mean} +/- {half:g}"

    unit, rows = comparison["compute_unit"].replace("_", "-"), []
    for group in comparison["groups"]:
        audit, done = group["audit"], group["statuses"].get("done", 0)
        row = {
            "setting": group["label"],
            "campaigns": ", ".join(f"{count} {status}" for status, count in group["statuses"].items()),
            "score": interval(group["score"]),
            "no champion": group["without_champion"],
            unit: interval(group["compute"]),
            f"{unit} to target": group["reached_target"]
            and f"{interval(group['compute_to_target'])} ({group['reached_target']} of {done})",
            "aborted": interval(group["aborted"]),
            "failed": interval(group["failed"]) if group["failed"] and group["failed"]["mean"] else 0,
            "champions killed": group["champions_killed"],
            "unknown if killed": group["champions_unknown"],
            "false aborts": audit and f"{audit.get('false_aborts', 0)} of {audit['audited']} audited",
        }
        rows.append(row)
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return columns, [[row[name] if row[name] != {} else None for name in columns] for row in rows]


def show_results(gathered: "Gathered") -> None:
    """Print one row per campaign, why any of them is not done, and the comparison."""
    results, rows = gathered.results, []
    for name, result in results.items():
        best = result.champion
        params = best and f"{best.id} " + " ".join(f"{key}={number(value)}" for key, value in best.params.items())
        rows.append([name, result.status.value, best and best.score, *result.counts.values(), result.steps, params])
    show_table(["campaign", "status", "score", "done", "aborted", "failed", "steps", "champion"], rows)
    for role in ("planner", "judge"):
        counts = Counter[str]()
        for result in results.values():
            counts.update((result.llm or {}).get(role, {}))
        if counts:
            say(f"LLM {role}: " + ", ".join(f"{count} {what}" for what, count in counts.items()))
    show_reasons(results)
    if len(results) > 1:
        say("")
        if len(gathered.comparison["groups"]) < len(results):
            show_table(*comparison_table(gathered.comparison))
        say("\n".join(filter(None, [gathered.comparison["answer"], gathered.comparison["warning"]])))
    else:
        for caveat in gathered.comparison["caveats"]:
            say(f"\n{caveat}")


def show_reasons(results: Mapping[str, Result]) -> None:
    reasons: dict[str, list[str]] = {}
    for name, result in results.items():
        if result.status is not CampaignStatus.DONE and result.reason:
            reasons.setdefault(f"{result.status.value}: {result.reason}", []).append(name)
    for reason, names in list(reasons.items())[:MAX_REASONS]:
        say(f"\n{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}")
    if len(reasons) > MAX_REASONS:
        say(f"\nsummary.json has {len(reasons) - MAX_REASONS} more reasons.")

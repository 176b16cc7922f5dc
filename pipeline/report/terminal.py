"""Printing lines, tables and a sweep's results to a terminal or a log."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pipeline.records.campaign import Result
from pipeline.records.history import CampaignStatus
from pipeline.report.cost import cost_lines
from pipeline.report.formatting import assignments, number, plain
from pipeline.report.fronts import front_table, fronts_shown, reference_line
from pipeline.report.results import Gathered, campaign_table, comparison_table

__all__ = ["console", "number", "say", "show_reasons", "show_results", "show_table", "table"]

MAX_REASONS = 10
LOG_WIDTH = 240  # Characters, where there is no terminal to give a width.


def console() -> Console:
    """Prints text as it is. Without a terminal, no line is folded."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else LOG_WIDTH)


def say(text: str) -> None:
    print(plain(text), flush=True)


def table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*(plain(number(cell)) for cell in row))
    return grid


def show_table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    console().print(table(columns, rows))


def show_results(gathered: Gathered) -> None:
    """Print one row per campaign, the cost, why any campaign is not done, and the comparison."""
    results, comparison = gathered.results, gathered.comparison
    show_table(*campaign_table(gathered))
    _show_noise(gathered)
    say("\n".join(cost_lines(gathered.cost)))
    _show_lessons(results)
    _show_llm_counts(results)
    show_reasons(results)
    _show_nearest(gathered.campaigns)
    _show_fronts(gathered)
    if len(results) > 1:
        say("")
        if len(comparison["groups"]) < len(results):
            show_table(*comparison_table(comparison))
        say(comparison["answer"])
        if comparison["warning"]:
            say(comparison["warning"])
    else:
        for caveat in comparison["caveats"]:
            say(f"\n{caveat}")


def _show_noise(gathered: Gathered) -> None:
    if any(each.is_noisy and each.champion and each.champion.confirmed for each in gathered.results.values()):
        say(
            "The solver is noisy. A score is the mean of the champion's confirming runs, with its 95% interval, "
            "without the run that got it selected."
        )
    if line := gathered.comparison["exactness"]:
        say(line)


def _show_nearest(campaigns: list[dict[str, Any]]) -> None:
    without = [(each["id"], each["nearest"]) for each in campaigns if each["nearest"]]
    for name, nearest in without[:MAX_REASONS]:
        say(f"\n{name}: no run is feasible. {nearest['text']}. It has {assignments(nearest['params'])}.")
    if len(without) > MAX_REASONS:
        say(f"\nsummary.json has the nearest runs of {len(without) - MAX_REASONS} more campaigns.")


def _show_fronts(gathered: Gathered) -> None:
    shown = fronts_shown(gathered.campaigns)
    for each in shown:
        columns, rows = front_table(runs := each["front_runs"])
        part = f", {len(rows)} of its {len(runs)} runs" if len(rows) < len(runs) else ""
        say(f"\nThe front of {each['id']}{part}:")
        show_table(columns, rows)
    if more := sum(bool(each["front"]) for each in gathered.campaigns) - len(shown):
        say(f"\nsummary.json has the other fronts ({more}), whose hypervolumes are no larger.")
    if line := reference_line(gathered.comparison):
        say(f"\n{line}")


def _show_lessons(results: Mapping[str, Result]) -> None:
    learnt = {
        name: [each["text"] for each in (result.threshold, result.pruning) if each] for name, result in results.items()
    }
    names = [name for name, texts in learnt.items() if texts]
    for name in names[:MAX_REASONS]:
        for text in learnt[name]:
            say(f"{name}: {text}.")
    if len(names) > MAX_REASONS:
        say(f"summary.json has what {len(names) - MAX_REASONS} more campaigns learnt.")


def _show_llm_counts(results: Mapping[str, Result]) -> None:
    for role in ("planner", "judge"):
        counts = Counter[str]()
        for result in results.values():
            if result.llm:
                counts.update(result.llm.get(role, {}))
        if counts:
            say(f"LLM {role}: " + ", ".join(f"{count} {what}" for what, count in counts.items()))


def show_reasons(results: Mapping[str, Result]) -> None:
    """Print why campaigns are not done, and what their records have lost."""
    reasons: dict[str, list[str]] = {}
    for name, result in results.items():
        if result.status is not CampaignStatus.DONE and result.reason:
            reasons.setdefault(f"{result.status.value}: {result.reason}", []).append(name)
    for reason, names in list(reasons.items())[:MAX_REASONS]:
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        say(f"\n{names[0]}{others}: {reason}")
    if len(reasons) > MAX_REASONS:
        say(f"\nsummary.json has {len(reasons) - MAX_REASONS} more reasons.")
    _show_damage(results)


def _show_damage(results: Mapping[str, Result]) -> None:
    damaged = [(name, result.damage) for name, result in results.items() if result.damage]
    for name, sentences in damaged[:MAX_REASONS]:
        say("".join(f"\n{name}: damage: {sentence}." for sentence in sentences))
    if len(damaged) > MAX_REASONS:
        say(f"\n{len(damaged) - MAX_REASONS} more campaigns have damaged records. `report` puts all in summary.json.")

"""Printing lines, tables and a sweep's results to a terminal or a log."""

import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pipeline.analysis.answer import MAX_NAMED
from pipeline.records.campaign import Result
from pipeline.records.history import CampaignStatus
from pipeline.report.cost import cost_lines
from pipeline.report.explanation import explanation_lines
from pipeline.report.formatting import assignments, number, plain
from pipeline.report.found import COMMAND_INDENT, lead
from pipeline.report.fronts import front_table, fronts_shown, reference_line
from pipeline.report.results import ColumnsAndRows, Gathered, campaign_table, comparison_table

__all__ = ["console", "number", "say", "show_reasons", "show_results", "show_table", "table"]

MAX_REASONS = 10
MAX_LESSONS = 3  # The campaigns of which it is said what they learnt.
MAX_ROWS = 20  # Of the tables of campaigns and of settings.
LOG_WIDTH = 240  # Characters, where there is no terminal to give a width.


def console() -> Console:
    """Prints text as it is. Without a terminal, no line is folded."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else LOG_WIDTH)


def say(text: str) -> None:
    print(plain(text), flush=True)


def say_folded(text: str) -> None:
    """On a terminal, lines are folded between words. A command stays whole, so that it can be copied."""
    for line in plain(text).split("\n"):
        if sys.stdout.isatty() and not line.startswith(COMMAND_INDENT):
            say(textwrap.fill(line, console().width, break_long_words=False, break_on_hyphens=False))
        else:
            say(line)


def table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*(plain(number(cell)) for cell in row))
    return grid


def show_table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """One that is too wide for the terminal comes in several parts, each with the first column."""
    names, cells = list(columns), [list(row) for row in rows]

    def part(places: list[int]) -> ColumnsAndRows:
        return [names[place] for place in places], [[row[place] for place in places] for row in cells]

    places = [0]
    for place in range(1, len(names)):
        if len(places) > 1 and not _fits(*part([*places, place])):
            console().print(table(*part(places)), "")
            places = [0]
        places.append(place)
    console().print(table(*part(places)))


def _fits(columns: list[str], rows: list[list[Any]]) -> bool:
    if not sys.stdout.isatty():
        return True
    screen = console()
    unbounded = screen.options.update_width(sys.maxsize)
    return screen.measure(table(columns, rows), options=unbounded).maximum <= screen.width


def show_results(gathered: Gathered) -> None:
    """Print the answer, and then its grounds: the settings, the campaigns, the fronts and the cost."""
    results = gathered.results
    say_folded("\n".join(["", *lead(gathered.summary)]))
    _show_comparison(gathered)
    if explanation := explanation_lines(gathered.summary):
        say_folded("\n".join(explanation))
    _show_campaigns(gathered)
    _show_noise(gathered)
    _show_lessons(results)
    _show_llm_counts(results)
    _show_nearest(gathered.campaigns)
    _show_fronts(gathered)
    say_folded("\n".join(["", *cost_lines(gathered.cost)]))
    show_reasons(results)


def _show_comparison(gathered: Gathered) -> None:
    comparison = gathered.comparison
    sentences = [comparison["answer"], comparison["warning"]]
    if len(gathered.results) == 1:
        sentences += comparison["caveats"][MAX_NAMED:]
    if any(sentences):
        say_folded("\n".join(["", *filter(None, sentences)]))
    if len(comparison["groups"]) < len(gathered.results):
        columns, rows = comparison_table(comparison)
        say("")
        show_table(columns, rows[:MAX_ROWS])
        if len(rows) > MAX_ROWS:
            say(f"summary.json has all {len(rows)} settings.")


def _show_campaigns(gathered: Gathered) -> None:
    """The table is brief if a terminal has no room for all of it."""
    wanted = _campaigns_shown(gathered)
    for is_brief in (False, True):
        columns, rows = campaign_table(gathered, is_brief)
        shown = [row for row in rows if row[0] in wanted]
        if _fits(columns, shown):
            break
    say("")
    show_table(columns, shown)
    if len(wanted) < len(rows):
        say(f"campaigns.csv has all {len(rows)} campaigns.")


def _campaigns_shown(gathered: Gathered) -> set[str]:
    """Of many, those with a best run come first, and then those that are not done."""
    best = {each["campaign"] for each in gathered.summary["found"]}
    results = gathered.results
    ranked = sorted(results, key=lambda name: (name not in best, results[name].status is CampaignStatus.DONE))
    return set(ranked[:MAX_ROWS])


def _show_noise(gathered: Gathered) -> None:
    results = gathered.results.values()
    if len(results) > 1 and any(each.is_noisy and each.champion and each.champion.confirmed for each in results):
        say_folded(
            "A score is the mean of the champion's confirming runs, with its 95% interval, without the run that got "
            "it selected."
        )
    if line := gathered.comparison["exactness"]:
        say_folded(line)


def _show_nearest(campaigns: list[dict[str, Any]]) -> None:
    without = [(each["id"], each["nearest"]) for each in campaigns if each["nearest"]]
    for name, nearest in without[:MAX_REASONS]:
        say_folded(f"\n{name}: no run is feasible. {nearest['text']}. It has {assignments(nearest['params'])}.")
    if len(without) > MAX_REASONS:
        say(f"\nsummary.json has the nearest runs of {len(without) - MAX_REASONS} more campaigns.")


def _show_fronts(gathered: Gathered) -> None:
    shown = fronts_shown(gathered.campaigns)
    for each in shown:
        columns, rows = front_table(runs := each["front_runs"])
        part = f", {len(rows)} of its {len(runs)} runs" if len(rows) < len(runs) else ""
        say(f"\nThe front of {each['id']}{part}:")
        show_table(columns, rows)
    if shown:
        say(f"To run any of these again, give its id:\n{COMMAND_INDENT}{shown[0]['front_runs'][0]['rerun']}")
    if more := sum(bool(each["front"]) for each in gathered.campaigns) - len(shown):
        say(f"\nsummary.json has the other fronts ({more}), whose hypervolumes are no larger.")
    if line := reference_line(gathered.comparison):
        say_folded(f"\n{line}")


def _show_lessons(results: Mapping[str, Result]) -> None:
    learnt = {
        name: [each["text"] for each in (result.threshold, result.pruning) if each] for name, result in results.items()
    }
    names = [name for name, texts in learnt.items() if texts]
    for name in names[:MAX_LESSONS]:
        for text in learnt[name]:
            say_folded(f"{name}: {text}.")
    if len(names) > MAX_LESSONS:
        say(f"summary.json has what {len(names) - MAX_LESSONS} more campaigns learnt.")


def _show_llm_counts(results: Mapping[str, Result]) -> None:
    for role in ("planner", "judge"):
        counts = Counter[str]()
        for result in results.values():
            if result.llm:
                counts.update(result.llm.get(role, {}))
        if counts:
            say(f"LLM {role}: " + ", ".join(f"{count} {what}" for what, count in counts.items()))


def show_reasons(results: Mapping[str, Result]) -> None:
    for line in unfinished_lines(results):
        say(line)


def unfinished_lines(results: Mapping[str, Result]) -> Iterator[str]:
    """Why campaigns are not done, and what their records have lost."""
    reasons: dict[str, list[str]] = {}
    for name, result in results.items():
        if result.status is not CampaignStatus.DONE and result.reason:
            reasons.setdefault(f"{result.status.value}: {result.reason}", []).append(name)
    for reason, names in list(reasons.items())[:MAX_REASONS]:
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield f"\n{names[0]}{others}: {reason}"
    if len(reasons) > MAX_REASONS:
        yield f"\nsummary.json has {len(reasons) - MAX_REASONS} more reasons."
    yield from _damage_lines(results)


def _damage_lines(results: Mapping[str, Result]) -> Iterator[str]:
    damaged = [(name, result.damage) for name, result in results.items() if result.damage]
    for name, sentences in damaged[:MAX_REASONS]:
        yield "".join(f"\n{name}: damage: {sentence}." for sentence in sentences)
    if len(damaged) > MAX_REASONS:
        yield f"\n{len(damaged) - MAX_REASONS} more campaigns have damaged records. `report` puts all in summary.json."

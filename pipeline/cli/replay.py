"""`replay`: what other thresholds or rules would have done to the recorded runs."""

import contextlib
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from pipeline.analysis.replay import replay, spaced
from pipeline.cli import common
from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.report.terminal import say, show_table
from pipeline.study.abort import AUTO, Threshold


def add_arguments(parser: ArgumentParser) -> None:
    common.add_folder(parser)
    levels = parser.add_mutually_exclusive_group()
    levels.add_argument("--thresholds", metavar="X", nargs="+", help="numbers, inf or auto; default: the sweep's own")
    levels.add_argument("--range", metavar=("LOW", "HIGH", "N"), nargs=3, type=float, help="N, evenly on a log scale")
    parser.add_argument("--set", metavar="abort.KEY=VALUE", action="append", default=[], help="change or add a rule")
    parser.add_argument("--campaign", metavar="ID", action="append", help="only this one; may be repeated")


def run(options: Namespace) -> int:
    options.folder.mention_damage()
    campaigns = [options.folder.named(name) for name in options.campaign or options.folder.campaigns]
    thresholds = spaced(*options.range) if options.range else [_threshold(text) for text in options.thresholds or []]
    show_replay(campaigns, thresholds, options.set)
    return 0


def _threshold(text: str) -> Threshold:
    if text == AUTO:
        return AUTO
    with contextlib.suppress(ValueError):
        if not math.isnan(number := float(text)):
            return number
    raise InputError(f"--thresholds {text}: expected numbers, inf or {AUTO}")


def show_replay(campaigns: list[Campaign], thresholds: Sequence[Threshold], overrides: list[str]) -> None:
    if not (thresholds or overrides):
        thresholds = [campaign.spec.abort.threshold for campaign in campaigns if campaign.spec.abort.metric]
    totals = replay(campaigns, thresholds, overrides)
    stopped = ["aborted", *(name for name in ("pruned", "finished") if any(total[name] for total in totals))]
    names = ["threshold", "runs", *stopped, "steps_saved", "good_runs_lost", "unknown"]
    has_front = any(campaign.spec.experiment.has_front for campaign in campaigns)
    rows = []
    for row in totals:
        fates = {"survives": row["champions_kept"], "lost": row["champions_lost"], "unknown": row["champions_unknown"]}
        champion = ", ".join(f"{fate} in {count}" for fate, count in fates.items() if count)
        front = ", ".join(f"{count} {fate}" for fate in ("kept", "lost", "unknown") if (count := row[f"front_{fate}"]))
        rows.append([*(row[name] for name in names), champion, *([front] if has_front else [])])
    prizes = ["champion", "runs on the front"] if has_front else ["champion"]
    show_table([*(name.replace("_", " ") for name in names), *prizes], rows)
    say(
        "\nSteps saved are estimates, against what was run: the planner's later choices are held fixed. A run is "
        "unknown, and left out of the other columns, if its trace was cut short, thinned too far to tell, or lost."
    )
    if "pruned" in stopped:
        also = ", or is on the front" if has_front else ""
        say(
            f"A pruned run counts as a good run lost only if it would have beaten the best of the earlier rounds{also}."
        )
    if "finished" in stopped:
        say("A run that finishes sooner is taken to keep its score.")
    if estimated := max(total["estimated"] for total in totals):
        say(
            f"The verdicts of the learnt rules are estimates for up to {estimated} runs: those runs' traces, or "
            "traces that the rules learnt from, were thinned, cut short or lost."
        )

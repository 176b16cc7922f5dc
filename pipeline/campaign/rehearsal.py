"""`try`: a study's patterns and rules, applied to an old log."""

from collections import Counter, deque
from pathlib import Path

from pipeline.errors import InputError
from pipeline.experiment.lines import Lines
from pipeline.experiment.observer import Observer
from pipeline.experiment.order import Outcome
from pipeline.records.experiment import Report
from pipeline.records.steps import StepCounter
from pipeline.records.supervision import describe_idle
from pipeline.report.terminal import number, say, show_table
from pipeline.study.load import Grid
from pipeline.study.model import Study

SHOWN = 10


def rehearse(grid: Grid, log: Path) -> bool:
    """Show what is read and where each distinct set of rules would stop. False if something is amiss."""
    if not grid.points[0].study.experiment.patterns:
        raise InputError("experiment.patterns is empty, so nothing would be read from a log")
    distinct = {
        repr((point.study.experiment.patterns, point.study.experiment.success, point.study.abort)): point
        for point in grid.points
    }
    usable = True
    for point in distinct.values():
        if len(distinct) > 1:
            say("\nWith " + ", ".join(f"{key} = {value}" for key, value in point.settings.items()))
        usable &= _rehearse(point.study, grid.base, log)
    return usable


def _rehearse(study: Study, base: Path, log: Path) -> bool:
    first: list[Report] = []
    last: deque[Report] = deque(maxlen=SHOWN)
    counts: Counter[str] = Counter()
    steps = StepCounter()

    def keep(step: float, metrics: dict[str, float]) -> None:
        (first if len(first) < SHOWN else last).append((step, metrics))
        counts.update(["", *metrics])
        steps.add(step, metrics)

    observer, lines = Observer(study, base, {}, keep), Lines()
    try:
        with log.open("rb") as file:
            while not observer.verdict and (chunk := file.read(1 << 16)):
                observer.text(lines.feed(chunk))
    except OSError as error:
        raise InputError(f"cannot read the log {log}: {error.strerror}") from None
    observer.text(lines.close())
    observer.finish()
    total = counts.pop("", 0)
    rows: list[list[object]] = [[step, *map(metrics.get, counts)] for step, metrics in (*first, *last)]
    if total > 2 * SHOWN:
        rows.insert(SHOWN, ["..."])
    show_table(["step", *counts], rows)
    say(f"\n{total} reports read, for {steps.total} steps. {observer.remark()}".rstrip())
    missing = study.abort.watched - counts.keys()
    if observer.verdict:
        say(f"It would be aborted. {Outcome.aborted(observer.verdict).reason}")
        if observer.verdict.rule == "nonfinite" and study.abort.nonfinite_patience == 1:
            say("If such values pass in a healthy run, set abort.nonfinite_patience above the steps that they last.")
    elif study.experiment.score or study.experiment.function:
        say("No rule would stop it.")
    else:
        say(f"No rule would stop it. Its score: {number(observer.score)}")
        missing |= {"score"} if observer.score is None else set()
    if untried := [name for name, rule in study.abort.rules.items() if rule.silence_s or rule.median]:
        say(f"Not tried, as they need a clock or other runs: {', '.join(untried)}")
    if missing:
        say(f"No pattern found: {', '.join(sorted(missing))}")
    problems = [] if observer.verdict else _problems(study, observer, missing)
    for problem in problems:
        say(problem)
    return not (missing or problems)


def _problems(study: Study, observer: Observer, missing: set[str]) -> list[str]:
    """What is wrong with a run that was read to its end."""
    rules = study.abort.all_rules
    problems = [
        f"This run {describe_idle(name, rules[name], reason)}, so that rule could not have fired."
        for name, reason in observer.watch.idle_rules().items()
        if rules[name].metric not in missing
    ]
    if observer.lacks_success:
        problems.append(f"It would have failed: no line matches success = {study.experiment.success!r}.")
    return problems

"""`try`: a study's patterns and rules, applied to an old log."""

from argparse import ArgumentParser, Namespace
from collections import Counter, deque
from pathlib import Path

from pipeline.cli import common
from pipeline.errors import InputError
from pipeline.experiment.lines import Lines
from pipeline.experiment.observer import Observer
from pipeline.experiment.scoring import flaw_in
from pipeline.records.experiment import Report, StopCause
from pipeline.records.findings import describe_idle, how_to_score
from pipeline.records.steps import StepCounter
from pipeline.report.terminal import number, say, show_table
from pipeline.rules import Lessons
from pipeline.study.load import Study, load_study
from pipeline.study.model import CampaignSpec
from pipeline.study.solver import Solver

SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", type=Path)
    parser.add_argument("log", metavar="LOG", type=Path, help="the output of an earlier run")
    common.add_overrides(parser)


def run(options: Namespace) -> int:
    return 0 if try_study(load_study(options.study, options.set), options.log) else 1


def try_study(study: Study, log: Path) -> bool:
    """Show what is read and where each distinct set of rules would stop. False if something is amiss."""
    if not study.points[0].spec.experiment.patterns:
        raise InputError("experiment.patterns is empty, so nothing would be read from a log")
    distinct = {
        repr((point.spec.experiment.model_dump(include={"patterns", "success", "goal"}), point.spec.abort)): point
        for point in study.points
    }
    usable = True
    for point in distinct.values():
        if len(distinct) > 1:
            say("\nWith " + ", ".join(f"{key} = {value}" for key, value in point.settings.items()))
        usable &= _try_campaign(point.spec, study.base, log)
    return usable


def _try_campaign(spec: CampaignSpec, base: Path, log: Path) -> bool:
    first: list[Report] = []
    last: deque[Report] = deque(maxlen=SHOWN)
    counts: Counter[str] = Counter()
    steps, total = StepCounter(), 0

    def keep(step: float, metrics: dict[str, float]) -> None:
        nonlocal total
        total += 1
        if len(first) < SHOWN:
            first.append((step, metrics))
        else:
            last.append((step, metrics))
        counts.update(metrics.keys())
        steps.add(step, metrics)

    observer, lines = Observer(spec, base, Lessons(), keep), Lines()
    try:
        with log.open("rb") as file:
            while not observer.verdict and (chunk := file.read(1 << 16)):
                observer.text(lines.feed(chunk))
    except OSError as error:
        raise InputError(f"cannot read the log {log}: {error.strerror}") from None
    observer.text(lines.close())
    observer.finish()
    rows: list[list[object]] = [[step, *map(metrics.get, counts)] for step, metrics in (*first, *last)]
    if total > 2 * SHOWN:
        rows.insert(SHOWN, ["..."])
    show_table(["step", *counts], rows)
    say(f"\n{total} reports read, for {steps.total} steps. {observer.remark()}".rstrip())
    solver, missing, problems = spec.experiment, spec.abort.watched - counts.keys(), []
    if observer.verdict and observer.verdict.cause is StopCause.CONVERGED:
        say(f"It would be finished. {observer.verdict.in_words}")
        if solver.is_scored_by_patterns:  # A log does not show what a function would report or compute.
            missing |= _show_objectives_at_convergence(solver, observer.reported_objectives)
            problems += _not_finite(solver, observer.reported_objectives)
    elif observer.verdict:
        fate = "pruned" if observer.verdict.cause is StopCause.PRUNED else "aborted"
        say(f"It would be {fate}. {observer.verdict.in_words}")
        if observer.verdict.rule == "nonfinite" and spec.abort.nonfinite_patience == 1:
            say("If such values pass in a healthy run, set abort.nonfinite_patience above the steps that they last.")
    elif not solver.is_scored_by_patterns:
        say("No rule would stop it.")
    else:
        say(f"No rule would stop it. {_objectives_in_words(solver, observer.final_objectives)}")
        missing |= solver.objectives.keys() - observer.final_objectives.keys()
        problems += _not_finite(solver, observer.final_objectives)
    if untried := [name for name, rule in spec.abort.rules.items() if rule.silence_s or rule.median]:
        say(f"Not tried, as they need a clock or other runs: {', '.join(untried)}")
    if spec.abort.auto_metric:
        say(
            'With threshold = "auto", it was judged as in a first round. Later rounds are stricter, by what they learn.'
        )
    if missing:
        say(f"No pattern found: {', '.join(sorted(missing))}")
    if not observer.verdict:
        problems += _problems(spec, observer, missing)
    for problem in problems:
        say(problem)
    return not (missing or problems)


def _objectives_in_words(solver: Solver, values: dict[str, float]) -> str:
    if not solver.names_objectives:
        return f"Its score: {number(values.get('score'))}"
    return "Its objectives: " + ", ".join(f"{name} = {number(values.get(name))}" for name in solver.objectives)


def _show_objectives_at_convergence(solver: Solver, values: dict[str, float]) -> set[str]:
    """Returns those that are missing."""
    missing = [name for name in solver.objectives if name not in values]
    if missing:
        say(f"It would have failed, as it had given no {' and no '.join(missing)} by then. {how_to_score(solver)}.")
    else:
        say(_objectives_in_words(solver, values))
    return set(missing)


def _not_finite(solver: Solver, values: dict[str, float]) -> list[str]:
    flaw = flaw_in(values, solver)
    return [f"It would have failed: {flaw.in_words}."] if flaw and flaw.value is not None else []


def _problems(spec: CampaignSpec, observer: Observer, missing: set[str]) -> list[str]:
    """What is wrong with a run that was read to its end."""
    rules = spec.abort.all_rules
    problems = [
        f"This run {describe_idle(name, rules[name], reason)}, so that rule could not have fired."
        for name, reason in observer.watch.idle_rules().items()
        if rules[name].metric not in missing
    ]
    if observer.lacks_success:
        problems.append(f"It would have failed: no line matches success = {spec.experiment.success!r}.")
    return problems

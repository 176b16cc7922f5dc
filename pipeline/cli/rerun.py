"""`rerun`: one run of a campaign, alone and with its own seed, and whether it comes out as recorded."""

import itertools
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from pipeline.cli import common
from pipeline.driver.in_allocation import run_in_allocation
from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment, Status
from pipeline.records.files import verify
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.records.race import ROUNDING
from pipeline.report.results import Gathered
from pipeline.report.terminal import say, show_reasons
from pipeline.study.base import unknown
from pipeline.study.load import Study, SweepPoint
from pipeline.study.model import CampaignSpec


def add_arguments(parser: ArgumentParser) -> None:
    common.add_folder(parser)
    parser.add_argument("campaign", metavar="CAMPAIGN")
    parser.add_argument("run", metavar="RUN", nargs="?", help="a run's id, such as it3-e1 (default: the champion)")


def run(options: Namespace) -> int:
    campaign = options.folder.named(options.campaign)
    history = campaign.history()
    original = chosen_run(campaign, history, options.run)
    study = study_of_one(campaign, original)
    homes = (options.folder.path / "reruns" / f"{study.name}.{number}" for number in itertools.count(1))
    folder = Folder(next(home for home in homes if not home.exists()))
    signals: list[int] = []
    (alone,) = campaigns = run_in_allocation(study, folder, [], signals, show=_show_trouble)
    for again in alone.history().experiments:  # There is none if it was interrupted.
        say("\n" + "\n".join(comparison(original, again, history)))
    return common.finish(campaigns, folder, signals)


def _show_trouble(gathered: Gathered) -> None:
    """One run needs no answer and no tables."""
    show_reasons(gathered.results)


def chosen_run(campaign: Campaign, history: History, name: str | None) -> Experiment:
    if name is None:
        if history.champion is None:
            raise InputError(f"campaign {campaign.id} has no champion. To run another run again, add its id")
        return history.champion
    if found := history.result_of(name):
        return found
    ended = [each.id for each in (*history.experiments, *history.confirmations.ended)]
    problem = unknown("run", name, ended) if ended else "none of its runs has ended"
    raise InputError(f"campaign {campaign.id} has no result for {name!r}: {problem}")


def study_of_one(campaign: Campaign, original: Experiment) -> Study:
    """A study of that run alone, which stops only if it converges or a value is not finite.

    It has no constraints, so that the arrays of a run that breaks one are kept too.
    """
    verify(campaign.frozen.sources.checked, campaign.frozen.base)
    spec = campaign.spec
    params = spec.nearest(original.params) | original.params  # An amendment may have added some.
    table = {
        "experiment": spec.experiment,
        "parameters": {name: {"value": value} for name, value in params.items()},
        "campaign": {"planner": "random", "candidates": 1, "rounds": 1, "confirm": 0, "run_seed": original.seed},
        "abort": spec.abort.with_rules(spec.abort.finishing),
    }
    point = SweepPoint({}, CampaignSpec.model_validate(table))
    return Study(f"{campaign.id}-{original.id}", campaign.frozen.base, [point], campaign.functions)


def comparison(original: Experiment, again: Experiment, history: History) -> Iterator[str]:
    """The lines that say how the new run stands to the recorded one."""
    names = list(history.spec.experiment.objectives)
    before, now = _results(original, names), _results(again, names)
    if original.status is not Status.DONE:
        yield f"{original.id} has no recorded score to match: it {_ending(original, names)}."
        yield f"Without abort rules, it now {_ending(again, names)}."
    elif before == now:
        yield f"This matches the record of {original.id} exactly: {_listed(now)}."
    elif before.keys() == now.keys() and all(math.isclose(before[name], now[name], rel_tol=ROUNDING) for name in now):
        yield f"This matches the record of {original.id}, but for rounding: {_listed(now)}, against {_listed(before)}."
    else:
        yield f"This does NOT match the record. {original.id} {_ending(original, names)}."
        yield f"It now {_ending(again, names)}. Likely reasons:"
        yield from (f"- {reason}" for reason in _likely_reasons(original, again, history))
    for constraint in history.spec.output_constraints:
        if again.status is Status.DONE and not constraint.holds(again.values | again.params):
            yield f"The new run breaks the constraint {constraint.text}."


def _results(run: Experiment, names: list[str]) -> dict[str, float]:
    values = run.values if run.status is Status.DONE else {}
    return {name: values[name] for name in names if name in values}


def _listed(results: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in results.items())


def _ending(run: Experiment, names: list[str]) -> str:
    """In words that follow the run's name."""
    if run.status is Status.DONE:
        return f"gave {_listed(_results(run, names)) or 'none of the present objectives'}"
    fate = "failed" if run.status is Status.FAILED else f"was {run.fate}"
    return f"{fate} ({run.reason.partition('\n')[0]})"


def _likely_reasons(original: Experiment, again: Experiment, history: History) -> Iterator[str]:
    """What the records show comes first, and then what holds for any solver."""
    solver = history.spec.experiment
    if original.seed is None:
        yield "The run is from before runs had seeds, so its random numbers cannot be repeated."
    if any(each.changes_solver or each.changes_rules for each in history.amendments[history.version_of(original) :]):
        yield "The solver or its rules have been amended since, and this run used the present ones."
    if original.confirming and not solver.is_scored_by_patterns:
        yield "It was a confirming run, whose seed replaces one that the module sets at import. This run kept that one."
    if original.resumed_steps:
        yield "It had resumed from a checkpoint, which may not hold the state of the solver's random numbers."
    if original.node != again.node:
        yield f"It ran on {original.node}, and now on {again.node}. Processors, GPUs and libraries may differ."
    if original.seed is not None and solver.function:
        yield (
            "The solver has a generator that the run's seed does not reach, such as default_rng() without an argument. "
            'Give it int(os.environ["PIPELINE_SEED"]).'
        )
    elif original.seed is not None:
        yield "The program chooses a seed of its own. Give it {run.seed}, or have it read PIPELINE_SEED."
    yield "The result depends on timing: it is a time, or threads, ranks or a GPU add numbers up in another order."
    yield "Something that the solver reads has changed, other than the study's own files."

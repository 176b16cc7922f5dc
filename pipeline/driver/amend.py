"""Working out what a changed study means for the runs that a campaign already has."""

import itertools
import logging
import re
from datetime import UTC, datetime
from typing import Any

from pipeline.analysis.recording import Recording
from pipeline.analysis.verdicts import RuleReplay
from pipeline.driver.changes import Difference, rules_of
from pipeline.errors import InputError, PipelineError
from pipeline.memory import OutOfMemory
from pipeline.options import option
from pipeline.records.amendment import REPEAT, Amendment, Bar, Repeat, bar_on
from pipeline.records.campaign import Campaign, Frozen
from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.findings import misnamed
from pipeline.records.front import front_of, is_feasible, may_be_feasible, merits, rescored
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec
from pipeline.study.solver import Solver
from pipeline.study.stored_function import StoredFunction

logger = logging.getLogger(__name__)

# The most earlier runs that one amendment runs again. A solver that now scores lower everywhere would repeat them all.
MAX_REPEATS = 3


def obstacle(old: Frozen, new: Frozen, found: list[Difference]) -> str | None:
    """Why the old scores could not even guide the planner, if that is so."""
    before, after = old.spec.experiment, new.spec.experiment
    if _source_of_score(before, after.score_name) != _source_of_score(after, after.score_name):
        return "the score is now taken from somewhere else"
    is_ranked_alike = (before.score_name, before.sign) == (after.score_name, after.sign)
    if not is_ranked_alike and any(difference.is_in_solver for difference in found):
        return "the goal has changed together with the solver"
    return None


def _source_of_score(solver: Solver, name: str) -> str | list[str]:
    return solver.score or [pattern for pattern in solver.patterns if name in re.compile(pattern).groupindex]


def amendment_for(campaign: Campaign, new: Frozen, found: list[Difference]) -> Amendment:
    """What takes `campaign` to the `new` study. Nothing is written."""
    history, spec = campaign.history(), new.spec
    last_round = history.rounds[-1] if history.rounds else []
    amendment = Amendment(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        changes=[difference.text for difference in found],
        first_round=history.rounds_begun,
        former_study=campaign.spec,
        former_champion=history.champion.id if history.champion else None,
        former_front=[run.id for run in history.front] if campaign.spec.experiment.has_front else [],
        changes_solver=any(difference.is_in_solver for difference in found),
        changes_rules=rules_of(campaign.spec) != rules_of(spec),
        round_size=spec.campaign.candidates or history.round_size,
        first_index=max([history.round_size, *(candidate.index + 1 for candidate in last_round)]),
    )
    spec.campaign.require_within_limit(amendment.round_size)
    amendments = [*history.amendments, amendment]
    done = _finished_runs(history, spec)

    def bar(run: Experiment) -> Bar | None:
        return bar_on(run, history.version_of(run), spec, amendments)

    standing = [run for run in done if not bar(run)]
    _require_known_outputs(standing, spec)
    amendment.barred = _held_against(new, campaign, history, standing)
    # Of several runs with the same parameters, only those under the latest study say what these parameters give.
    latest = {repr(run.params): history.version_of(run) for run in sorted(history.experiments, key=history.version_of)}
    contenders = [run for run in done if not bar(run) or history.version_of(run) == latest[repr(run.params)]]
    contenders = [run for run in contenders if (may_be_feasible if bar(run) else is_feasible)(run, spec)]
    contenders.sort(key=lambda run: -spec.experiment.sign * (run.score or 0.0))
    amendment.barred |= _leaders_without_arrays([run for run in contenders if not bar(run)], spec, campaign, history)

    _add_starts(amendment, spec, history)
    hopeful = [run for run in contenders if (reason := bar(run)) is None or not reason.is_final]
    comparable = [run for run in hopeful if spec.experiment.objectives.keys() <= run.values.keys()]
    if spec.experiment.has_front and comparable:
        reached = {merits(run, spec) for run in comparable if not bar(run)}
        for run in front_of(comparable, spec):
            if merits(run, spec) not in reached:
                amendment.starts.append(_repeat_of(run, amendment, spec))
    else:
        for run in itertools.takewhile(bar, hopeful[:MAX_REPEATS]):
            amendment.repeats.append(Repeat(candidate=_repeat_of(run, amendment, spec), score=run.score or 0.0))
    return amendment


def _repeat_of(run: Experiment, amendment: Amendment, spec: CampaignSpec) -> Candidate:
    return _next_candidate(amendment, spec.completed(run.params), REPEAT, f"It repeats {run.id}.")


def _finished_runs(history: History, spec: CampaignSpec) -> list[Experiment]:
    """Each with the first objective of `spec` as its score. Raises InputError if one has no such value."""
    runs = []
    for run in history.experiments:
        scored = rescored(run, history.spec, spec)
        if scored is None:
            name = spec.experiment.score_name
            raise InputError(
                f"{option('--amend')} cannot use the old scores, because experiment.goal now has {name} as the score, "
                f"and {run.id} has no value for that. "
                f"It has: {', '.join(sorted(run.metrics | run.outputs)) or 'only its score'}. "
                f"Keep the old objective first, or give another {option('--out')}."
            )
        if scored.status is Status.DONE:
            runs.append(scored)
    return runs


def _require_known_outputs(runs: list[Experiment], spec: CampaignSpec) -> None:
    """The `runs` of the present solver show what it gives, but for those without a seed, whose outputs are lost."""
    given = {name for run in runs if run.seed is not None for name in run.values}
    for finding in misnamed(spec, given):
        if finding.is_fault:
            raise InputError(f"{option('--amend')}: {finding.text}")


def _leaders_without_arrays(
    feasible: list[Experiment], spec: CampaignSpec, campaign: Campaign, history: History
) -> dict[str, Bar]:
    """The runs on the new front, or tied with one, whose arrays were freed. A repeat could not win a tie with them."""
    best = {merits(run, spec) for run in front_of(feasible, spec)}
    former = {run.id for run in (history.champion, *history.front) if run}
    leaders = [run for run in feasible if merits(run, spec) in best and run.id not in former]
    return {run.id: Bar.ARRAYS for run in leaders if run.has_output and not campaign.outputs.path(run.id).exists()}


def _held_against(new: Frozen, campaign: Campaign, history: History, runs: list[Experiment]) -> dict[str, Bar]:
    """Those of the finished `runs` that might not have finished under the new study, or lack an output it names."""
    abort, timeout_s = new.spec.abort, new.spec.experiment.timeout_s
    origins = new.sources.origins  # The output folder has no copies yet.
    stored = {name: StoredFunction(origins[copy.file], copy.parts) for name, copy in new.sources.functions.items()}
    replay, rules = RuleReplay(Recording(campaign), abort, new.base, stored=stored), rules_of(new.spec)
    barred = {}
    for run in runs:
        former = history.study_of(run)
        has_other_rules = rules_of(former) != rules
        if timeout_s and timeout_s != former.experiment.timeout_s and run.seconds > timeout_s:
            barred[run.id] = Bar.TIMEOUT
        elif has_other_rules and (reason := _by_rules(run, replay, abort.watched - former.abort.watched)):
            barred[run.id] = reason
        elif new.spec.needed_outputs - former.needed_outputs - run.values.keys():
            barred[run.id] = Bar.UNCHECKED
    return barred


def _by_rules(run: Experiment, replay: RuleReplay, newly_watched: set[str]) -> Bar | None:
    try:
        (stop,) = replay.stops(run)
    except OutOfMemory:
        raise
    except PipelineError as error:
        logger.debug("cannot apply the amended rules to %s: %s", run.id, error)
        return Bar.UNCHECKED
    if stop and stop.is_fatal:
        return Bar.RULE
    # A run that would now finish sooner would have another score.
    return Bar.UNCHECKED if stop is None or stop.steps < run.steps or newly_watched - run.metrics.keys() else None


def _add_starts(amendment: Amendment, spec: CampaignSpec, history: History) -> None:
    """The planner gives starting points the first places in the order of ids, and those are closed."""
    # A point whose run was lost is worth another run if the user now names it.
    worth_repeating = {run.id for run in history.experiments if run.status is not Status.DONE}
    tried = [candidate.params for candidate in history.candidates]
    settled = [candidate.params for candidate in history.candidates if candidate.id not in worth_repeating]
    for start in spec.campaign.start[: amendment.first_round * amendment.round_size]:
        is_new = start not in history.spec.campaign.start
        if (params := spec.completed(start)) not in (settled if is_new else tried):
            amendment.starts.append(_next_candidate(amendment, params, "start"))


def _next_candidate(amendment: Amendment, params: dict[str, Any], proposer: str, rationale: str = "") -> Candidate:
    number, first_index = amendment.first_order
    index = first_index + len(amendment.starts) + len(amendment.repeats)
    return Candidate(round=number, index=index, params=params, proposer=proposer, rationale=rationale)

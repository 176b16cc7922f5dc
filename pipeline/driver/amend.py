"""Working out what a changed study means for the runs that a campaign already has."""

import logging
import re
from datetime import UTC, datetime
from typing import Any

from pipeline.analysis.recording import Recording
from pipeline.analysis.verdicts import RuleReplay
from pipeline.driver.changes import Difference
from pipeline.errors import PipelineError
from pipeline.memory import OutOfMemory
from pipeline.records.amendment import REPEAT, Amendment, Bar, Repeat, bar_on
from pipeline.records.campaign import Campaign, Frozen
from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec
from pipeline.study.solver import Solver

logger = logging.getLogger(__name__)

# The most earlier runs that one amendment runs again. A solver that now scores lower everywhere would repeat them all.
MAX_REPEATS = 3


def obstacle(old: Frozen, new: Frozen, found: list[Difference]) -> str | None:
    """Why the old scores could not even guide the planner, if that is so."""
    before, after = old.spec.experiment, new.spec.experiment
    if _source_of_score(before) != _source_of_score(after):
        return "the score is now taken from somewhere else"
    if before.goal != after.goal and any(difference.is_in_solver for difference in found):
        return "the goal has changed together with the solver"
    return None


def _source_of_score(solver: Solver) -> str | list[str]:
    return solver.score or [pattern for pattern in solver.patterns if "score" in re.compile(pattern).groupindex]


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
        changes_solver=any(difference.is_in_solver for difference in found),
        changes_rules=campaign.spec.abort != spec.abort,
        round_size=spec.campaign.candidates or history.round_size,
        first_index=max([history.round_size, *(candidate.index + 1 for candidate in last_round)]),
    )
    spec.campaign.require_within_limit(amendment.round_size)
    amendments = [*history.amendments, amendment]
    done = [run for run in history.experiments if run.status is Status.DONE]

    def bar(run: Experiment) -> Bar | None:
        return bar_on(run, history.version_of(run), spec, amendments)

    amendment.barred = _held_against(new, campaign, history, [run for run in done if not bar(run)])
    # Of several runs with the same parameters, only those under the latest study say what these parameters give.
    latest = {repr(run.params): history.version_of(run) for run in sorted(history.experiments, key=history.version_of)}
    contenders = [run for run in done if not bar(run) or history.version_of(run) == latest[repr(run.params)]]
    contenders.sort(key=lambda run: -spec.experiment.sign * (run.score or 0.0))
    amendment.barred |= _leaders_without_arrays([run for run in contenders if not bar(run)], campaign, history)

    _add_starts(amendment, spec, history)
    for run in contenders:
        reason = bar(run)
        if reason is None or len(amendment.repeats) == MAX_REPEATS:
            break
        if not reason.is_final:
            candidate = _next_candidate(amendment, spec.completed(run.params), REPEAT, f"It repeats {run.id}.")
            amendment.repeats.append(Repeat(candidate=candidate, score=run.score or 0.0))
    return amendment


def _leaders_without_arrays(ranked: list[Experiment], campaign: Campaign, history: History) -> dict[str, Bar]:
    """The runs that share the best score, but whose arrays were freed. A repeat could not win a tie with them."""
    leaders = [run for run in ranked if run.score == ranked[0].score and run is not history.champion]
    return {run.id: Bar.ARRAYS for run in leaders if run.has_output and not campaign.outputs.path(run.id).exists()}


def _held_against(new: Frozen, campaign: Campaign, history: History, runs: list[Experiment]) -> dict[str, Bar]:
    """Those of the finished `runs` that would not, or might not, have finished under the new rules and time limit."""
    abort, timeout_s = new.spec.abort, new.spec.experiment.timeout_s
    replay = RuleReplay(Recording(campaign), abort, new.base)
    barred = {}
    for run in runs:
        former = history.study_of(run)
        if timeout_s and timeout_s != former.experiment.timeout_s and run.seconds > timeout_s:
            barred[run.id] = Bar.TIMEOUT
        elif abort != former.abort and (reason := _by_rules(run, replay, abort.watched - former.abort.watched)):
            barred[run.id] = reason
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

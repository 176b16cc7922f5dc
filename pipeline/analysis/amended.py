"""What a campaign's amendments mean for its answer, and for its place in a comparison."""

from collections import Counter
from collections.abc import Hashable, Iterator

from pipeline.analysis.promise import beats_score
from pipeline.records.amendment import Bar
from pipeline.records.damage import some
from pipeline.records.experiment import OUTSIDE_RULES, Experiment, Status
from pipeline.records.history import History
from pipeline.study.abort import PRUNE

_WHY_BARRED = {
    Bar.PARAMETERS: "with parameters outside the study",
    Bar.SOLVER: "scored by an earlier solver",
    Bar.RULE: "against a rule",
    Bar.TIMEOUT: "over the time limit",
    Bar.UNCHECKED: "that cannot be checked against a rule",
    Bar.ARRAYS: "whose arrays were freed",
}


def course(history: History) -> Hashable:
    """Equal for campaigns that had the same amendments at the same rounds, or after their last round."""
    return tuple(
        (tuple(each.changes), each.first_round if each.first_round < history.rounds_begun else None)
        for each in history.amendments
    )


def caveats(history: History) -> Iterator[str]:
    if not history.amendments:
        return
    for each in history.amendments:
        yield f"the study was amended at {each.time}, before round {each.first_round}: {some(each.changes)}"
    runs, leader = history.experiments, history.leader
    barred = [run for run in runs if run.status is Status.DONE and run.id in history.barred]
    if barred:
        counts = Counter(history.barred[run.id] for run in barred)
        reasons = ", ".join(f"{count} {_WHY_BARRED[bar]}" for bar, count in counts.items())
        text = f"some finished runs from before an amendment cannot be champion ({reasons})"
        if leader is None:
            text += ". There is no champion yet; if the campaign is over, raise campaign.rounds"
        elif better := sum(_scored_better(run, leader, history) for run in barred):
            text += f", and {better} of them scored better than the champion"
            if history.spec.experiment.has_front:
                text += " in the first objective"
        yield text
    if stopped := sum(_stopped_by_former_rule(run, history) for run in runs):
        yield f"the runs that were aborted by a rule that has since changed ({stopped}) stay aborted"


def _scored_better(run: Experiment, leader: Experiment, history: History) -> bool:
    """One run's score may be lucky, so it is held against the best of the others, and not against a mean."""
    return run.id not in history.not_feasible and beats_score(run.score, leader.score, history.spec)


def _stopped_by_former_rule(run: Experiment, history: History) -> bool:
    if run.status is not Status.ABORTED or run.verdict is None or run.verdict.rule in OUTSIDE_RULES:
        return False
    then, now = history.study_of(run).abort, history.spec.abort
    if run.verdict.rule == "nonfinite":
        return then.with_rules({}) != now.with_rules({})
    if run.verdict.rule == PRUNE and then.prunes:
        return not now.prunes_like(then)
    return then.all_rules.get(run.verdict.rule) != now.all_rules.get(run.verdict.rule)

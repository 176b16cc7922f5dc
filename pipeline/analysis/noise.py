"""What noise means for trust in a campaign's champion."""

from collections.abc import Iterable, Iterator

from pipeline.options import option_either_way
from pipeline.records.campaign import Result
from pipeline.records.history import CampaignStatus, History

RETRY_ADVICE = f"If the machine was at fault, use {option_either_way('--retry-failed')}"


def caveats(result: Result, history: History) -> Iterator[str]:
    champion, leader = result.champion, history.leader
    if not (champion and leader):
        return
    race = history.race
    if result.is_noisy is None and history.spec.campaign.confirm != 0 and result.status is CampaignStatus.DONE:
        yield f"the solver was not tested for noise, so its champion may be lucky: {_why_unconfirmed(result, history)}"
    if not result.is_noisy:
        return
    if champion.id != leader.id and race.losses_of(leader):
        yield (
            f"the best score, {leader.score:.5g} of {leader.id}, was passed over. {race.losses_of(leader)} of that "
            f"run's repeats gave no score or broke a constraint. {RETRY_ADVICE}"
        )
    if champion.confirmed is None:
        what = "the front's values" if history.spec.experiment.has_front else f"the score of the champion {champion.id}"
        yield f"the solver is noisy and {what} may be lucky: {_why_unconfirmed(result, history)}"
    if lost := race.losses_of(history.champion or leader):
        total = lost + (champion.confirmed.runs if champion.confirmed else 0)
        yield (
            f"{lost} of the {total} confirming runs of the champion {champion.id} gave no score or broke a constraint. "
            "Its score leaves those out"
        )
    if history.spec.reaches_target(leader.score) and not history.spec.reaches_target(champion.estimate):
        yield (
            f"only a lucky score reached the target {history.spec.campaign.target:g}. The champion's confirmed mean is "
            f"{champion.estimate:.5g}, so the target counts as not reached"
        )


def _why_unconfirmed(result: Result, history: History) -> str:
    if history.spec.experiment.has_front and result.is_noisy:
        return "with several objectives, runs are not confirmed"
    if result.status is not CampaignStatus.DONE:
        return "the campaign has not got as far as confirming it"
    if history.has_spent_its_hours:
        return "campaign.core_hours ran out before it was confirmed"
    return "no confirming run gave it a score. Raise campaign.confirm"


def exactness(results: Iterable[Result]) -> str | None:
    """One line for the campaigns in which another seed changed nothing."""
    tested = [result.is_noisy for result in results if result.is_noisy is not None]
    if False not in tested:
        return None
    where = f"In {tested.count(False)} of {len(tested)} campaigns, a" if True in tested else "A"
    return (
        f"{where} repeat with another seed gave the same score, so the solver is taken as exact. "
        "A solver that seeds itself should use its run's seed, PIPELINE_SEED."
    )

"""What each campaign's rules would have done to the better runs that its peers found."""

import logging

from pipeline.analysis.fronts import missed_runs
from pipeline.analysis.recording import Recording
from pipeline.analysis.relearning import stop_by_lessons_of
from pipeline.analysis.sample import Sample
from pipeline.analysis.verdicts import RuleReplay
from pipeline.errors import PipelineError
from pipeline.memory import OutOfMemory
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment
from pipeline.records.files import verify

logger = logging.getLogger(__name__)


def effects_on_best_runs(peers: list[Sample]) -> dict[str, str]:
    """By id, "killed", "kept" or "unknown". The peers have the same problem and seed.

    The best runs are their best champion or, with several objectives, their joint front.
    """
    missed = missed_runs(peers) if peers[0].has_front else _missed_champion(peers)
    effects = {sample.campaign.id: "kept" for sample in peers}
    for owner in peers:
        recording = None
        for campaign in (sample.campaign for sample in peers):
            names = {name for sample, name in missed[campaign.id] if sample is owner}
            if names and effects[campaign.id] != "killed":
                recording = recording or Recording(owner.campaign)
                if (effect := _worst_effect(campaign, names, recording)) != "kept":
                    effects[campaign.id] = effect
    return effects


def _missed_champion(peers: list[Sample]) -> dict[str, list[tuple[Sample, str]]]:
    best = max(peers, key=lambda each: each.merit)
    prize = [(best, best.champion.id)] if best.champion else []
    return {each.campaign.id: prize if each.merit < best.merit else [] for each in peers}


def _worst_effect(campaign: Campaign, names: set[str], recording: Recording) -> str:
    worst = "kept"
    for run in recording.history.experiments:
        if run.id in names and not campaign.spec.problem_with(run.params):
            effect = _effect(campaign, run, recording)
            if effect == "killed":
                return effect
            if effect == "unknown":
                worst = effect
    return worst


def _effect(campaign: Campaign, run: Experiment, recording: Recording) -> str:
    """What the campaign's rules would have done to a run of another."""
    spec, frozen, recorded = campaign.spec, campaign.frozen, recording.campaign.spec
    changed = [rule for name, rule in spec.abort.rules.items() if rule != recorded.abort.rules.get(name)]
    try:
        if any(rule.function for rule in changed):
            verify(frozen.sources.checked, frozen.base)
        (stop,) = RuleReplay(recording, spec.abort, frozen.base).stops(run)
    except OutOfMemory:
        raise
    except PipelineError as error:
        # The rule's file has changed or gone, or fails on this trace. The answer's warning says that it is unknown.
        logger.debug("cannot apply the rules of %s to %s: %s", campaign.id, run.id, error)
        return "unknown"
    stop = stop_by_lessons_of(campaign, run, recording, stop)
    if stop and stop.is_fatal:
        return "unknown" if stop.is_estimate else "killed"
    return "unknown" if stop is None or spec.llm.judge == "act" else "kept"

"""Estimates of what pruning has saved, and of what it would save in campaigns that ran without it."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pipeline.analysis.cost import HOUR_S
from pipeline.analysis.recording import Recording
from pipeline.analysis.relearning import Relearning
from pipeline.analysis.stop import NEVER, Stop
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment, Status, StopCause
from pipeline.records.history import History

# A replay takes far longer than reading a journal, so it gets only the first rounds of a few campaigns.
MAX_REPLAYED_CAMPAIGNS = 3
MAX_REPLAYED_RUNS = 200  # Of each, as are the reports.
MAX_REPLAYED_REPORTS = 50_000
MIN_REPLAYED_RUNS = 20  # Pruning learns nothing from fewer.


@dataclass(frozen=True)
class Saving:
    """An estimate for some `runs`, of which so many are `pruned`. Without pruning, they take `unpruned_core_hours`."""

    campaigns: int
    runs: int
    pruned: int
    core_hours: float
    unpruned_core_hours: float
    metric: str | None = None  # That a replay pruned by.
    champions_lost: int | None = None  # In a replay.

    @property
    def share(self) -> float:
        return self.core_hours / self.unpruned_core_hours if self.unpruned_core_hours else 0.0


def total(savings: Sequence[Saving]) -> Saving | None:
    """Of those that were estimated in the same way as the first."""
    if not savings:
        return None
    metric = savings[0].metric
    alike = [each for each in savings if each.metric == metric]
    return Saving(
        campaigns=len(alike),
        runs=sum(each.runs for each in alike),
        pruned=sum(each.pruned for each in alike),
        core_hours=sum(each.core_hours for each in alike),
        unpruned_core_hours=sum(each.unpruned_core_hours for each in alike),
        metric=metric,
        champions_lost=sum(each.champions_lost or 0 for each in alike) if metric else None,
    )


def saved(history: History) -> Saving | None:
    """Each pruned run would have taken as long as the median finished one. None if either kind is lacking."""
    runs = history.experiments
    pruned = [run for run in runs if run.cause is StopCause.PRUNED]
    finished = [_core_hours(run, history) for run in history.comparable if run.status is Status.DONE]
    if not (pruned and finished):
        return None
    usual = statistics.median(finished)
    # An audited run went on all the same.
    hours = sum(max(usual - _core_hours(run, history), 0) for run in pruned if not run.audit)
    return Saving(1, len(runs), len(pruned), hours, hours + sum(_core_hours(run, history) for run in runs))


def chosen_for_replay(campaigns: Collection[Campaign]) -> set[str]:
    """The ids of a few that could prune and do not, spread evenly over the sweep."""
    able = [each.id for each in campaigns if not (each.spec.abort.prune or each.spec.experiment.has_front)]
    count = min(len(able), MAX_REPLAYED_CAMPAIGNS)
    return {able[place * len(able) // count] for place in range(count)}


def would_save(recording: Recording) -> Saving | None:
    """What `prune` on the watched metric, or on the only one, would have done. None if that cannot be told."""
    history = recording.history
    metric, runs = _metric(history), _first_rounds(history)
    if metric is None or len(runs) < MIN_REPLAYED_RUNS or runs[0].round == runs[-1].round:
        return None
    relearning = Relearning(recording, history.spec.abort.model_copy(update={"prune": metric}))
    pruned, hours = set(), 0.0
    for run in runs:
        stop = relearning.stop(run, Stop(run.steps, run.cause) if run.verdict else NEVER)
        if stop is None:
            return None
        if stop.cause is StopCause.PRUNED and stop.steps < run.steps:
            pruned.add(run.id)
            hours += _core_hours(run, history) * (1 - stop.steps / run.steps)
    is_champion_lost = history.champion is not None and history.champion.id in pruned
    unpruned = sum(_core_hours(run, history) for run in runs)
    return Saving(1, len(runs), len(pruned), hours, unpruned, metric, int(is_champion_lost))


def _metric(history: History) -> str | None:
    if (metric := history.spec.abort.metric) in history.reported:
        return metric
    metrics = history.spec.abort.watched & history.reported or history.reported
    return next(iter(metrics)) if len(metrics) == 1 else None


def _first_rounds(history: History) -> list[Experiment]:
    """The runs of as many whole rounds as a replay can afford."""
    runs: list[Experiment] = []
    for candidates in history.rounds:
        more = [*runs, *history.finished(candidates)]
        if len(more) > MAX_REPLAYED_RUNS or sum(run.reports for run in more) > MAX_REPLAYED_REPORTS:
            break
        runs = more
    return runs


def _core_hours(run: Experiment, history: History) -> float:
    """With what it kept of interrupted attempts."""
    return (run.core_seconds + run.resumed_seconds * history.spec.experiment.total_cores) / HOUR_S

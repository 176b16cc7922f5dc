"""Comparing a sweep's settings, with seeds as paired repeats, and saying which to use."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pipeline.records.campaign import Campaign, Result
from pipeline.records.experiment import Status
from pipeline.records.history import CampaignStatus, History
from pipeline.records.trace import Trace
from pipeline.report.replay import verdict_on
from pipeline.study.base import shown

SEED = "campaign.seed"
CONFIDENCE = 0.95
MAX_NAMED = 3


@dataclass
class Sample:
    """What the comparison needs of one campaign. `to_target` is by unit of compute, if it got there."""

    campaign: Campaign
    result: Result
    champion_trace: Trace | None
    to_target: dict[str, float] | None
    audits: Counter[str]

    @classmethod
    def of(cls, campaign: Campaign, result: Result, history: History, traces: dict[str, Trace]) -> "Sample":
        runs, sign, target = history.experiments, campaign.study.experiment.sign, campaign.study.campaign.target
        hits = [
            run.round
            for run in runs
            if run.score is not None and target is not None and sign * run.score >= sign * target
        ]
        spent = [run for run in runs if hits and run.round <= hits[0]]
        to_target = {"steps": sum(run.steps for run in spent), "core_seconds": sum(run.core_seconds for run in spent)}
        audits = Counter[str]()
        for audit in filter(None, (run.audit for run in runs)):
            better = audit.score is not None and (
                not result.champion or sign * (audit.score - result.champion.score) > 0
            )
            audits.update(audited=1, false_aborts=audit.status is Status.DONE, better_than_champion=better)
        return cls(
            campaign,
            result,
            traces.get(result.champion.id) if result.champion else None,
            to_target if hits else None,
            audits,
        )

    @property
    def merit(self) -> float:
        """The champion's score, larger being better."""
        return self.campaign.study.experiment.sign * self.result.champion.score if self.result.champion else -math.inf


@dataclass
class _Group:
    settings: dict[str, Any]
    samples: list[Sample] = field(default_factory=list)
    done: dict[int, Sample] = field(default_factory=dict)  # By seed.

    @property
    def label(self) -> str:
        return label(self.settings)


def label(settings: dict[str, Any]) -> str:
    def brief(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) and float(f"{value:g}") == value else shown(value)

    return ", ".join(f"{key} = {brief(value)}" for key, value in settings.items() if key != SEED) or "the study"


def estimate(values: Sequence[float], confidence: float = CONFIDENCE) -> dict[str, float | None] | None:
    """The mean, with Student's interval if there are repeats."""
    if not values:
        return None
    mean = statistics.mean(map(float, values))
    if len(values) == 1:
        return {"mean": mean, "low": None, "high": None}
    from scipy.special import stdtrit  # A sweep without repeats need not wait for SciPy.

    error = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) * (len(values) - 1))
    half = float(stdtrit(len(values) - 1, (1 + confidence) / 2)) * error
    return {"mean": mean, "low": mean - half, "high": mean + half}


def compare(samples: list[Sample]) -> dict[str, Any]:
    """The answer and its grounds, as `summary.json` has them. Only campaigns that are done enter a mean."""
    by_label: dict[str, _Group] = {}
    leaders: dict[int, Sample] = {}
    for sample in samples:
        settings = {key: value for key, value in sample.campaign.frozen.settings.items() if key != SEED}
        group = by_label.setdefault(label(settings), _Group(settings))
        group.samples.append(sample)
        if sample.result.status is CampaignStatus.DONE:
            group.done[seed := sample.campaign.study.campaign.seed] = sample
            leaders[seed] = max(leaders.get(seed, sample), sample, key=lambda each: each.merit)
    groups = list(by_label.values())
    # Steps are exact and the same on any machine, but compare only if a step is the same work everywhere.
    same_work = not any(key.startswith(("experiment.", "parameters.")) for key in groups[0].settings)
    unit = "steps" if same_work and any(sample.result.steps for sample in samples) else "core_seconds"
    rows = [_describe(group, unit, leaders) for group in groups]
    answer, choice = _recommend([group for group in groups if group.done], unit)
    if left_out := len(samples) - sum(len(group.done) for group in groups):
        answer += f" Left out as not done: {left_out} of {len(samples)} campaigns."
    killers = [row for row in rows if row["champions_killed"] or row["audit"].get("better_than_champion")]
    warning = f"False aborts: {_names([row['label'] for row in killers])} would abort a better run than its champion."
    return {
        "answer": answer,
        "warning": warning if killers else None,
        "recommended": choice.settings if choice else None,
        "compute_unit": unit,
        "groups": rows,
    }


def _describe(group: _Group, unit: str, leaders: dict[int, Sample]) -> dict[str, Any]:
    results = [sample.result for sample in group.done.values()]
    killed = 0
    for seed, sample in group.done.items():
        leader = leaders[seed]
        if leader.merit > sample.merit and leader.champion_trace and not leader.champion_trace.thinned:
            killed += verdict_on(leader.champion_trace, sample.campaign.study.abort) is not None
    reached = [sample.to_target[unit] for sample in group.done.values() if sample.to_target]
    return {
        "label": group.label,
        "settings": group.settings,
        "campaigns": [sample.campaign.id for sample in group.samples],
        "statuses": dict(Counter(sample.result.status.value for sample in group.samples)),
        "without_champion": sum(not result.champion for result in results),
        "score": estimate([result.champion.score for result in results if result.champion]),
        "compute": estimate([getattr(result, unit) for result in results]),
        "reached_target": len(reached),
        "compute_to_target": estimate(reached),
        "aborted": estimate([result.counts["aborted"] for result in results]),
        "failed": estimate([result.counts["failed"] for result in results]),
        "champions_killed": killed,
        "audit": dict(sum((sample.audits for sample in group.samples), Counter[str]())),
    }


def _names(labels: list[str]) -> str:
    more = f" and {len(labels) - MAX_NAMED} more" if len(labels) > MAX_NAMED else ""
    return "; ".join(labels[:MAX_NAMED]) + more


def _recommend(groups: list[_Group], unit: str) -> tuple[str, _Group | None]:
    """The cheapest setting that scores as well as the best, if it clearly beats each other one on score or on cost."""
    if not any(sample.result.champion for group in groups for sample in group.done.values()):
        return "No finished campaign has a champion, so there is nothing to recommend.", None
    if len(groups) == 1:
        return f"Only {groups[0].label} has results; sweep a setting, such as abort.threshold, to compare.", None
    if len({sample.campaign.study.experiment.goal for group in groups for sample in group.samples}) > 1:
        return "The campaigns have opposite goals, so the data cannot tell the settings apart.", None
    seeds = sorted(set.intersection(*(set(group.done) for group in groups)))
    if not seeds:
        return "No seed is done for every setting, so the data cannot tell them apart yet.", None
    worst = min(sample.merit for group in groups for sample in group.done.values() if sample.result.champion)

    def merit(group: _Group) -> list[float]:
        return [max(group.done[seed].merit, worst) for seed in seeds]

    def missing(group: _Group) -> int:
        return sum(not group.done[seed].result.champion for seed in seeds)

    def thrift(group: _Group) -> list[float]:
        return [-getattr(group.done[seed].result, unit) for seed in seeds]

    def clearly_more(measure: Callable[[_Group], list[float]], first: _Group, second: _Group) -> bool:
        gaps = [a - b for a, b in zip(measure(first), measure(second), strict=True)]
        interval = estimate(gaps, 1 - (1 - CONFIDENCE) / (len(groups) - 1))
        return bool(interval and (interval["low"] or 0) > 0)

    leader = max(groups, key=lambda group: (-missing(group), statistics.mean(merit(group))))
    # "Not clearly worse" is not enough: with few seeds, that would let a cheap setting that loses the champion win.
    noise = statistics.stdev(merit(leader)) if len(seeds) > 1 else 0
    equals = [
        group
        for group in groups
        if missing(group) == missing(leader)
        and statistics.mean(merit(group)) >= statistics.mean(merit(leader)) - noise
        and not clearly_more(merit, leader, group)
    ]
    choice = max(equals, key=lambda group: sum(thrift(group)))
    words = unit.replace("_", "-")
    if len(seeds) == 1:
        hint = f"on it, {choice.label} got the best score for the fewest {words}"
        return f"With one seed the data cannot tell the settings apart; {hint}.", None
    rivals = [
        group
        for group in groups
        if group is not choice
        and not (clearly_more(merit, choice, group) or clearly_more(thrift, choice, group))
        and not missing(group) == len(seeds) > missing(choice)
    ]
    if named := _names([group.label for group in rivals]):
        return (
            f"The data cannot tell {choice.label} apart from {named}; more seeds may.",
            None,
        )
    dearest = min(equals, key=lambda group: sum(thrift(group)))
    if dearest is choice:
        return f"Use {choice.label}: it found the best champions, over {len(seeds)} seeds.", choice
    saving = 1 - sum(thrift(choice)) / sum(thrift(dearest))
    return (
        f"Use {choice.label}: it scores as well as any over {len(seeds)} seeds, "
        f"for an estimated {saving:.0%} fewer {words} than {dearest.label}."
    ), choice

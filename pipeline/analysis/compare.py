"""Comparing a sweep's settings: which campaigns may be held against each other, and what follows from that."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from pipeline.analysis.answer import MAX_NAMED, in_words, listed
from pipeline.analysis.decision import Decision, Kind, Trial, decide
from pipeline.analysis.recording import Recording
from pipeline.analysis.relearning import stop_by_lessons_of
from pipeline.analysis.sample import Sample, are_many
from pipeline.analysis.verdicts import RuleReplay
from pipeline.errors import PipelineError
from pipeline.intervals import estimate
from pipeline.memory import OutOfMemory
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment
from pipeline.records.files import verify
from pipeline.records.history import CampaignStatus
from pipeline.study.base import shown

logger = logging.getLogger(__name__)

SEED = "campaign.seed"
# The keys of `[experiment]` that change what a score means. So does the value of a fixed parameter.
PROBLEM_KEYS = ("function", "command", "setup", "goal", "files", "stdin", "log", "patterns", "score")


@dataclass
class _Group:
    """The campaigns that differ only in their seed."""

    settings: dict[str, Any]
    problem: dict[str, Any]
    samples: list[Sample] = field(default_factory=list)
    done: dict[int, Sample] = field(default_factory=dict)  # By seed.

    @property
    def label(self) -> str:
        return label(self.settings)

    @property
    def choice(self) -> dict[str, Any]:
        """The settings that say how its problem is searched."""
        return {key: value for key, value in self.settings.items() if key not in self.problem}


def label(settings: dict[str, Any]) -> str:
    def brief(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) and float(f"{value:g}") == value else shown(value)

    parts = [f"{key} = {brief(value)}" for key, value in settings.items() if key != SEED]
    return ", ".join(parts) if parts else "the study"


def compare(samples: list[Sample]) -> dict[str, Any]:
    """The answer and its grounds, as `summary.json` has them. Only campaigns that are done enter a mean."""
    groups, unit = _grouped(samples), _unit(samples)
    problems: dict[str, list[_Group]] = defaultdict(list)
    for group in groups:
        problems[label(group.problem)].append(group)
    left_out = {each.campaign.id: "not done" for each in samples if each.result.status is not CampaignStatus.DONE}
    decisions, rows = {}, {}
    for name, rivals in problems.items():
        left_out |= _drop_differently_amended(rivals)
        by_seed = _by_seed(rivals)
        effects: dict[str, str] = {}
        for peers in by_seed.values():
            left_out |= _unfit(peers)
            effects |= _effects_on_best_champion(peers)
        trials = {label(group.choice): _trials(group, unit, left_out) for group in rivals}
        decision = decide({setting: each for setting, each in trials.items() if each})
        decisions[name] = decision
        for group in rivals:
            chosen = decision.kind is Kind.RECOMMENDED and decision.choice == label(group.choice)
            rows[group.label] = {**_describe(group, unit, effects), "recommended": chosen}
    chosen_ones = [
        group.choice if len(problems) > 1 else group.settings for group in groups if rows[group.label]["recommended"]
    ]
    unanimous = len(chosen_ones) == len(problems) and all(each == chosen_ones[0] for each in chosen_ones)
    caveats = _caveats(samples)
    sentences = [_conclusion(decisions, groups, unit), *_omissions(left_out, len(samples)), *caveats[:MAX_NAMED]]
    return {
        "answer": " ".join(sentences),
        "warning": _false_aborts(list(rows.values())),
        "recommended": chosen_ones[0] if unanimous else None,
        "decisions": [{"problem": problems[name][0].problem, **asdict(each)} for name, each in decisions.items()],
        "left_out": left_out,
        "caveats": caveats,
        "compute_unit": unit,
        "groups": [rows[group.label] for group in groups],
    }


def _grouped(samples: list[Sample]) -> list[_Group]:
    fixed = {name for sample in samples for name, each in sample.campaign.spec.parameters.items() if each.fixed}
    of_problem = {f"experiment.{key}" for key in PROBLEM_KEYS}
    of_problem |= {f"parameters.{name}{suffix}" for name in fixed for suffix in ("", ".value")}
    groups: dict[str, _Group] = {}
    for sample in samples:
        settings = {key: value for key, value in sample.campaign.frozen.settings.items() if key != SEED}
        problem = {key: value for key, value in settings.items() if key in of_problem}
        group = groups.setdefault(label(settings), _Group(settings, problem))
        group.samples.append(sample)
        if sample.result.status is CampaignStatus.DONE:
            group.done[sample.campaign.spec.campaign.seed] = sample
    return list(groups.values())


def _unit(samples: list[Sample]) -> str:
    """Steps are exact and the same on any machine, but compare only if a step is the same work everywhere."""
    same_solver = not any(key.startswith(("experiment.", "parameters.")) for key in samples[0].campaign.frozen.settings)
    # Steps that go up by 1 in one run and by 10 in another may be physical time, printed as whole numbers.
    same_stride = len({stride for sample in samples for stride in sample.strides}) <= 1
    counted = any(sample.result.steps for sample in samples) and all(sample.steps_follow_work for sample in samples)
    return "steps" if same_solver and same_stride and counted else "core_seconds"


def _drop_differently_amended(groups: list[_Group]) -> dict[str, str]:
    """Keep in `done` the largest set of the latest study's campaigns that were amended alike. Say why others go."""
    done = [sample for group in groups for sample in group.done.values()]
    if not done:
        return {}
    counts = Counter((sample.campaign.frozen.edition, sample.course) for sample in done)
    kept = max(counts, key=lambda kind: (kind[0], counts[kind]))
    dropped = {each.campaign.id for each in done if (each.campaign.frozen.edition, each.course) != kept}
    for group in groups:
        group.done = {seed: sample for seed, sample in group.done.items() if sample.campaign.id not in dropped}
    return dict.fromkeys(sorted(dropped), "not having had the same amendments as the others")


def _by_seed(groups: list[_Group]) -> dict[int, list[Sample]]:
    by_seed = defaultdict(list)
    for group in groups:
        for seed, sample in group.done.items():
            by_seed[seed].append(sample)
    return by_seed


def _unfit(peers: list[Sample]) -> dict[str, str]:
    """By id, why some of one seed's campaigns cannot be ranked against the others."""
    largest = max((sample.budget for sample in peers), key=lambda budget: (budget["rounds"], budget["candidates"]))
    tallies = {(sample.result.counts["failed"], sample.result.counts["aborted"]) for sample in peers}
    unfit = {}
    for sample in peers:
        counts, swept = sample.result.counts, sample.campaign.frozen.settings
        differences = [
            f"{key} = {shown(own)} against {shown(largest[key])}"
            for key, own in sample.budget.items()
            if own != largest[key] and f"campaign.{key}" not in swept
        ]
        # A run that crashes under a loose threshold is no more lost than one that a tight threshold aborts.
        excess = max(counts["failed"] - failed - max(aborted - counts["aborted"], 0) for failed, aborted in tallies)
        if differences:
            unfit[sample.campaign.id] = f"having had another budget ({', '.join(differences)})"
        elif are_many(excess, sum(counts.values())):
            unfit[sample.campaign.id] = "having lost far more runs to failures than the other settings"
    return unfit


def _trials(group: _Group, unit: str, left_out: dict[str, str]) -> dict[int, Trial]:
    return {
        seed: Trial(
            merit=sample.merit if sample.champion else None,
            cost=getattr(sample.result, unit),
            failed=sample.result.counts["failed"],
            full_run=sample.full_run[unit],
            champion=repr(sample.champion.params) if sample.champion else "",
        )
        for seed, sample in group.done.items()
        if sample.campaign.id not in left_out
    }


def _describe(group: _Group, unit: str, effects: dict[str, str]) -> dict[str, Any]:
    results = [sample.result for sample in group.done.values()]
    champions = Counter(effects[sample.campaign.id] for sample in group.done.values())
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
        "diverged": estimate([result.causes["diverged"] for result in results]),
        "pruned": estimate([result.causes["pruned"] for result in results]),
        "failed": estimate([result.counts["failed"] for result in results]),
        "champions_killed": champions["killed"],
        "champions_kept": champions["kept"],
        "champions_unknown": champions["unknown"],
        "audit": dict(sum((sample.audits for sample in group.samples), Counter[str]())),
    }


def _effects_on_best_champion(peers: list[Sample]) -> dict[str, str]:
    """By id, what each campaign's rules would have done to the best champion of the same problem and seed."""
    leader = max(peers, key=lambda each: each.merit)
    effects = {sample.campaign.id: "kept" for sample in peers}
    if run := leader.champion:
        beaten = [each.campaign for each in peers if each.merit < leader.merit]
        if suspects := [campaign for campaign in beaten if not campaign.spec.problem_with(run.params)]:
            recording = Recording(leader.campaign)
            effects |= {campaign.id: _effect(campaign, run, recording) for campaign in suspects}
    return effects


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


def _conclusion(decisions: dict[str, Decision], groups: list[_Group], unit: str) -> str:
    words = unit.replace("_", "-")
    if len(decisions) == 1:
        return in_words(next(iter(decisions.values())), words)
    keys = ", ".join(groups[0].problem)
    if not groups[0].choice:
        return f"Each value of {keys} makes a different problem, so their champions are not ranked against each other."
    each = [f"With {name}: {in_words(decision, words)}" for name, decision in list(decisions.items())[:MAX_NAMED]]
    more = [f"summary.json has {len(decisions) - MAX_NAMED} more."] if len(decisions) > MAX_NAMED else []
    return " ".join([f"Settings are compared for each value of {keys}.", *each, *more])


def _omissions(left_out: dict[str, str], total: int) -> list[str]:
    counts = Counter(left_out.values()).most_common(MAX_NAMED)
    return [f"Left out as {why}: {count} of {total} campaigns." for why, count in counts]


def _caveats(samples: Iterable[Sample]) -> list[str]:
    """One sentence for each kind, about the first campaign that has it."""
    kinds: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for sample in samples:
        for caveat in sample.caveats:
            kind = " ".join(word for word in caveat.split() if not any(map(str.isdigit, word)))
            kinds[kind].append((sample.campaign.id, caveat))
    sentences = []
    for (name, caveat), *others in kinds.values():
        more = f" (and likewise in {len(others)} more)" if others else ""
        sentences.append(f"In {name}{more}, {caveat}.")
    return sentences


def _false_aborts(rows: list[dict[str, Any]]) -> str | None:
    killers = [row["label"] for row in rows if row["champions_killed"] or row["audit"].get("better_than_champion")]
    unknown = [row["label"] for row in rows if row["champions_unknown"] and row["label"] not in killers]
    sentences = []
    if killers:
        sentences.append(f"False aborts: {listed(killers)} would abort a better run than its champion.")
    if unknown:
        sentences.append(f"It is unknown whether {listed(unknown)} would abort a better run than its champion.")
    return " ".join(sentences) if sentences else None

"""Comparing a sweep's settings: which campaigns may be held against each other, and what follows from that."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from pipeline.analysis.answer import HYPERVOLUME, MAX_NAMED, SCORE, in_words, listed
from pipeline.analysis.decision import Decision, Kind, Trial, decide
from pipeline.analysis.false_aborts import effects_on_best_runs
from pipeline.analysis.found import bests_by_problem
from pipeline.analysis.fronts import Fronts
from pipeline.analysis.noise import exactness
from pipeline.analysis.problems import SEED, label, problems_of
from pipeline.analysis.sample import Sample, are_many
from pipeline.intervals import estimate
from pipeline.records.history import CampaignStatus
from pipeline.study.base import shown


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
    def has_front(self) -> bool:
        return self.samples[0].has_front

    @property
    def choice(self) -> dict[str, Any]:
        """The settings that say how its problem is searched."""
        return {key: value for key, value in self.settings.items() if key not in self.problem}


def compare(samples: list[Sample]) -> dict[str, Any]:
    """The answer and its grounds, as `summary.json` has them. Only campaigns that are done enter a mean."""
    groups, unit = _grouped(samples), _unit(samples)
    problems: dict[str, list[_Group]] = defaultdict(list)
    for group in groups:
        problems[label(group.problem)].append(group)
    left_out = {each.campaign.id: "not done" for each in samples if each.result.status is not CampaignStatus.DONE}
    decisions, references, rows = {}, {}, {}
    hypervolumes: dict[str, float] = {}
    for name, rivals in problems.items():
        left_out |= _drop_differently_amended(rivals)
        by_seed = _by_seed(rivals)
        fronts = Fronts(_measured(rivals))
        references[name] = fronts.reference
        hypervolumes |= fronts.hypervolumes
        effects: dict[str, str] = {}
        for peers in by_seed.values():
            left_out |= _unfit(peers)
            effects |= effects_on_best_runs(peers)
        trials = {label(group.choice): _trials(group, unit, left_out, hypervolumes) for group in rivals}
        decision = decide(
            {setting: each for setting, each in trials.items() if each}, 0.0 if fronts.hypervolumes else None
        )
        decisions[name] = decision
        for group in rivals:
            chosen = decision.kind is Kind.RECOMMENDED and decision.choice == label(group.choice)
            rows[group.label] = {**_describe(group, unit, effects, hypervolumes), "recommended": chosen}
    chosen_ones = [
        group.choice if len(problems) > 1 else group.settings for group in groups if rows[group.label]["recommended"]
    ]
    unanimous = len(chosen_ones) == len(problems) and all(each == chosen_ones[0] for each in chosen_ones)
    caveats = _caveats(_best_first(samples, hypervolumes))
    sentences = [_conclusion(decisions, problems, unit)] if len(groups) > 1 else []
    sentences += _infeasibility(samples)
    sentences += _omissions(left_out, len(samples)) if len(samples) > 1 else []
    sentences += caveats[:MAX_NAMED]
    return {
        "answer": " ".join(sentences),
        "warning": _false_aborts(list(rows.values()), any(group.has_front for group in groups)),
        "recommended": chosen_ones[0] if unanimous else None,
        "decisions": [
            {"problem": problems[name][0].problem, **asdict(each), "reference": references[name]}
            for name, each in decisions.items()
        ],
        "reference": next(iter(references.values())) if len(references) == 1 else None,
        "hypervolumes": hypervolumes,
        "left_out": left_out,
        "caveats": caveats,
        "exactness": exactness(sample.result for sample in samples),
        "compute_unit": unit,
        "groups": [rows[group.label] for group in groups],
    }


def _grouped(samples: list[Sample]) -> list[_Group]:
    problems = problems_of([sample.campaign for sample in samples])
    problem_of = {campaign.id: problem.settings for problem in problems for campaign in problem.campaigns}
    groups: dict[str, _Group] = {}
    for sample in samples:
        settings = {key: value for key, value in sample.campaign.frozen.settings.items() if key != SEED}
        group = groups.setdefault(label(settings), _Group(settings, problem_of[sample.campaign.id]))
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


def _measured(groups: list[_Group]) -> list[Sample]:
    """The campaigns whose fronts set the reference point. Unfinished ones must not sway the comparison of others."""
    done = [sample for group in groups for sample in group.done.values()]
    return done or [sample for group in groups for sample in group.samples]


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


def _trials(group: _Group, unit: str, left_out: dict[str, str], hypervolumes: dict[str, float]) -> dict[int, Trial]:
    return {
        seed: Trial(
            merit=hypervolumes.get(sample.campaign.id, sample.merit) if sample.champion else None,
            cost=getattr(sample.result, unit),
            failed=sample.result.counts["failed"],
            full_run=sample.full_run[unit],
            champion=_found(sample),
        )
        for seed, sample in group.done.items()
        if sample.campaign.id not in left_out
    }


def _found(sample: Sample) -> str:
    """The parameters of its champion or front. A noisy solver may give the same score by chance."""
    if sample.champion is None or sample.result.is_noisy:
        return ""
    return repr([run.params for run in sample.front] or sample.champion.params)


def _describe(group: _Group, unit: str, effects: dict[str, str], hypervolumes: dict[str, float]) -> dict[str, Any]:
    results = [sample.result for sample in group.done.values()]
    champions = Counter(effects[sample.campaign.id] for sample in group.done.values())
    volumes = [hypervolumes[sample.campaign.id] for sample in group.done.values() if sample.has_front]
    reached = [sample.to_target[unit] for sample in group.done.values() if sample.to_target]
    return {
        "label": group.label,
        "settings": group.settings,
        "campaigns": [sample.campaign.id for sample in group.samples],
        "statuses": dict(Counter(sample.result.status.value for sample in group.samples)),
        "without_champion": sum(not result.champion for result in results),
        "score": estimate([result.champion.estimate for result in results if result.champion]),
        "hypervolume": estimate(volumes),
        "compute": estimate([getattr(result, unit) for result in results]),
        "reached_target": len(reached),
        "compute_to_target": estimate(reached),
        "aborted": estimate([result.counts["aborted"] for result in results]),
        "diverged": estimate([result.causes["diverged"] for result in results]),
        "pruned": estimate([result.causes["pruned"] for result in results]),
        "failed": estimate([result.counts["failed"] for result in results]),
        "infeasible": estimate([sample.infeasible for sample in group.done.values()]),
        "champions_killed": champions["killed"],
        "champions_kept": champions["kept"],
        "champions_unknown": champions["unknown"],
        "audit": dict(sum((sample.audits for sample in group.samples), Counter[str]())),
    }


def _conclusion(decisions: dict[str, Decision], problems: dict[str, list[_Group]], unit: str) -> str:
    def worded(name: str) -> str:
        if not problems[name][0].has_front:
            return in_words(decisions[name], unit.replace("_", "-"), SCORE)
        return "Fronts are compared by hypervolume. " + in_words(decisions[name], unit.replace("_", "-"), HYPERVOLUME)

    first, *others = decisions
    if not others:
        return worded(first)
    keys = ", ".join(problems[first][0].problem)
    if not problems[first][0].choice:
        return f"Each value of {keys} makes a different problem, so their champions are not ranked against each other."
    each = [f"With {name}: {worded(name)}" for name in list(decisions)[:MAX_NAMED]]
    more = [f"summary.json has {len(decisions) - MAX_NAMED} more."] if len(decisions) > MAX_NAMED else []
    return " ".join([f"Settings are compared for each value of {keys}.", *each, *more])


def _infeasibility(samples: list[Sample]) -> list[str]:
    """A sentence about the first campaign without a feasible run."""
    without = [(sample.campaign.id, sample.nearest) for sample in samples if sample.nearest]
    if not without:
        return []
    (name, nearest), *others = without
    more = f" (and likewise in {len(others)} more)" if others else ""
    return [f"In {name}{more}, no run is feasible. {nearest.in_words}."]


def _omissions(left_out: dict[str, str], total: int) -> list[str]:
    counts = Counter(left_out.values()).most_common(MAX_NAMED)
    return [f"Left out as {why}: {count} of {total} campaigns." for why, count in counts]


def _best_first(samples: list[Sample], hypervolumes: dict[str, float]) -> list[Sample]:
    """A doubt about a run that the answer leads with must not hide behind another campaign's."""
    leading = {best.campaign for _, _, best in bests_by_problem(samples, hypervolumes) if best}
    return sorted(samples, key=lambda sample: sample.campaign.id not in leading)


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


def _false_aborts(rows: list[dict[str, Any]], has_front: bool) -> str | None:
    killers = [row["label"] for row in rows if row["champions_killed"] or row["audit"].get("better_than_champion")]
    doubted = [row["label"] for row in rows if row["champions_unknown"] or row["audit"].get("perhaps_better")]
    unknown = [name for name in doubted if name not in killers]
    harm = "abort a run that belongs on its front" if has_front else "abort a better run than its champion"
    sentences = []
    if killers:
        sentences.append(f"False aborts: {listed(killers)} would {harm}.")
    if unknown:
        sentences.append(f"It is unknown whether {listed(unknown)} would {harm}.")
    return " ".join(sentences) if sentences else None

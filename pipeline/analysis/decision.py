"""Which of several settings to use, from campaigns that are paired by their seeds. This only computes."""

import itertools
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from pipeline.intervals import CONFIDENCE, deviation, half_width, scale_of

# The share of sweeps of equal settings that may claim a difference. Under 5%, as scores are seldom quite normal.
FALSE_CLAIMS = 0.03
# Of two seeds, each may well have been lucky for the same setting, by about the same amount.
MIN_SEEDS_FOR_SCORES = 3
# A sweep of more settings takes its typical noise from the pairs among the first so many.
MAX_SETTINGS_FOR_NOISE = 12


@dataclass(frozen=True)
class Trial:
    """One campaign. `merit` is its score or hypervolume, larger being better, and `full_run` a finished run's cost."""

    merit: float | None
    cost: float
    failed: int = 0
    full_run: float = 0.0
    champion: str = ""  # Its parameters, in any form that compares. Empty if chance has a part in its merit.


class Kind(StrEnum):
    NO_CHAMPION = "no_champion"
    NOTHING_TO_COMPARE = "nothing_to_compare"
    NO_COMMON_SEED = "no_common_seed"
    ONE_SEED = "one_seed"
    UNDECIDED = "undecided"
    RECOMMENDED = "recommended"


@dataclass(frozen=True)
class Contrast:
    """The chosen setting against another. The gap in score is positive where the chosen one is better."""

    other: str
    score_gap: float
    score_gap_low: float
    score_gap_high: float
    saving: float  # The share of the other's compute.
    scored_better: bool
    cheaper: bool
    other_found_nothing: bool

    @property
    def won(self) -> bool:
        return self.scored_better or self.cheaper or self.other_found_nothing


@dataclass(frozen=True)
class Decision:
    """`choice` is the setting that looks best. Only with the kind RECOMMENDED has that been shown."""

    kind: Kind
    choice: str | None = None
    seeds: int = 0
    without_champion: int = 0  # Of the choice's campaigns.
    contrasts: list[Contrast] = field(default_factory=list)


def decide(settings: Mapping[str, Mapping[int, Trial]], floor: float | None = None) -> Decision:
    """The cheapest setting that scores as well as the best, if it clearly beats each other one on score or on cost.

    `settings` has each one's trials by seed. A trial without a merit counts as `floor`, or else as the worst of all.
    """
    if all(trial.merit is None for trials in settings.values() for trial in trials.values()):
        return Decision(Kind.NO_CHAMPION)
    if len(settings) == 1:
        return Decision(Kind.NOTHING_TO_COMPARE, next(iter(settings)))
    seeds = sorted(set.intersection(*map(set, settings.values())))
    if not seeds:
        return Decision(Kind.NO_COMMON_SEED)
    paired = _Paired({name: [trials[seed] for seed in seeds] for name, trials in settings.items()}, floor)
    choice = min(paired.as_good_as_the_best(), key=paired.fair_cost)
    if len(seeds) == 1:
        return Decision(Kind.ONE_SEED, choice, 1, paired.missing(choice))
    contrasts = [paired.contrast(choice, other) for other in settings if other != choice]
    kind = Kind.RECOMMENDED if all(contrast.won for contrast in contrasts) else Kind.UNDECIDED
    return Decision(kind, choice, len(seeds), paired.missing(choice), contrasts)


class _Paired:
    """Settings with one trial for each of the same seeds."""

    def __init__(self, trials: dict[str, list[Trial]], floor: float | None) -> None:
        self._trials = trials
        self._seeds = len(next(iter(trials.values())))
        known = [trial.merit for each in trials.values() for trial in each if trial.merit is not None]
        self._scale = scale_of(known)  # A gap between huge scores would overflow.
        worst = min(known, default=0.0) if floor is None else floor  # Stands in for a champion that was not found.
        self._merits = {
            name: [(worst if trial.merit is None else trial.merit) / self._scale for trial in each]
            for name, each in trials.items()
        }
        self._fewest_failed = [min(trial.failed for trial in seed) for seed in zip(*trials.values(), strict=True)]
        pairs = itertools.combinations(list(trials)[:MAX_SETTINGS_FOR_NOISE], 2)
        self._typical_noise = statistics.median(deviation(self._gaps(*pair)) for pair in pairs)

    def missing(self, name: str) -> int:
        return sum(trial.merit is None for trial in self._trials[name])

    def as_good_as_the_best(self) -> list[str]:
        mean = {name: statistics.fmean(merits) for name, merits in self._merits.items()}
        leader = max(mean, key=lambda name: (-self.missing(name), mean[name]))
        # "Not clearly worse" is not enough: with few seeds, that would let a cheap setting that loses the champion win.
        enough = mean[leader] - deviation(self._merits[leader])
        return [
            name
            for name in mean
            if self.missing(name) == self.missing(leader) and mean[name] >= enough and not self._better(leader, name)
        ]

    def fair_cost(self, name: str) -> float:
        return sum(map(_charged, self._trials[name], self._fewest_failed))

    def contrast(self, name: str, other: str) -> Contrast:
        gaps, theirs = self._gaps(name, other), self._trials[other]
        gap, half = statistics.fmean(gaps), self._score_margin(deviation(gaps))
        savings = [
            rival.cost - _charged(own, rival.failed) for own, rival in zip(self._trials[name], theirs, strict=True)
        ]
        confidence = 1 - (1 - CONFIDENCE) / (len(self._trials) - 1)  # Bonferroni's correction, for all the rivals.
        margin = half_width(deviation(savings), self._seeds, confidence)
        their_cost = sum(rival.cost for rival in theirs)
        return Contrast(
            other=other,
            score_gap=gap * self._scale,
            score_gap_low=(gap - half) * self._scale,
            score_gap_high=(gap + half) * self._scale,
            saving=sum(savings) / (their_cost or 1),
            scored_better=self._better(name, other),
            cheaper=statistics.fmean(savings) > margin,
            other_found_nothing=self.missing(other) == self._seeds and self.missing(name) < self._seeds,
        )

    def _gaps(self, name: str, other: str) -> list[float]:
        return [own - theirs for own, theirs in zip(self._merits[name], self._merits[other], strict=True)]

    def _score_margin(self, noise: float) -> float:
        """It is widened for every pair of settings, since the data chose which pair to look at."""
        pairs = len(self._trials) * (len(self._trials) - 1) / 2
        return half_width(noise, self._seeds, 1 - FALSE_CLAIMS / pairs)

    def _better(self, name: str, other: str) -> bool:
        gaps = self._gaps(name, other)
        if self._seeds > 1 and self._repeats_itself(name) and self._repeats_itself(other):
            return gaps[0] > 0
        if self._seeds < MIN_SEEDS_FOR_SCORES:
            return False
        # A few gaps may agree by chance, above all where a campaign either finds the optimum or does not.
        return statistics.fmean(gaps) > self._score_margin(max(deviation(gaps), self._typical_noise))

    def _repeats_itself(self, name: str) -> bool:
        """Whether every seed gave the very same champion, so that chance has no part in it."""
        champions = {(trial.champion, trial.merit) for trial in self._trials[name]}
        return len(champions) == 1 and bool(self._trials[name][0].champion)


def _charged(trial: Trial, usual_failures: int) -> float:
    """Its cost, with each failure beyond the usual ones at the price of a finished run: a failure is no saving."""
    return trial.cost + max(trial.failed - usual_failures, 0) * trial.full_run

"""What a campaign's confirming runs show: whether the solver is noisy, which run is champion, and what is still owed.

The first confirming run tests for noise. If there is any, the leading runs are repeated once the search is over. That
is the *race*. `planners.confirmation` chooses its runs, and always ends with its favourite.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property

from pipeline.intervals import deviation
from pipeline.records.amendment import Bar
from pipeline.records.confirmations import number_of
from pipeline.records.experiment import Candidate, Experiment, Status, StopCause
from pipeline.records.standing import Standing
from pipeline.study.model import CampaignSpec

ROUNDING = 1e-9  # Values that differ by less than this share are the same: a parallel sum may differ so much.
MOST_CASES, COARSE_TO = 10_000, 1e-14  # A coarse value is a fraction of at most so many cases, to this precision.
MAX_TESTS = 2  # A test for noise that fails may have met the machine's trouble, so it is made once more.
MIN_REPEATS = 3  # Of a noisy champion. Fewer give an interval too wide to say anything.
MIN_LOSSES, LOST_SHARE = 2, 0.3  # A run that is lost in so many of its repeats goes behind the others.
MAX_WIDENING = 2  # Other runs may be far noisier than the champion, and widen its interval no more than this.
CLEAR_LEAD = 4  # The ranking is in doubt unless the champion leads by so many standard errors...
NEGLIGIBLE_NOISE = 1e-3  # ...or the noise is less than this share of its lead over the median run.


def deciding_values(run: Experiment, spec: CampaignSpec) -> dict[str, float]:
    """Those in which a repeat of an exact solver must agree. The run must not be lean.

    The values that the study does not name may be timings. They are needed only if the others could agree by chance.
    """
    names = {*spec.experiment.objectives, *spec.abort.watched}.union(*(each.names for each in spec.output_constraints))
    values = {name: value for name, value in run.values.items() if math.isfinite(value)}
    named = {name: value for name, value in values.items() if name in names}
    is_too_little = named.keys() <= spec.experiment.objectives.keys() and all(map(_is_coarse, named.values()))
    return values if is_too_little else named


def _is_coarse(value: float) -> bool:
    """Whether it looks like a count, or a share of a few cases such as an accuracy."""
    return math.isclose(Fraction(value).limit_denominator(MOST_CASES), value, rel_tol=COARSE_TO)


class Race:
    """A view of a campaign as it stands, with its `results` by id. Repeats of a barred run say nothing."""

    def __init__(self, standing: Standing, results: Mapping[str, Experiment]) -> None:
        self._results = results
        self._standing, self._sign = standing, standing.spec.experiment.sign
        confirmations = standing.confirmations
        self.pending = [each for each in confirmations.pending.values() if self._counts(each)]
        self._ended = [run for run in confirmations.ended if self._counts(run)]
        self._not_feasible = confirmations.not_feasible
        self._repeats: dict[str, list[Experiment]] = defaultdict(list)
        for run in self._ended:
            if run.cause is not StopCause.MANUAL:
                self._repeats[run.original].append(run)

    def _counts(self, candidate: Candidate) -> bool:
        original = self._results.get(candidate.original)
        return original is not None and original.params == candidate.params and self._standing.may_lead(original)

    def scores_of(self, run: Experiment) -> list[float]:
        """Of its confirming runs that could have been champion."""
        return [each.score or 0.0 for each in self._repeats.get(run.id, ()) if each.id not in self._not_feasible]

    def losses_of(self, run: Experiment) -> int:
        return sum(each.id in self._not_feasible for each in self._repeats.get(run.id, ()))

    def is_unreliable(self, run: Experiment) -> bool:
        """Whether it was lost too often for that to be the machine's doing."""
        losses = self.losses_of(run)
        return losses >= MIN_LOSSES and losses >= LOST_SHARE * (losses + len(self.scores_of(run)))

    @property
    def repeated(self) -> list[Experiment]:
        """The runs that have been repeated."""
        return [run for name in self._repeats if (run := self._results.get(name))]

    @cached_property
    def _tests(self) -> list[Experiment]:
        """The repeats that bear on whether the solver is noisy: also those of a run that has since been barred."""
        barred = self._standing.barred
        return [run for run in self._standing.confirmations.ended if barred.get(run.original) is not Bar.SOLVER]

    @cached_property
    def is_noisy(self) -> bool | None:
        """None if no repeat has shown it. One failure does not, and nor does a person's abort."""
        failures = sum(run.status is Status.FAILED and not run.infeasible for run in self._tests)
        told = [run for run in self._tests if _tells(run)]
        if failures >= MAX_TESTS or any(run.status is not Status.DONE or _differs(run) for run in told):
            return True
        return False if told else None

    @property
    def is_surely_exact(self) -> bool:
        """Coarse values may have agreed by chance."""
        expected = (run.confirming.expected.values() for run in self._tests if run.confirming and _tells(run))
        return self.is_noisy is False and not all(map(_is_coarse, itertools.chain(*expected)))

    @property
    def noise(self) -> float:
        """The score's standard deviation from seed to seed, pooled over the repeated runs. 0 if none shows any."""
        samples = [[run.score or 0.0, *self.scores_of(run)] for run in self.repeated]
        freedom = sum(len(sample) - 1 for sample in samples)
        if not (freedom and self.is_noisy):
            return 0.0
        return math.hypot(*(deviation(sample) * math.sqrt((len(sample) - 1) / freedom) for sample in samples))

    def least_spread_of(self, run: Experiment) -> float:
        """A champion has won partly with the runs that it is judged by. Heeding the pooled noise makes up for that."""
        own = deviation(self.scores_of(run) or [0.0])
        return min(self.noise, MAX_WIDENING * own) if own else self.noise

    @cached_property
    def runs(self) -> list[Experiment]:
        """Those that were planned with the campaign as it stands now. Any new result begins a new race."""
        leader, ended = self._standing.leader, self._standing.counts.total()
        marks = ((run, run.confirming) for run in self._ended)
        return [run for run, mark in marks if leader and mark and (mark.after, mark.leader) == (ended, leader.id)]

    @property
    def champion(self) -> Experiment | None:
        kept = [run for run in self.runs if run.id not in self._not_feasible]
        return self._results.get(kept[-1].original) if kept else self._standing.leader

    @property
    def budget(self) -> int:
        """The most runs that the race may have. The test for noise has been paid from `confirm` too."""
        standing = self._standing
        tests = self._tests[: 1 if self._tests and _tells(self._tests[0]) else MAX_TESTS]
        earlier_tests = sum(run not in self.runs for run in tests)
        return max(standing.spec.campaign.confirming_runs(standing.planned) - earlier_tests, 0)

    @property
    def next_number(self) -> int:
        confirmations = self._standing.confirmations
        return max(map(number_of, [*confirmations.ended, *confirmations.pending.values()]), default=0) + 1

    @property
    def is_untested(self) -> bool:
        return self.is_noisy is None and not self.pending and len(self._tests) < MAX_TESTS

    @property
    def owes_runs(self) -> bool:
        """Whether a campaign whose search is over needs more confirming runs than those that are pending."""
        standing, champion = self._standing, self.champion
        if champion is None or len(self.runs) >= self.budget or standing.has_spent_its_hours:
            return False
        if self.is_untested:
            return True
        if not self.is_noisy or standing.spec.experiment.has_front:
            return False
        return len(self.scores_of(champion)) + self.losses_of(champion) < MIN_REPEATS or self.is_in_doubt

    @property
    def is_in_doubt(self) -> bool:
        """Whether other parameters might well be better than the champion's."""
        standing, champion = self._standing, self.champion
        scored = [run for run in self._results.values() if run.score is not None and standing.may_lead(run)]
        rivals = [run for run in scored if champion and run.params != champion.params]
        if champion is None or not rivals:
            return False
        if self.losses_of(champion):
            return True
        own = self.scores_of(champion) or [champion.score or 0.0]
        mean, noise = statistics.mean(own), max(self.noise, deviation([champion.score or 0.0, *own]))
        if noise <= NEGLIGIBLE_NOISE * abs(mean - statistics.median_low(run.score or 0.0 for run in scored)):
            return False
        for rival in rivals:
            theirs = [rival.score or 0.0, *self.scores_of(rival)]
            standard_error = noise * math.sqrt(1 / len(own) + 1 / len(theirs))
            if self._sign * (mean - statistics.mean(theirs)) < CLEAR_LEAD * standard_error:
                return True
        return False


def _tells(repeat: Experiment) -> bool:
    return repeat.cause is not StopCause.MANUAL and (repeat.status is not Status.FAILED or repeat.infeasible)


def _differs(repeat: Experiment) -> bool:
    """If an amendment has given it another score, the one that it had is among its outputs."""
    expected, values = repeat.confirming.expected if repeat.confirming else {}, repeat.values | repeat.outputs
    return not all(
        math.isclose(values.get(name, math.nan), value, rel_tol=ROUNDING) for name, value in expected.items()
    )

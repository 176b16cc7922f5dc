"""The one account of how a campaign stands. It is the journal's entries, added up."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pipeline.records.amendment import Amendment, Bar, bar_on, could_propose
from pipeline.records.confirmations import Confirmations
from pipeline.records.experiment import Candidate, Experiment, Status, StopCause
from pipeline.records.front import front_of, is_feasible, rescored
from pipeline.records.journal import Entry
from pipeline.study.model import CampaignSpec

UNSORTED_RUNS = 100  # About so many runs are kept whole before the front is worked out again.


def beats(run: Experiment, other: Experiment | None, spec: CampaignSpec) -> bool:
    """Whether `run` would take the lead from `other`. Ties go to the earlier id."""
    if run.status is not Status.DONE or run.score is None:
        return False
    if other is None or other.score is None:
        return True
    if run.score == other.score:
        return run.order < other.order
    return spec.experiment.sign * run.score > spec.experiment.sign * other.score


def best_first(runs: Iterable[Experiment], sign: int) -> list[Experiment]:
    """Those that have a score. Ties keep their order."""
    return sorted((run for run in runs if run.score is not None), key=lambda run: -sign * (run.score or 0))


class Standing:
    """It keeps a bit for each run, and the ids of those that failed. The order in which runs ended does not matter.

    Any of the journal's lines may have been lost, so none depends on an earlier one.

    An amendment closes the rounds that have begun. They then count as full in `planned`, whatever their sizes were, so
    that `divmod(planned, round_size)` is always the round and index of the next candidate.
    """

    def __init__(self, spec: CampaignSpec, entries: Iterable[Entry] = (), amendments: Sequence[Amendment] = ()) -> None:
        self.spec = spec
        self.amendments = amendments
        self.first_open_round = amendments[-1].first_round if amendments else 0
        self.rounds_begun = self.first_open_round
        self.round_size = amendments[-1].round_size if amendments else 0  # Of the open rounds, the last may be smaller.
        self.planned = self.first_open_round * self.round_size
        self.barred: dict[str, Bar] = {}  # The runs that an amendment keeps from being champion.
        self._withdrawn: dict[str, Candidate] = {}  # They have no result, and the amended study would not run them.
        self.pending: dict[str, Candidate] = {}
        self.not_feasible: set[str] = set()  # The finished runs that break a constraint on outputs.
        self._contenders: list[Experiment] = []  # The front, and then the feasible runs that have ended since.
        self._front_size = 0
        self.confirmations = Confirmations()
        self.counts: Counter[Status] = Counter()
        self.causes: Counter[StopCause] = Counter()  # Of the runs that did not fail.
        self.core_seconds = 0.0
        self._known: dict[int, int] = {}  # By round, a bit for each index that has a candidate.
        self._failed: set[str] = set()
        self.update(entries)

    def update(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.take(entry)

    def take(self, entry: Entry) -> None:
        if not self.amendments:
            self._learn_round_size(entry)
        if candidates := entry.planned or entry.retried:
            self.plan(candidates)
        if entry.ended:
            self.add(self.as_scored_now(entry.ended, entry.version), entry.version)
        if entry.control:
            self._pay_for(entry.control)
        for candidate in entry.retried or ():
            if candidate.confirming:
                self.confirmations.retry(candidate)
            elif candidate.id in self._failed:
                self._retry(candidate)

    def as_scored_now(self, run: Experiment, version: int | None) -> Experiment:
        """An amendment may have put another objective first since the run's line was written."""
        later = () if version is None else self.amendments[version:]
        return (rescored(run, later[0].former_study, self.spec) or run) if later else run

    def _learn_round_size(self, entry: Entry) -> None:
        if entry.round_size:
            self.round_size = max(self.round_size, entry.round_size)
        elif entry.ended and not self._knows(*entry.ended.order):  # An earlier version's, whose plan is lost.
            self.round_size = max(self.round_size, self.spec.campaign.candidates or 0)

    def could_run(self, candidate: Candidate) -> bool:
        """Whether the study, as it is now, allows the candidate's parameters."""
        return candidate.round >= self.first_open_round or could_propose(self.spec, candidate)

    def _await(self, candidate: Candidate) -> None:
        waiting = self.pending if self.could_run(candidate) else self._withdrawn
        waiting[candidate.id] = candidate

    def _knows(self, number: int, index: int) -> bool:
        return bool(self._known.get(number, 0) >> index & 1)

    def _pay_for(self, run: Experiment) -> None:
        self.core_seconds += run.core_seconds

    def _retry(self, candidate: Candidate) -> None:
        """Take back a failure. The time that it took stays spent."""
        self._failed.remove(candidate.id)
        self.barred.pop(candidate.id, None)
        self._await(candidate)
        self.counts[Status.FAILED] -= 1

    def plan(self, candidates: list[Candidate]) -> list[Candidate]:
        """Take in candidates, and return those that were new."""
        new = []
        for candidate in candidates:
            if candidate.confirming:
                self.confirmations.plan(candidate)
                continue
            number, index = candidate.order
            if not self._knows(number, index):
                self._known[number] = self._known.get(number, 0) | 1 << index
                self.rounds_begun = max(self.rounds_begun, number + 1)
                if number >= self.first_open_round:
                    self.round_size = max(self.round_size, index + 1)
                    self.planned += 1
                self._await(candidate)
                new.append(candidate)
        return new

    def add(self, run: Experiment, version: int | None = None) -> bool:
        """Take in a run that ended, and say if it counts. Interrupted, it waits.

        Its first final outcome stands, unless that is a failure: a second one then shows that it was retried.
        `version` is that of its line in the journal. Left out, the run was made under the study as it is now.
        """
        if run.confirming:
            if self.confirmations.add(run, is_feasible(run, self.spec)):
                self._pay_for(run)
            return False
        if not self._knows(*run.order):
            self.plan([run.as_candidate()])
        if run.status is Status.INTERRUPTED:
            self._pay_for(run)
            return False
        if run.id in self._failed:
            self._retry(run.as_candidate())
        if not (self.pending.pop(run.id, None) or self._withdrawn.pop(run.id, None)):
            return False
        self.counts[run.status] += 1
        if run.status is Status.FAILED:
            self._failed.add(run.id)
        elif run.cause:
            self.causes[run.cause] += 1
        self._pay_for(run)
        if version is not None and (bar := bar_on(run, version, self.spec, self.amendments)):
            self.barred[run.id] = bar
        if is_feasible(run, self.spec):
            if run.id not in self.barred:
                self._contend(run)
        elif run.status is Status.DONE:
            self.not_feasible.add(run.id)
        return True

    def _contend(self, run: Experiment) -> None:
        self._contenders.append(run)
        if len(self._contenders) > 2 * self._front_size + UNSORTED_RUNS:
            _ = self.front

    @property
    def front(self) -> list[Experiment]:
        """The feasible, unbarred runs that no other beats in every objective. With one objective, that is the best."""
        if len(self._contenders) > self._front_size:
            self._contenders = front_of(self._contenders, self.spec)
            self._front_size = len(self._contenders)
        return self._contenders

    @property
    def leader(self) -> Experiment | None:
        """The run with the best score. It is the champion, unless confirming runs show another to be better."""
        return self.front[0] if self.front else None

    def may_lead(self, run: Experiment) -> bool:
        """Whether nothing but its score could keep a finished run from being champion."""
        return run.id not in self.barred and run.id not in self.not_feasible

    @property
    def has_spent_its_hours(self) -> bool:
        hours = self.spec.campaign.core_hours
        return hours is not None and self.core_seconds >= 3600 * hours

    @property
    def unfinished(self) -> dict[str, Candidate]:
        """The pending runs, and the pending confirming runs too."""
        return self.pending | self.confirmations.pending

    @property
    def tally(self) -> dict[str, int]:
        """The runs by status, and again by cause."""
        return {kind.value: count for kind, count in (*self.counts.items(), *self.causes.items())}

    def round_ended(self, number: int) -> bool:
        """Whether that round is fully planned, and none of its runs is pending."""
        whole = number < self.first_open_round or self._known.get(number, 0).bit_count() == self.round_size
        return whole and not any(candidate.round == number for candidate in self.pending.values())

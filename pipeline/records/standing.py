"""The one account of how a campaign stands. It is the journal's entries, added up."""

from collections import Counter
from collections.abc import Iterable

from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.journal import Entry
from pipeline.study.model import CampaignSpec


def beats(run: Experiment, other: Experiment | None, spec: CampaignSpec) -> bool:
    """Whether `run` would take the lead from `other`. Ties go to the earlier id."""
    if run.status is not Status.DONE or run.score is None:
        return False
    if other is None or other.score is None:
        return True
    if run.score == other.score:
        return run.order < other.order
    return spec.experiment.sign * run.score > spec.experiment.sign * other.score


class Standing:
    """Its memory does not grow with the campaign. The order in which runs ended does not matter."""

    def __init__(self, spec: CampaignSpec, entries: Iterable[Entry] = ()) -> None:
        self.spec = spec
        self.planned = 0
        self.rounds_begun = 0
        self.round_size = 0  # That of the first round.
        self.pending: dict[str, Candidate] = {}
        self.champion: Experiment | None = None
        self.counts: Counter[Status] = Counter()
        self.core_seconds = 0.0
        self._last_size = 0
        self.update(entries)

    def update(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.planned:
                self.plan(entry.planned)
            if entry.ended:
                self.add(entry.ended)
            if entry.control:
                self._pay_for(entry.control)
            for candidate in entry.retried or ():
                self._retry(candidate)

    def _pay_for(self, run: Experiment) -> None:
        self.core_seconds += run.core_seconds

    def _retry(self, candidate: Candidate) -> None:
        """Take back a failure. The time that it took stays spent."""
        if candidate.id not in self.pending:
            self.pending[candidate.id] = candidate
            self.counts[Status.FAILED] -= 1

    def plan(self, candidates: list[Candidate]) -> list[Candidate]:
        """Take in candidates, which come in order of id, and return those that were new."""
        new = []
        for candidate in candidates:
            if candidate.order in ((self.rounds_begun, 0), (self.rounds_begun - 1, self._last_size)):
                self.rounds_begun, self._last_size = candidate.round + 1, candidate.index + 1
                if candidate.round == 0:
                    self.round_size += 1
                self.pending[candidate.id] = candidate
                new.append(candidate)
        self.planned += len(new)
        return new

    def add(self, run: Experiment) -> bool:
        """Take in a run that ended, and say if it counts. Its first final outcome stands; interrupted, it waits."""
        if run.status is Status.INTERRUPTED or run.id not in self.pending:
            return False
        del self.pending[run.id]
        self.counts[run.status] += 1
        self._pay_for(run)
        if beats(run, self.champion, self.spec):
            self.champion = run
        return True

    def round_ended(self, number: int) -> bool:
        """Whether that round is fully planned, and none of its runs is pending."""
        whole = number + 1 < self.rounds_begun or self._last_size == self.round_size
        return whole and not any(candidate.round == number for candidate in self.pending.values())

"""A campaign's past, and what follows from it: the champion, and whether to go on."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.journal import Entry
from pipeline.study.model import Study


class CampaignStatus(StrEnum):
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INCOMPLETE = "incomplete"


class History:
    """The journal's entries, folded. Nothing here depends on the order in which runs ended."""

    def __init__(self, study: Study, entries: Iterable[Entry] = ()) -> None:
        self.study = study
        self.rounds: list[list[Candidate]] = []
        self.pending: dict[str, Candidate] = {}
        self.champion: Experiment | None = None
        self.counts: Counter[Status] = Counter()
        self.steps: float = 0
        self.core_seconds = 0.0
        self.reported: set[str] = set()
        self._finished: dict[str, Experiment] = {}
        self._round_bests: dict[int, Experiment] = {}
        self.update(entries)

    def update(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.planned:
                self.plan(entry.planned)
            if entry.ended:
                self.add(entry.ended)

    def plan(self, candidates: list[Candidate]) -> bool:
        """Take in a round's candidates. False if that round is known already."""
        if not candidates or candidates[0].round != len(self.rounds):
            return False
        self.rounds.append(candidates)
        self.pending.update((candidate.id, candidate) for candidate in candidates)
        return True

    def add(self, run: Experiment) -> None:
        """Take in a run that ended. A run's first final outcome stands; an interrupted run stays pending."""
        if run.status is Status.INTERRUPTED or self.pending.pop(run.id, None) is None:
            return
        self._finished[run.id] = run
        self.counts[run.status] += 1
        self.steps += run.steps
        self.core_seconds += run.core_seconds
        self.reported.update(run.metrics)
        if self.beats(run, self._round_bests.get(run.round)):
            self._round_bests[run.round] = run
        if self.beats(run, self.champion):
            self.champion = run

    def beats(self, run: Experiment, other: Experiment | None) -> bool:
        """Whether `run` would take the lead from `other`. Ties go to the earlier id."""
        if run.status is not Status.DONE or run.score is None:
            return False
        if other is None or other.score is None:
            return True
        sign = self.study.experiment.sign
        return (sign * run.score, other.order) > (sign * other.score, run.order)

    def finished(self, candidates: Iterable[Candidate]) -> list[Experiment]:
        """The outcomes of those candidates that have one."""
        return [run for candidate in candidates if (run := self._finished.get(candidate.id))]

    @property
    def experiments(self) -> list[Experiment]:
        """Every finished run, in order of id."""
        return self.finished(candidate for candidates in self.rounds for candidate in candidates)

    @property
    def round_bests(self) -> list[float | None]:
        """Each round's best score so far, or None where no run survived."""
        return [run.score if (run := self._round_bests.get(number)) else None for number in range(len(self.rounds))]

    def conclusion(self) -> tuple[CampaignStatus, str]:
        """Whether the campaign is over, and why."""
        if self.rounds and not self.pending:
            if reason := self._fault():
                return CampaignStatus.FAILED, reason
            if reason := self._goal_met():
                return CampaignStatus.DONE, reason
        return CampaignStatus.INCOMPLETE, ""

    def _fault(self) -> str | None:
        first = self.finished(self.rounds[0])
        if all(run.status is Status.FAILED and not run.reports for run in first):
            return f"every run of round 0 failed before reporting anything. {first[0].id}: {first[0].reason}"
        if self.champion and (missing := self.study.abort.watched - self.reported):
            return (
                f"[abort] watches {', '.join(map(repr, sorted(missing)))}, which no run reported, so the runs were not "
                f"supervised. Reported: {', '.join(sorted(self.reported)) or 'nothing'}"
            )
        return None

    def _goal_met(self) -> str | None:
        search, sign = self.study.campaign, self.study.experiment.sign
        best = self.champion.score if self.champion else None
        if search.target is not None and best is not None and sign * best >= sign * search.target:
            return f"reached the target {search.target:g}"
        if len(self.rounds) >= search.rounds:
            return f"ran {len(self.rounds)} round{'s' * (len(self.rounds) > 1)}"
        if search.tolerance is not None:
            *earlier, last = self.round_bests
            before = max((sign * score for score in earlier if score is not None), default=None)
            if last is not None and before is not None and abs(sign * last - before) <= search.tolerance:
                return f"converged to within {search.tolerance:g}"
        return None

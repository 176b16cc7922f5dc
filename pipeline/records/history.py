"""A campaign's past, and what follows from it: the champion, and whether to go on."""

import copy
import math
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from pipeline.records.experiment import Candidate, Experiment, Idle, Status
from pipeline.records.journal import Entry
from pipeline.records.supervision import Finding, findings
from pipeline.study.model import NEVER_REPEAT, CampaignSpec

# The rules are held against this many of a campaign's first runs, so that a long one is not slowed or stopped late.
RUNS_EXAMINED = 200


class CampaignStatus(StrEnum):
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INCOMPLETE = "incomplete"


class Standing:
    """The journal's entries, folded into memory that does not grow. The order in which runs ended does not matter."""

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
                self.round_size += not candidate.round
                self.pending[candidate.id] = candidate
                new.append(candidate)
        self.planned += len(new)
        return new

    def add(self, run: Experiment) -> bool:
        """Take in a run that ended, and say if it counts. Its first final outcome stands; interrupted, it waits."""
        if run.status is Status.INTERRUPTED or self.pending.pop(run.id, None) is None:
            return False
        self.counts[run.status] += 1
        self._pay_for(run)
        if self.beats(run, self.champion):
            self.champion = run
        return True

    def beats(self, run: Experiment, other: Experiment | None) -> bool:
        """Whether `run` would take the lead from `other`. Ties go to the earlier id."""
        if run.status is not Status.DONE or run.score is None:
            return False
        if other is None or other.score is None:
            return True
        sign = self.spec.experiment.sign
        return (sign * run.score, other.order) > (sign * other.score, run.order)

    def round_ended(self, number: int) -> bool:
        """Whether that round is fully planned, and none of its runs is pending."""
        whole = number + 1 < self.rounds_begun or self._last_size == self.round_size
        return whole and not any(candidate.round == number for candidate in self.pending.values())


class History(Standing):
    """A campaign's standing, with every candidate and outcome."""

    def __init__(self, spec: CampaignSpec, entries: Iterable[Entry] = ()) -> None:
        self.rounds: list[list[Candidate]] = []
        self.candidates: list[Candidate] = []
        self.steps: float = 0
        self.reported: set[str] = set()
        self.restarted: set[str] = set()  # The runs that were interrupted, or retried after a failure.
        self._idle: dict[str, Idle] | None = None
        self._finished: dict[str, Experiment] = {}
        self._round_bests: dict[int, Experiment] = {}
        super().__init__(spec, entries)

    def plan(self, candidates: list[Candidate]) -> list[Candidate]:
        for candidate in (new := super().plan(candidates)):
            if not candidate.index:
                self.rounds.append([])
            self.rounds[-1].append(candidate)
        self.candidates += new
        return new

    def extended(self, candidates: list[Candidate]) -> "History":
        """A view for planning, in which these candidates are pending too."""
        if not candidates:
            return self
        view = copy.copy(self)
        view.rounds = self.rounds[:-1] + [list(last) for last in self.rounds[-1:]]
        view.candidates, view.pending = list(self.candidates), dict(self.pending)
        view.plan(candidates)
        return view

    def add(self, run: Experiment) -> bool:
        if run.status is Status.INTERRUPTED:
            self.restarted.add(run.id)
        if not super().add(run):
            return False
        self._finished[run.id] = run
        self.steps += run.steps
        self.reported.update(run.metrics)
        if run.reports or run.status is Status.DONE:
            before = run.idle_rules if self._idle is None else self._idle
            self._idle = {
                name: reason if before[name] is reason else Idle.SHORT
                for name, reason in run.idle_rules.items()
                if name in before
            }
        if self.beats(run, self._round_bests.get(run.round)):
            self._round_bests[run.round] = run
        return True

    def _retry(self, candidate: Candidate) -> None:
        if run := self._finished.pop(candidate.id, None):
            super()._retry(candidate)
            self.steps -= run.steps
            self.restarted.add(run.id)

    def finished(self, candidates: Iterable[Candidate]) -> list[Experiment]:
        """The outcomes of those candidates that have one."""
        return [run for candidate in candidates if (run := self._finished.get(candidate.id))]

    @property
    def experiments(self) -> list[Experiment]:
        """Every finished run, in order of id."""
        return self.finished(self.candidates)

    @property
    def round_bests(self) -> list[float | None]:
        """Each round's best score, or None where no run survived."""
        return [run.score if (run := self._round_bests.get(number)) else None for number in range(len(self.rounds))]

    @property
    def bests_so_far(self) -> list[float | None]:
        """The champion's score after each round."""
        best, scores = None, []
        for number in range(len(self.rounds)):
            if (run := self._round_bests.get(number)) and self.beats(run, best):
                best = run
            scores.append(best.score if best else None)
        return scores

    def conclusion(self) -> tuple[CampaignStatus, str]:
        """Whether the campaign is over, and why."""
        return (not self.pending and self.reason_to_stop()) or (CampaignStatus.INCOMPLETE, "")

    def reason_to_stop(self) -> tuple[CampaignStatus, str] | None:
        """Why nothing more is to be planned."""
        if self.rounds and (reason := self._fault()):
            return CampaignStatus.FAILED, reason
        if not (self.rounds and (reason := self._goal_met())):
            return None
        if self.counts[Status.FAILED] == self.planned:
            first = self.experiments[0]
            return CampaignStatus.FAILED, f"all {self.planned} runs failed. {first.id}: {first.reason}"
        return CampaignStatus.DONE, reason

    def findings(self) -> list[Finding]:
        """What the runs show to be wrong with the rules."""
        if not self.spec.abort.all_rules:
            return []
        return list(findings(self.spec, self.finished(self.candidates[:RUNS_EXAMINED]), self._idle or {}))

    def _fault(self) -> str | None:
        first = self.finished(self.rounds[0])
        if len(first) == len(self.rounds[0]) and all(map(_never_started, first)):
            return f"every run of round 0 failed before reporting anything. {first[0].id}: {first[0].reason}"
        if self.champion and (missing := self.spec.watched - self.reported):
            return (
                f"[abort] watches {', '.join(map(repr, sorted(missing)))}, which no run reported, so the runs were not "
                f"supervised. Reported: {', '.join(sorted(self.reported)) or 'nothing'}"
            )
        return next((finding.text for finding in self.findings() if finding.is_fault), None)

    def _goal_met(self) -> str | None:
        search, sign = self.spec.campaign, self.spec.experiment.sign
        best = self.champion.score if self.champion else None
        if search.target is not None and best is not None and sign * best >= sign * search.target:
            return f"reached the target {search.target:g}"
        if self.planned >= search.rounds * self.round_size:
            return f"ran {len(self.rounds)} round{'s' * (len(self.rounds) > 1)}"
        if search.core_hours is not None and self.core_seconds >= 3600 * search.core_hours:
            return f"spent its budget of {search.core_hours:g} core-hours"
        if self._exhausted():
            return "tried every combination of the parameters"
        if search.tolerance is not None:
            ended = next((number for number in reversed(range(len(self.rounds))) if self.round_ended(number)), 0)
            *earlier, last = self.round_bests[: ended + 1]
            before = max((sign * score for score in earlier if score is not None), default=None)
            if last is not None and before is not None and abs(sign * last - before) <= search.tolerance:
                return f"converged to within {search.tolerance:g}"
        return None

    def _exhausted(self) -> bool:
        """Whether a planner that never repeats itself has nothing left to propose."""
        free = self.spec.free
        size = math.prod(parameter.size for parameter in free.values())
        if not free or self.planned < size or self.spec.campaign.planner not in NEVER_REPEAT:
            return False
        return len({repr(candidate.params) for candidate in self.candidates}) >= size


def _never_started(run: Experiment) -> bool:
    return run.status is Status.FAILED and not run.reports and not run.infeasible

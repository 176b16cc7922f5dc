"""A campaign's past, and what follows from it: the champion, and whether to go on."""

import bisect
import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from operator import attrgetter

from pipeline.records.amendment import Amendment, Bar
from pipeline.records.experiment import Candidate, Experiment, Idle, Status
from pipeline.records.findings import Finding, findings, misnamed, shows_outputs
from pipeline.records.journal import Entry, Reader
from pipeline.records.race import Race
from pipeline.records.standing import Standing, beats
from pipeline.study.base import Value
from pipeline.study.model import NEVER_REPEAT, CampaignSpec

# The rules are held against this many of a campaign's first runs, so that a long one is not slowed or stopped late.
RUNS_EXAMINED = 200


class CampaignStatus(StrEnum):
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INCOMPLETE = "incomplete"


class History(Standing):
    """A campaign's standing, which also keeps every candidate and outcome."""

    def __init__(self, spec: CampaignSpec, entries: Iterable[Entry] = (), amendments: Sequence[Amendment] = ()) -> None:
        self.rounds: list[list[Candidate]] = [[] for _ in range(amendments[-1].first_round if amendments else 0)]
        self.candidates: list[Candidate] = []  # In order of id.
        self.prior: list[Experiment] = []  # Earlier results. They only inform the planner.
        self.damage: list[str] = []  # What is wrong with the journal that it was read from.
        self.steps: float = 0
        self.reported: set[str] = set()
        self._output_names: set[str] = set()  # Of the runs under the study as it is now.
        self.restarted: set[str] = set()  # The runs that were interrupted, or retried after a failure.
        self._idle: dict[str, Idle] | None = None
        self._finished: dict[str, Experiment] = {}
        self._round_bests: dict[int, Experiment] = {}
        self._versions: dict[str, int] = {}  # Of the runs that ended before the last amendment.
        # From this round and index on, runs had the present solver and rules, and so can show what is wrong with them.
        self._examined_from = max(
            (each.first_order for each in amendments if each.changes_solver or each.changes_rules), default=(0, 0)
        )
        super().__init__(spec, entries, amendments)
        if isinstance(entries, Reader):
            self.damage += entries.damage

    def take(self, entry: Entry) -> None:
        super().take(entry)
        if entry.loss:
            self.damage.append(entry.loss)

    def plan(self, candidates: list[Candidate]) -> list[Candidate]:
        new = super().plan(candidates)
        self.rounds += [[] for _ in range(self.rounds_begun - len(self.rounds))]
        for candidate in new:
            _insert(candidate, self.rounds[candidate.round])
            _insert(candidate, self.candidates)
        return new

    def extended(self, candidates: list[Candidate]) -> "History":
        """A view for planning, in which these candidates are pending too."""
        if not candidates:
            return self
        view, first = copy.copy(self), min(candidate.round for candidate in candidates)
        view.rounds = self.rounds[:first] + [list(each) for each in self.rounds[first:]]
        view.candidates, view.pending, view._known = list(self.candidates), dict(self.pending), dict(self._known)
        view._withdrawn = dict(self._withdrawn)
        view.plan(candidates)
        return view

    def before(self, number: int) -> "History":
        """The history of the rounds before that one."""
        earlier = History(self.spec, amendments=self.amendments)
        earlier.prior = self.prior
        for run in self.finished(earlier.plan([each for each in self.candidates if each.round < number])):
            earlier.add(run, self.version_of(run))
        for run in self.confirmations.ended:
            if run.confirming and run.confirming.after < earlier.counts.total():
                earlier.add(run)
        return earlier

    @property
    def missing(self) -> list[tuple[int, int]]:
        """The round and index of each run that must have been planned, but of which no line is left.

        Those of closed rounds are left out, because the study that planned them is gone.
        """
        size, search = self.round_size, self.spec.campaign
        expected = self.rounds_begun * size
        if search.overlap and self.rounds_begun > self.first_open_round:  # Otherwise a round is planned all at once.
            expected -= size - 1 - self.candidates[-1].index
        if self.planned == expected or self._exhausted():
            return []
        positions = range(self.first_open_round * size, min(expected, search.rounds * size))
        places = (divmod(position, size) for position in positions)
        return [place for place in places if not self._knows(*place)]

    @property
    def owed(self) -> list[Candidate]:
        """What the last amendment wants run now. Each repeat waits to see whether the one before makes it needless."""
        if not self.amendments:
            return []
        amendment, sign = self.amendments[-1], self.spec.experiment.sign
        best = sign * (self.leader.score or 0.0) if self.leader else -math.inf
        wanted = [repeat.candidate for repeat in amendment.repeats if sign * repeat.score > best]
        first_without_result = [candidate for candidate in wanted if not self.has_result(candidate.id)][:1]
        return [each for each in [*amendment.starts, *first_without_result] if not self._knows(*each.order)]

    @property
    def is_catching_up(self) -> bool:
        """Whether closed rounds still have runs to come. No further round is planned until they have ended."""
        if not self.amendments:
            return False
        return bool(self.owed) or any(each.round < self.first_open_round for each in self.pending.values())

    def version_of(self, run: Experiment) -> int:
        """The number of amendments that the campaign had when the run ended."""
        return self._versions.get(run.id, len(self.amendments))

    def study_of(self, run: Experiment) -> CampaignSpec:
        """The study that the run ended under."""
        later = self.amendments[self.version_of(run) :]
        return later[0].former_study if later else self.spec

    def add(self, run: Experiment, version: int | None = None) -> bool:
        if run.status is Status.INTERRUPTED:
            self.restarted.add(run.id)
        if run.confirming and run.status is not Status.INTERRUPTED and not self.result_of(run.id):
            self.steps += run.steps
        if not super().add(run, version):
            return False
        self._finished[run.id] = run
        if version is not None and version < len(self.amendments):
            self._versions[run.id] = version
        elif shows_outputs(run, self.spec):
            self._output_names.update(run.values)
        self.steps += run.steps
        self.reported.update(run.metrics)
        if (run.reports or run.status is Status.DONE) and run.order >= self._examined_from:
            before = run.idle_rules if self._idle is None else self._idle
            self._idle = {
                name: reason if before[name] is reason else Idle.SHORT
                for name, reason in run.idle_rules.items()
                if name in before
            }
        if self.may_lead(run) and beats(run, self._round_bests.get(run.round), self.spec):
            self._round_bests[run.round] = run
        return True

    def _retry(self, candidate: Candidate) -> None:
        super()._retry(candidate)
        self.steps -= self._finished.pop(candidate.id).steps
        self._versions.pop(candidate.id, None)
        self.restarted.add(candidate.id)

    @property
    def champion(self) -> Experiment | None:
        return self.race.champion

    @property
    def race(self) -> Race:
        return Race(self, self._finished)

    def result_of(self, experiment: str) -> Experiment | None:
        """Of a run in a round, or of a confirming run."""
        return self._finished.get(experiment) or self.confirmations.result_of(experiment)

    def has_result(self, experiment: str) -> bool:
        return experiment in self._finished

    def finished(self, candidates: Iterable[Candidate]) -> list[Experiment]:
        """The outcomes of those candidates that have one."""
        return [run for candidate in candidates if (run := self._finished.get(candidate.id))]

    @property
    def experiments(self) -> list[Experiment]:
        """Every finished run, in order of id."""
        return self.finished(self.candidates)

    @property
    def comparable(self) -> list[Experiment]:
        """The finished runs of the present solver, with parameters that the study allows, in order of id."""
        return [run for run in self.experiments if self.barred.get(run.id) not in (Bar.PARAMETERS, Bar.SOLVER)]

    @property
    def unbarred(self) -> list[Experiment]:
        """The finished runs that no amendment has barred, in order of id. Only these may set the bar for others."""
        return [run for run in self.experiments if run.id not in self.barred]

    @property
    def round_bests(self) -> list[float | None]:
        """Each round's best score, or None where no run survived."""
        return [run.score if (run := self._round_bests.get(number)) else None for number in range(len(self.rounds))]

    @property
    def bests_so_far(self) -> list[float | None]:
        """The best score after each round."""
        best, scores = None, []
        for number in range(len(self.rounds)):
            if (run := self._round_bests.get(number)) and beats(run, best, self.spec):
                best = run
            scores.append(best.score if best else None)
        return scores

    def conclusion(self) -> tuple[CampaignStatus, str]:
        """Whether the campaign is over, and why."""
        reason = None if self.pending or self.race.pending or self.owes_confirmation else self.reason_to_stop()
        return reason or (CampaignStatus.INCOMPLETE, "")

    @property
    def owes_confirmation(self) -> bool:
        """Whether the search has ended well, and more confirming runs are to be planned now."""
        if self.pending or (race := self.race).pending or not race.budget:
            return False
        status, _ = self.reason_to_stop() or (CampaignStatus.INCOMPLETE, "")
        return status is CampaignStatus.DONE and race.owes_runs

    def reason_to_stop(self) -> tuple[CampaignStatus, str] | None:
        """Why nothing more is to be planned."""
        if not self.rounds or self.missing or self.is_catching_up:
            return None
        if fault := self._fault():
            return CampaignStatus.FAILED, fault
        reason = self._goal_met()
        if reason is None:
            return None
        if failures := self._nothing_but_failures():
            first = failures[0]
            since = " since the amendment" if self.amendments else ""
            return CampaignStatus.FAILED, f"all {len(failures)} runs{since} failed. {first.id}: {first.reason}"
        return CampaignStatus.DONE, reason

    def _nothing_but_failures(self) -> list[Experiment]:
        """The runs of the study as it is now, if all of them have failed and no earlier one is champion."""
        if self.leader or self.pending:
            return []
        runs = [run for run in self.experiments if run.id not in self._versions]
        return runs if all(run.status is Status.FAILED for run in runs) else []

    def _examined(self) -> range:
        """Which of the `candidates` the rules are held against."""
        first = bisect.bisect_left(self.candidates, self._examined_from, key=attrgetter("order"))
        return range(first, first + RUNS_EXAMINED)

    def findings(self) -> list[Finding]:
        """What the runs show to be wrong with the rules, or with the names of outputs."""
        has_had_a_round = self.round_ended(self.first_open_round)
        of_names = list(misnamed(self.spec, self._output_names)) if has_had_a_round else []
        if not self.spec.abort.all_rules:
            return of_names
        examined = self._examined()
        runs = self.finished(self.candidates[examined.start : examined.stop])
        return [*of_names, *findings(self.spec, runs, self._idle or {})]

    def _fault(self) -> str | None:
        number = self.first_open_round
        first = self.finished(self.rounds[number]) if number < len(self.rounds) else []
        if first and len(first) == len(self.rounds[number]) and all(map(_never_started, first)):
            return f"every run of round {number} failed before reporting anything. {first[0].id}: {first[0].reason}"
        if (self.leader or self.not_feasible) and (missing := self.spec.watched - self.reported):
            return (
                f"[abort] watches {', '.join(map(repr, sorted(missing)))}, which no run reported, so the runs were not "
                f"supervised. Reported: {', '.join(sorted(self.reported)) or 'nothing'}"
            )
        return next((finding.text for finding in self.findings() if finding.is_fault), None)

    def _goal_met(self) -> str | None:
        search, sign = self.spec.campaign, self.spec.experiment.sign
        if self.leader and self.spec.reaches_target(self.leader.score):
            return f"reached the target {search.target:g}"
        if self.planned >= search.rounds * self.round_size:
            return "ran 1 round" if len(self.rounds) == 1 else f"ran {len(self.rounds)} rounds"
        if self.has_spent_its_hours:
            return f"spent its budget of {search.core_hours:g} core-hours"
        if self._exhausted():
            return f"tried every {'allowed ' * bool(self.spec.parameter_constraints)}combination of the parameters"
        if search.tolerance is not None:
            ended = next((number for number in reversed(range(len(self.rounds))) if self.round_ended(number)), 0)
            *earlier, last = self.round_bests[: ended + 1]
            before = max((sign * score for score in earlier if score is not None), default=None)
            is_close = last is not None and before is not None and abs(sign * last - before) <= search.tolerance
            if is_close and ended >= self.first_open_round:
                return f"converged to within {search.tolerance:g}"
        return None

    def _exhausted(self) -> bool:
        """Whether a planner that never repeats itself has nothing left to propose."""
        free = self.spec.free
        size = math.prod(parameter.size for parameter in free.values())
        if not free or size == math.inf or self.spec.campaign.planner not in NEVER_REPEAT:
            return False
        region = None
        if self.spec.parameter_constraints:
            from pipeline.study.region import region_of  # It brings NumPy, which other campaigns' readers do without.

            region = region_of(self.spec)
        if len(self.candidates) + len(self.prior) < (region.least_size if region else size):
            return False
        tried = {repr(self.spec.completed(params)) for params in self._tried()}
        if region:
            return all(repr(self.spec.completed(point)) in tried for point in region.points())
        return len(tried) >= size

    def _tried(self) -> Iterator[dict[str, Value]]:
        yield from (run.params for run in self.prior if not self.spec.distance(run.params))
        yield from (candidate.params for candidate in self.candidates if self.could_run(candidate))


def _insert(candidate: Candidate, ordered: list[Candidate]) -> None:
    if ordered and candidate.order < ordered[-1].order:
        bisect.insort(ordered, candidate, key=attrgetter("order"))
    else:
        ordered.append(candidate)


def _never_started(run: Experiment) -> bool:
    return run.status is Status.FAILED and not run.reports and not run.infeasible

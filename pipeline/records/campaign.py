"""One campaign's folder: its frozen study, journal, result and the champion's bulk output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from pipeline.intervals import estimate
from pipeline.records import damage, prior
from pipeline.records.amendment import Amendment, Change
from pipeline.records.exchanges import Exchange
from pipeline.records.experiment import Experiment, Status, StopCause
from pipeline.records.files import Record, keep_only_log
from pipeline.records.history import CampaignStatus, History
from pipeline.records.journal import Entry, Reader, Writer
from pipeline.records.lean import LeanHistory
from pipeline.records.lease import no_lease_needed
from pipeline.records.outputs import ArraySummary, Outputs
from pipeline.records.race import Race
from pipeline.records.trace import Trace
from pipeline.records.trace_index import TraceIndex
from pipeline.study.base import Value
from pipeline.study.model import CampaignSpec, Search
from pipeline.study.stored_function import StoredFunction


class FunctionCopy(Record):
    """A function that was given in Python: its file in `inputs/`, and the hashes of all that it consists of."""

    file: str
    parts: dict[str, str]


class Sources(Record):
    """The user's files that a campaign depends on, with their hashes."""

    checked: dict[str, str] = {}  # Used where they are. The paths are relative to the study.
    copied: dict[str, str] = {}  # By their name in a run's folder. The copies are in `inputs/`, named by hash.
    functions: dict[str, FunctionCopy] = {}  # By their reference in the study.
    empty_folders: list[str] = []  # Made in a run's folder.
    prior: str | None = None  # The file in `inputs/` that has the earlier results which `campaign.prior` names.
    made: dict[str, bytes] = Field(default={}, exclude=True)  # By hash, the content of inputs that are no copies.
    origins: dict[str, Path] = Field({}, exclude=True)  # Where to copy each hash from.


class Frozen(Record):
    """A campaign as it was last submitted. Campaigns of one `edition` differ only in their swept settings."""

    id: str
    settings: dict[str, Value]
    spec: CampaignSpec = Field(validation_alias=AliasChoices("study", "spec"), serialization_alias="study")
    base: Path
    sources: Sources
    amendments: list[Amendment] = []
    edition: int = 0


class Confirmed(Record):
    """A champion's mean score in its confirming `runs`, with a 95% interval if they are enough for one."""

    mean: float
    low: float | None = None
    high: float | None = None
    runs: int
    lost: int = 0  # Further confirming runs, which gave no score or broke a constraint.


class Champion(Record):
    id: str
    params: dict[str, Value]
    score: float  # Of the run that got it selected, which may have been lucky.
    confirmed: Confirmed | None = None

    @classmethod
    def of(cls, run: Experiment, race: Race) -> "Champion":
        score, scores, confirmed = run.score or 0.0, race.scores_of(run), None
        if race.is_noisy is False:
            end = score if race.is_surely_exact else None
            confirmed = Confirmed(mean=score, low=end, high=end, runs=len(scores))
        elif interval := estimate(scores, race.least_spread_of(run)):
            confirmed = Confirmed.model_validate(interval | {"runs": len(scores), "lost": race.losses_of(run)})
        return cls(id=run.id, params=run.params, score=score, confirmed=confirmed)

    @property
    def estimate(self) -> float:
        """What its parameters can be expected to score."""
        return self.confirmed.mean if self.confirmed else self.score


class Result(Record):
    """How a campaign stands. It holds for the `limits` and `amendments` under which it was reached."""

    status: CampaignStatus
    reason: str
    champion: Champion | None = None
    front: list[str] = []  # With several objectives, the ids of the runs on it, the best in the first one first.
    is_noisy: bool | None = None  # Whether another seed changed a run's outcome. None if that was not tried.
    confirming_runs: int = 0  # They are in `steps` and `core_seconds`, and not in `counts`.
    history: list[float | None]
    counts: dict[str, int]
    causes: dict[str, int] = {}  # Of the runs in `counts` that were stopped and did not fail.
    steps: int | float
    core_seconds: float
    limits: dict[str, float | None]
    amendments: list[Change] = []
    llm: dict[str, dict[str, int]] | None = None  # By role, how the model's answers fared. Added when gathering.
    threshold: dict[str, Any] | None = None  # What `threshold = "auto"` has learnt. Added when gathering.
    pruning: dict[str, Any] | None = None  # The same for `prune`.
    output: dict[str, ArraySummary] | None = None  # The champion's arrays, by name. Added when gathering.
    damage: list[str] = []  # What is wrong with the campaign's records, and what that has cost. Added when reading.

    def holds_for(self, search: Search) -> bool:
        """Formats 1 to 4 have no `confirm` among the limits, and confirmed nothing."""
        return {"confirm": 0} | self.limits == search.limits

    @property
    def ended_runs(self) -> int:
        """The confirming ones too."""
        return sum(self.counts.values()) + self.confirming_runs

    @property
    def tally(self) -> dict[str, int]:
        return self.counts | self.causes

    @classmethod
    def of(cls, history: History) -> "Result":
        status, reason = history.conclusion()
        race = history.race
        best = None if status is CampaignStatus.FAILED else race.champion
        return cls(
            status=status,
            reason=reason,
            champion=Champion.of(best, race) if best else None,
            is_noisy=race.is_noisy,
            confirming_runs=len(history.confirmations.ended),
            front=[run.id for run in history.front] if best and history.spec.experiment.has_front else [],
            history=history.round_bests,
            counts={kind.value: history.counts[kind] for kind in (Status.DONE, Status.ABORTED, Status.FAILED)},
            causes={cause.value: history.causes[cause] for cause in StopCause},
            steps=history.steps,
            core_seconds=history.core_seconds,
            limits=history.spec.campaign.limits,
            amendments=[amendment.change for amendment in history.amendments],
        )


@dataclass(frozen=True)
class Campaign:
    """A frozen campaign and the folder that holds its records."""

    frozen: Frozen
    path: Path
    require_lease: Callable[[], None] = field(default=no_lease_needed, compare=False, repr=False)  # Before each change.

    @property
    def id(self) -> str:
        return self.frozen.id

    @property
    def spec(self) -> CampaignSpec:
        return self.frozen.spec

    @property
    def journal_path(self) -> Path:
        return self.path / "journal"

    @property
    def traces_path(self) -> Path:
        return self.path / "traces"

    @property
    def exchanges_path(self) -> Path:
        return self.path / "llm"

    @property
    def result_path(self) -> Path:
        return self.path / "result.json"

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.path, self._saved_champion)

    def _saved_champion(self) -> str | None:
        stored = self.stored_result()
        return stored.champion.id if stored and stored.champion else None

    @property
    def inputs(self) -> dict[str, Path]:
        """The frozen copies of the files that each run gets, by their name in its folder."""
        return {name: self.path.parents[1] / "inputs" / copy for name, copy in self.frozen.sources.copied.items()}

    @property
    def functions(self) -> dict[str, StoredFunction]:
        """By reference, those that were given in Python."""
        inputs, copies = self.path.parents[1] / "inputs", self.frozen.sources.functions
        return {reference: StoredFunction(inputs / copy.file, copy.parts) for reference, copy in copies.items()}

    def run_path(self, experiment: str) -> Path:
        return self.path / "runs" / experiment

    def control_path(self, experiment: str) -> Path:
        return self.path / "controls" / experiment

    def journal(self) -> Reader[Entry]:
        return Reader(self.journal_path, Entry)

    def history(self) -> History:
        return self._with_prior(History(self.spec, self.journal(), self.frozen.amendments))

    def lean_history(
        self, put_aside: Callable[[Experiment], None] | None = None, on_entry: Callable[[Entry], None] | None = None
    ) -> LeanHistory:
        return self._with_prior(LeanHistory(self.spec, self.journal(), self.frozen.amendments, put_aside, on_entry))

    def _with_prior[H: History](self, history: H) -> H:
        if name := self.frozen.sources.prior:
            history.prior = prior.read(self.path.parents[1] / "inputs" / name)
        return history

    def traces(self) -> dict[str, Trace]:
        """The traces by experiment. A trace is written before its run is journalled, so the last one counts."""
        return {trace.experiment: trace for trace in Reader(self.traces_path, Trace)}

    def exchanges(self) -> Reader[Exchange]:
        return Reader(self.exchanges_path, Exchange)

    def stored_result(self) -> Result | None:
        """The saved result, unless it is damaged or the limits or the study have changed since."""
        result = Result.read_if_whole(self.result_path)
        if result is None or len(result.amendments) != len(self.frozen.amendments):
            return None
        return result if result.holds_for(self.spec.campaign) else None

    def result(self, history: History | None = None) -> Result:
        """How the campaign stands now. The journal decides; only a saved result can say why it was cut short.

        Its `damage` leaves out that of `damage_to_logs`, which takes longer to find.
        """
        stored, history = self.stored_result(), history or self.lean_history()
        result = Result.of(history)
        if stored and stored.status is not CampaignStatus.DONE and result.status is CampaignStatus.INCOMPLETE:
            result.status, result.reason = stored.status, stored.reason
        result.damage = list(self._damage(history))
        return result

    def damage_to_logs(self, history: History, traces: TraceIndex | None = None) -> list[str]:
        """What the traces and the model's exchanges have lost. It reads them through, but parses next to nothing."""
        traces = traces or TraceIndex(self.traces_path)
        return [*damage.in_traces(traces, history), *damage.in_exchanges(self.exchanges_path)]

    def _damage(self, history: History) -> Iterator[str]:
        shortfall = self._shortfall(history)
        yield from damage.in_journal(history, [*history.damage, shortfall] if shortfall else history.damage)
        if Result.is_damaged(self.result_path):
            yield f"{self.result_path.name} is damaged. No run is lost with it, as the result follows from the journal"
        yield from self.outputs.damage()
        # A job may have freed the output since `history` was read, for a better run's.
        if (best := history.champion) and self.outputs.is_lost(best) and self.history().champion == best:
            yield f"the arrays of the champion {best.id} are not on disk; `python -m pipeline rerun` makes them anew"

    def _shortfall(self, history: History) -> str | None:
        """The loss of a journal's last lines or newest segment shows only against the saved result."""
        stored = Result.read_if_whole(self.result_path)
        counted = sum(stored.counts.values()) if stored else 0
        if counted <= history.counts.total():
            return None
        lost = counted - self.history().counts.total()  # A job may have saved its result since `history` was read.
        return f"the journal has lost {lost} of the {counted} results that it once had" if lost > 0 else None

    def _note_shortfall(self, history: History) -> None:
        """Move what the saved result shows of a loss into the journal, before that result is replaced."""
        if shortfall := self._shortfall(history):
            self.require_lease()
            self.outputs.upgrade(history.champion)
            Writer(self.journal_path).append(Entry(loss=shortfall))
            self.result_path.unlink(missing_ok=True)

    def unfinished(self) -> bool:
        """Whether there is work left that nobody has given up on."""
        stored = self.stored_result()
        if stored and stored.status is not CampaignStatus.DONE:
            return False
        history = self.lean_history()
        if history.conclusion()[0] is CampaignStatus.INCOMPLETE:
            self._note_shortfall(history)
            return True
        if stored is None:
            self.settle(history)  # Its job ended between the last run and the analyzer.
        return False

    def reopen(self) -> None:
        """Forget why the campaign was given up on, and a result that its journal no longer bears out."""
        if not self.result_path.exists():
            return
        history = self.lean_history()
        self._note_shortfall(history)
        if stored := self.stored_result():
            is_stale = {stored.status, history.conclusion()[0]} != {CampaignStatus.DONE}
        else:
            is_stale = Result.is_damaged(self.result_path)
        if is_stale:
            self.require_lease()
            self.result_path.unlink()

    def retry_failed(self) -> None:
        """Put the failed runs back among those that are pending. No job may be at work on the campaign."""
        history = self.history()
        runs = [*filter(history.could_run, history.experiments), *history.confirmations.ended]
        if retried := [run.as_candidate() for run in runs if run.status is Status.FAILED]:
            self.require_lease()
            self._note_shortfall(history)
            self.result_path.unlink(missing_ok=True)
            Writer(self.journal_path).append(Entry(retried=retried, round_size=history.round_size))

    def give_up(self, status: CampaignStatus, reason: str) -> None:
        """Record why an unfinished campaign goes no further for now."""
        history = self.lean_history()
        self.require_lease()
        self._note_shortfall(history)
        self.outputs.link_champion(history.champion)
        result = Result.of(history)
        if result.status is CampaignStatus.INCOMPLETE:
            result.status, result.reason = status, reason
        result.save(self.result_path)

    def settle(self, history: History) -> bool:
        """Free the bulk output of beaten runs. If the campaign is over, save its result and say so."""
        over = history.conclusion()[0] is not CampaignStatus.INCOMPLETE
        self.require_lease()
        champion, repeats = history.champion, history.confirmations.ended
        kept = {run.id for run in [champion, *history.front] if run}
        # A later amendment may undo the one that took the lead from a champion.
        for amendment in self.frozen.amendments:
            kept.update([amendment.former_champion or "", *amendment.former_front])
        if not over:  # Any run that is repeated may yet win the race.
            kept.update(each.original for each in [*repeats, *history.confirmations.pending.values()])
        self.outputs.link_champion(champion)
        self.outputs.free(lambda name: history.has_result(name) and name not in kept)
        if over and self.spec.experiment.keep_runs == "best":
            for run in repeats:
                if champion is history.leader or not (champion and run.original == champion.id):
                    keep_only_log(self.run_path(run.id))
        if over:
            Result.of(history).save(self.result_path)
        return over

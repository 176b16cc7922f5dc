"""A history for those who only report on a campaign, in a fifth of the memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import make_dataclass
from typing import Any

from pipeline.records.amendment import Amendment
from pipeline.records.experiment import Candidate, Experiment
from pipeline.records.history import History
from pipeline.records.journal import Entry
from pipeline.study.model import CampaignSpec

# Only planners and the findings read these, and they grow with the metrics.
_LEFT_OUT = {"rationale", "metrics", "initial", "idle_rules", "trends", "curves", "outputs"}


def _with_slots(kind: type[Candidate]) -> Any:
    """A stand-in for the record. pydantic's own bookkeeping for one is several times the size of its values."""
    fields = [name for name in kind.model_fields if name not in _LEFT_OUT]
    properties = {name: getattr(Experiment, name) for name in ("id", "original", "order", "cause", "fate")}
    return make_dataclass(f"Lean{kind.__name__}", fields, namespace=properties, slots=True)


_LeanCandidate = _with_slots(Candidate)
_LeanExperiment = _with_slots(Experiment)


def _copy_as(kind: Any, record: Candidate) -> Any:
    return kind(*(getattr(record, name) for name in kind.__slots__))


class LeanHistory(History):
    """The champion and the runs that the findings examine are whole. Reading what others lack is an AttributeError.

    `retries` says how often each experiment was put back after a failure. `put_aside` is given each run that is about
    to become lean, and `on_entry` each entry of the journal.
    """

    def __init__(
        self,
        spec: CampaignSpec,
        entries: Iterable[Entry] = (),
        amendments: Sequence[Amendment] = (),
        put_aside: Callable[[Experiment], None] | None = None,
        on_entry: Callable[[Entry], None] | None = None,
    ) -> None:
        self._put_aside, self._on_entry = put_aside, on_entry
        self.retries = Counter[str]()
        super().__init__(spec, entries, amendments)

    def take(self, entry: Entry) -> None:
        if self._on_entry:
            self._on_entry(entry)
        super().take(entry)

    def plan(self, candidates: list[Candidate]) -> list[Candidate]:
        return super().plan([each if each.confirming else _copy_as(_LeanCandidate, each) for each in candidates])

    def add(self, run: Experiment, version: int | None = None) -> bool:
        counts = super().add(run, version)
        if counts and not self._may_be_examined(run):
            if self._put_aside:
                self._put_aside(run)
            lean = self._finished[run.id] = _copy_as(_LeanExperiment, run)
            if self._round_bests.get(run.round) is run:
                self._round_bests[run.round] = lean
        return counts

    def _may_be_examined(self, run: Experiment) -> bool:
        end = self._examined().stop
        return run.order >= self._examined_from and (
            len(self.candidates) <= end or run.order < self.candidates[end].order
        )

    def _retry(self, candidate: Candidate) -> None:
        super()._retry(candidate)
        self.retries[candidate.id] += 1

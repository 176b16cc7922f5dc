"""Putting one campaign's runs on disk, in an order that a crash at any moment cannot spoil."""

import math

from pipeline.campaign.board import HeldOutput, OutputStore
from pipeline.campaign.lifecycle import Ended
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Status
from pipeline.records.files import keep_only_log, write_atomically
from pipeline.records.front import front_of, is_feasible
from pipeline.records.history import History
from pipeline.records.journal import Entry, Writer

TRACES_PER_WRITE = 32  # Each takes up to 200 kB for each metric while it is written, and thousands may end together.


class Recorder:
    """The only writer of a campaign's journal in this job. Of the campaign's past, it needs only the front.

    Once the job has lost its lease, each method raises LeaseLost before it changes anything more.
    """

    def __init__(self, campaign: Campaign, history: History, store: OutputStore) -> None:
        self._campaign = campaign
        self._store = store
        self._journal = Writer(campaign.journal_path)
        self._traces = Writer(campaign.traces_path)
        self._planned_earlier = {*history.pending, *history.confirmations.pending}
        self._round_size = history.round_size
        self._first_open_round = history.first_open_round
        self._front = list(history.front)
        self._leaders_output: HeldOutput | None = None
        self._entries: list[Entry] = []

    def score_to_match(self, candidate: Candidate) -> float | None:
        """The arrays of a run that scores worse cannot be wanted. None if those of any run may be."""
        solver = self._campaign.spec.experiment
        if candidate.confirming:
            return None if self._lacks_output(candidate) else solver.sign * math.inf
        return self._front[0].score if self._front and not solver.has_front else None

    def hand_over(self) -> tuple[list[Entry], HeldOutput | None]:
        """The lines journalled since the last call, and a new leader's output, which the caller must now free."""
        news = self._entries, self._leaders_output
        self._entries, self._leaders_output = [], None
        return news

    def plan(self, candidates: list[Candidate]) -> None:
        if new := [candidate for candidate in candidates if candidate.id not in self._planned_earlier]:
            sizes = [candidate.index + 1 for candidate in new if candidate.round >= self._first_open_round]
            self._round_size = max([self._round_size, *sizes])
            self._write(Entry(planned=new))

    def record(self, batch: list[Ended]) -> None:
        """Store the output of runs that join the front, then the traces, and only then the runs' last lines."""
        self._campaign.require_lease()
        spec, former = self._campaign.spec, self._front
        results = [ended.run for ended in batch if not ended.run.confirming]
        self._front = front_of([*former, *(run for run in results if is_feasible(run, spec))], spec)
        kept = {run.id for run in self._front}
        for ended in batch:
            if ended.run.id in kept:
                self._keep_output(ended)
            elif ended.run.confirming and is_feasible(ended.run, spec) and self._lacks_output(ended.run):
                self._stand_in(ended)
            else:
                self._drop_output(ended)
        has_changed = kept != {run.id for run in former}
        if has_changed:
            self._campaign.require_lease()  # Storing the output may have taken long.
        traced = [ended for ended in batch if ended.run.status is not Status.INTERRUPTED]
        for first in range(0, len(traced), TRACES_PER_WRITE):
            self._traces.append(*(ended.trace for ended in traced[first : first + TRACES_PER_WRITE]))
        self._write(*(Entry(ended=ended.run) for ended in batch))
        if has_changed:
            self._campaign.require_lease()
            self._campaign.outputs.link_champion(self._front[0])
        if spec.experiment.keep_runs == "best":
            self._campaign.require_lease()
            for run in (*former, *results):
                if run.id not in kept and run.status is not Status.INTERRUPTED:
                    keep_only_log(self._campaign.run_path(run.id))

    def record_control(self, ended: Ended) -> None:
        """Only its cost and its log are kept."""
        self._write(Entry(control=ended.run))
        keep_only_log(self._campaign.control_path(ended.run.id))

    def _write(self, *entries: Entry) -> None:
        self._campaign.require_lease()
        for entry in entries:
            entry.round_size = self._round_size
            entry.version = len(self._campaign.frozen.amendments)
        self._journal.append(*entries)
        self._entries += entries

    def _keep_output(self, ended: Ended) -> None:
        """It is copied to disk. A new leader's also stays in the DDict, for the analyzer."""
        if ended.held:
            write_atomically(self._campaign.outputs.path(ended.run.id), self._store.read(ended.held))
        unwanted = ended.held
        if self._front and ended.run is self._front[0]:
            unwanted, self._leaders_output = self._leaders_output, ended.held
        if unwanted:
            self._store.free(unwanted)

    def _lacks_output(self, repeat: Candidate) -> bool:
        return not self._campaign.outputs.path(repeat.original).exists()

    def _stand_in(self, ended: Ended) -> None:
        """A run that may yet win the race has had its arrays freed, so it takes those of this repeat."""
        path = self._campaign.outputs.path
        if ended.held:
            write_atomically(path(ended.run.original), self._store.read(ended.held))
            self._store.free(ended.held)
        elif ended.output_stored:
            path(ended.run.id).rename(path(ended.run.original))

    def _drop_output(self, ended: Ended) -> None:
        if ended.held:
            self._store.free(ended.held)
        elif ended.output_stored:
            self._campaign.outputs.path(ended.run.id).unlink(missing_ok=True)

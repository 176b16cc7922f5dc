"""Putting one campaign's runs on disk, in an order that a crash at any moment cannot spoil."""

from dataclasses import dataclass

from pipeline.campaign.board import Board
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.files import write_atomically
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import Trace


@dataclass(frozen=True)
class Ended:
    """A run that has ended. `output_bytes` is how much bulk output the board holds under its `key`."""

    run: Experiment
    trace: Trace
    key: str
    output_bytes: int


class Recorder:
    """The only writer of a campaign's journal in this job."""

    def __init__(self, campaign: Campaign, board: Board) -> None:
        self.history = campaign.history()
        self._campaign = campaign
        self._board = board
        self._journal = Writer(campaign.journal_path)
        self._traces = Writer(campaign.traces_path)

    def plan(self, candidates: list[Candidate]) -> None:
        if self.history.plan(candidates):
            self._journal.append(Entry(planned=candidates))

    def record(self, batch: list[Ended]) -> None:
        """Store a new best's output, then the traces, and only then the lines that say the runs are over."""
        for ended in batch:
            staged = self._campaign.staged_path(ended.run.id)
            if not self.history.beats(ended.run, self.history.champion):
                if ended.run.has_output and not ended.output_bytes:
                    staged.unlink(missing_ok=True)
            elif ended.output_bytes:
                write_atomically(staged, self._board.read_output(ended.key))
            if ended.output_bytes:
                self._board.free_output(ended.key, ended.output_bytes)
            self.history.add(ended.run)
        self._traces.append(*(ended.trace for ended in batch if ended.run.status is not Status.INTERRUPTED))
        self._journal.append(*(Entry(ended=ended.run) for ended in batch))

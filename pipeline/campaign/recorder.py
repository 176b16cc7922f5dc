"""Putting one campaign's runs on disk, in an order that a crash at any moment cannot spoil."""

import stat
from dataclasses import dataclass
from pathlib import Path

from pipeline.campaign.board import Board
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.files import remove_tree, write_atomically
from pipeline.records.history import Standing
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import Trace
from pipeline.rules import Peers


@dataclass(frozen=True)
class Ended:
    """A run that has ended. `output` is its bulk output, or the size of what the board holds under its `key`."""

    run: Experiment
    trace: Trace
    key: str
    output: bytes | int | None
    is_control: bool = False


class Recorder:
    """The only writer of a campaign's journal in this job."""

    def __init__(self, campaign: Campaign, standing: Standing, earlier: list[Experiment], board: Board) -> None:
        self.standing = standing
        self._campaign = campaign
        self._board = board
        self._journal = Writer(campaign.journal_path)
        self._traces = Writer(campaign.traces_path)
        self.peers = Peers(campaign.spec.abort)
        traces = campaign.traces() if self.peers.rules else {}
        for run in earlier if traces else ():
            if run.status is Status.DONE and run.id in traces:
                self.peers.add(run.order, traces[run.id])

    def plan(self, candidates: list[Candidate]) -> None:
        if new := self.standing.plan(candidates):
            self._journal.append(Entry(planned=new))

    def record(self, batch: list[Ended]) -> None:
        """Store a new best's output, then the traces, and only then the lines that say the runs are over."""
        leader = self.standing.champion
        for ended in batch:
            if ended.run.status is Status.DONE:
                self.peers.add(ended.run.order, ended.trace)
            staged = self._campaign.outputs.path(ended.run.id)
            if not self.standing.beats(ended.run, self.standing.champion):
                if ended.run.has_output and ended.output is None:
                    staged.unlink(missing_ok=True)
            elif (output := ended.output) is not None:
                write_atomically(staged, self._board.read_output(ended.key) if isinstance(output, int) else output)
            if isinstance(ended.output, int):
                self._board.free_output(ended.key, ended.output)
            self.standing.add(ended.run)
        self._traces.append(*(ended.trace for ended in batch if ended.run.status is not Status.INTERRUPTED))
        self._journal.append(*(Entry(ended=ended.run) for ended in batch))
        if self.standing.champion is not leader:
            self._campaign.outputs.crown(self.standing.champion)
        if self._campaign.spec.experiment.keep_runs == "best":
            for run in (leader, *(ended.run for ended in batch)):
                if run and run is not self.standing.champion and run.status is not Status.INTERRUPTED:
                    _prune(self._campaign.run_path(run.id))

    def record_control(self, ended: Ended) -> None:
        """Only its cost and its log are kept."""
        if isinstance(ended.output, int):
            self._board.free_output(ended.key, ended.output)
        self._journal.append(Entry(control=ended.run))
        _prune(self._campaign.control_path(ended.run.id))


def _prune(folder: Path) -> None:
    """Remove all that a run left but its output."""
    if folder.is_dir():
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    for path in folder.glob("*"):
        if path.name != "output.log":
            remove_tree(path)

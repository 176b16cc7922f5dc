"""The supervisor agent. One host serves all of a job's campaigns, each in a thread, over one dispatcher."""

import os
import queue
import threading
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.campaign import task
from pipeline.campaign.board import Address, Board
from pipeline.campaign.dispatcher import Dispatcher, Request, recipe
from pipeline.campaign.recorder import Ended, Recorder
from pipeline.campaign.runtime import OUTPUT_BYTES_PER_NODE, hosts, new_board_dict, new_queue
from pipeline.campaign.state import State
from pipeline.campaign.workarounds import PinnedBatch
from pipeline.errors import PipelineError
from pipeline.experiment.preflight import verify
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Status
from pipeline.records.folder import Folder
from pipeline.records.job import Ticket

MAX_INTERRUPTIONS = 3


class Stopping(PipelineError):
    """The job is ending, so this round will not be finished."""


@dataclass
class _Desk:
    """One campaign's business with the supervisor. None in the inbox means that the job is ending."""

    campaign: Campaign
    recorder: Recorder
    inbox: queue.SimpleQueue[Ended | None] = field(default_factory=queue.SimpleQueue)
    outstanding: int = 0
    interruptions: Counter[str] = field(default_factory=Counter)


class Supervisor:
    def __init__(self, out: Path, ticket: Ticket) -> None:
        self._folder = Folder(out)
        self._ticket = ticket
        self._desks: dict[str, _Desk] = {}
        self._stopping = False

    def open(self, _: Any) -> dict[str, int]:
        """Start the board and Batch, and return each campaign's share of the job's slots."""
        campaigns = [self._folder.campaigns[name] for name in self._ticket.campaigns]
        nodes = hosts()
        with ThreadPoolExecutor() as pool:
            messages = pool.submit(new_board_dict)
            batch = PinnedBatch(OUTPUT_BYTES_PER_NODE * len(nodes))
        self._messages = messages.result()
        # Our tasks store no results, so Batch's DDict, which has a manager on every node, is free for bulk output.
        outputs = batch.results_ddict.serialize()
        address = Address(self._messages.serialize(), outputs, new_queue(None), [new_queue(node) for node in nodes])
        for index in range(len(nodes)):
            batch.start_on(index, task.serve_node, address, index, recipe(campaigns[0]))
        self._board = Board(address)
        found = dict(self._board.take()[1] for _ in nodes)
        limit = self._ticket.shape.cores_per_node
        machines = [
            replace(found[index], cores=min(found[index].cores, limit or found[index].cores)) for index in sorted(found)
        ]
        self._dispatcher = Dispatcher(batch, self._board, machines)
        threading.Thread(target=self._listen, daemon=True).start()
        capacity, sharing = self._dispatcher.ledger.capacity, self._folder.manifest.sharing
        return {campaign.id: capacity(campaign.study.experiment) // sharing for campaign in campaigns}

    def supervise(self, state: State) -> State:
        """Run the candidates, and return their outcomes once all are in the journal."""
        campaign, candidates = self._folder.campaigns[state["campaign"]], state["candidates"]
        if not campaign.study.experiment.preload:
            verify(campaign.frozen.sources, campaign.frozen.base)
        if campaign.id not in self._desks:
            self._desks[campaign.id] = _Desk(campaign, Recorder(campaign, self._board))
        desk = self._desks[campaign.id]
        try:
            desk.recorder.plan(candidates)
            self._submit(desk, candidates)
            while desk.outstanding:
                self._collect(desk)
        except Exception as error:
            desk.outstanding -= self._dispatcher.withdraw(campaign, str(error))
            if isinstance(error, PipelineError):
                while desk.outstanding:
                    self._record(desk)
            raise
        return {"outcomes": desk.recorder.history.finished(candidates)}

    def release(self, name: str) -> None:
        """Forget a campaign that is over."""
        self._desks.pop(name, None)

    def stop(self, _: Any) -> None:
        """Make every round in progress interrupt its runs, record them and raise Stopping."""
        self._stopping = True
        self._dispatcher.paused = True
        for desk in list(self._desks.values()):
            desk.inbox.put(None)

    def _listen(self) -> None:
        try:
            self._dispatcher.listen()
        finally:
            traceback.print_exc()
            os._exit(1)  # Nothing may run unsupervised. The head notices.

    def _submit(self, desk: _Desk, candidates: list[Candidate]) -> None:
        if self._stopping:
            raise Stopping("the job ended")
        desk.outstanding += len(candidates)
        self._dispatcher.submit([Request(desk.campaign, candidate, desk.inbox.put) for candidate in candidates])

    def _record(self, desk: _Desk) -> list[Ended]:
        """Wait for news, and record all runs that have ended."""
        news = [desk.inbox.get()]
        while not desk.inbox.empty():
            news.append(desk.inbox.get())
        batch = [ended for ended in news if ended]
        desk.outstanding -= len(batch)
        desk.recorder.record(batch)
        return batch

    def _collect(self, desk: _Desk) -> None:
        again = [ended.run for ended in self._record(desk) if ended.run.status is Status.INTERRUPTED]
        for run in again:
            desk.interruptions[run.id] += 1
            if desk.interruptions[run.id] >= MAX_INTERRUPTIONS:
                raise PipelineError(f"{run.id} was interrupted {MAX_INTERRUPTIONS} times: {run.reason}")
        if again or desk.outstanding:
            self._submit(desk, [desk.recorder.history.pending[run.id] for run in again])

"""The supervisor agent. One host serves all of a job's campaigns, each in a thread, over one dispatcher."""

import itertools
import os
import queue
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.campaign import task
from pipeline.campaign.board import Address, Board
from pipeline.campaign.dispatcher import Dispatcher, Request
from pipeline.campaign.orders import recipe, without_service_gpus
from pipeline.campaign.recorder import Ended, Recorder
from pipeline.campaign.runtime import OUTPUT_BYTES_PER_NODE, hosts, new_board_dict, new_queue
from pipeline.campaign.state import State
from pipeline.campaign.workarounds import PinnedBatch
from pipeline.errors import PipelineError
from pipeline.experiment.order import batch_s
from pipeline.experiment.tree import name_process
from pipeline.llm.client import connect
from pipeline.llm.judge import Bench, Judge
from pipeline.llm.needs import service_for
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.files import verify
from pipeline.records.folder import Folder
from pipeline.records.job import Job

MAX_INTERRUPTIONS = 3
# In a large job, each node posts progress less often. Keepers apply the rules, so no abort waits for that.
MAX_POSTS_PER_S = 10


class Stopping(PipelineError):
    """The job is ending, so this round will not be finished."""


@dataclass
class _Desk:
    """One campaign's business with the supervisor. None in the inbox means that the job is ending."""

    campaign: Campaign
    recorder: Recorder
    judge: Judge | None
    inbox: queue.SimpleQueue[Ended | None] = field(default_factory=queue.SimpleQueue)
    outstanding: int = 0
    interruptions: Counter[str] = field(default_factory=Counter)


def _vital(duty: Callable[[], None]) -> None:
    try:
        duty()
    finally:
        traceback.print_exc()
        os._exit(1)  # Nothing may run unsupervised. The head notices.


class Supervisor:
    def __init__(self, out: Path, job: Job, llm_requests: Any) -> None:
        self._llm_requests = llm_requests
        self._folder = Folder(out)
        self._job = job
        self._desks: dict[str, _Desk] = {}
        self._stopping = False

    def open(self, _: Any) -> dict[str, int]:
        """Start the board and Batch, and return each campaign's share of the job's slots."""
        name_process("supervisor")
        campaigns = [self._folder.campaigns[name] for name in self._job.ticket.campaigns]
        nodes = hosts()
        with ThreadPoolExecutor() as pool:
            messages = pool.submit(new_board_dict)
            batch = PinnedBatch(OUTPUT_BYTES_PER_NODE * len(nodes))
        self._messages = messages.result()
        # Our tasks store no results, so Batch's DDict, which has a manager on every node, is free for bulk output.
        outputs = batch.results_ddict.serialize()
        address = Address(self._messages.serialize(), outputs, new_queue(None), [new_queue(node) for node in nodes])
        shape = self._job.ticket.shape
        first = None if campaigns[0].study.experiment.gpus else recipe(campaigns[0])
        for index in range(len(nodes)):
            batch.start_on(index, task.serve_node, address, index, (shape.cores_per_node, shape.gpus_per_node), first)
        self._board = Board(address)
        machines = [machine for _, machine in sorted(self._board.take() for _ in nodes)]
        interval_s = max(min(batch_s(campaign.study) for campaign in campaigns), len(nodes) / MAX_POSTS_PER_S)
        for index in range(len(nodes)):
            batch.start_on(index, task.post_progress, interval_s)
        if service := service_for(campaign.study for campaign in campaigns):
            machines[0] = without_service_gpus(machines[0], service)
        self._bench = Bench(max(campaign.study.llm.concurrency for campaign in campaigns))
        self._dispatcher = Dispatcher(batch, self._board, machines, shape.mpi_launcher)
        for duty in (self._dispatcher.listen, self._heed_people, *self._bench.duties):
            threading.Thread(target=_vital, args=(duty,), daemon=True).start()
        capacity, sharing = self._dispatcher.ledger.capacity, self._folder.manifest.sharing
        return {campaign.id: capacity(campaign.study.experiment) // sharing for campaign in campaigns}

    def supervise(self, state: State) -> State:
        """Run the candidates, and return journalled outcomes: all of them, or with `overlap` the first that come."""
        campaign, candidates = self._folder.campaigns[state["campaign"]], state["candidates"]
        if not (campaign.study.experiment.function and campaign.study.experiment.preload):
            verify(campaign.frozen.sources.checked, campaign.frozen.base)
        if campaign.id not in self._desks:
            self._desks[campaign.id] = _Desk(campaign, Recorder(campaign, self._board), self._judge_for(campaign))
        desk = self._desks[campaign.id]
        outcomes: list[Experiment] = []
        try:
            desk.recorder.plan(candidates)
            self._submit(desk, candidates)
            while desk.outstanding and not (outcomes and campaign.study.campaign.overlap):
                outcomes += self._collect(desk)
        except Exception as error:
            if isinstance(error, PipelineError):
                self._wind_up(desk, str(error))
            raise
        return {"outcomes": outcomes}

    def release(self, name: str) -> None:
        """Forget a campaign that is over, or that another agent has failed on."""
        if desk := self._desks.pop(name, None):
            self._wind_up(desk, "its campaign ended")

    def _wind_up(self, desk: _Desk, reason: str) -> None:
        if desk.outstanding:
            desk.outstanding -= self._dispatcher.withdraw(desk.campaign, reason)
        while desk.outstanding:
            self._record(desk)

    def stop(self, _: Any) -> None:
        """Make every round in progress interrupt its runs, record them and raise Stopping."""
        self._stopping = True
        self._dispatcher.paused = True
        for desk in list(self._desks.values()):
            desk.inbox.put(None)

    def _judge_for(self, campaign: Campaign) -> Judge | None:
        if campaign.study.llm.judge == "off":
            return None

        def abort(experiment: str, evidence: str) -> None:
            self._dispatcher.abort(campaign.id, experiment, "judge", evidence)

        return Judge(campaign, connect(campaign, self._llm_requests), self._bench, abort)

    def _heed_people(self) -> None:
        """Take their requests to abort, and show them what is running."""
        shown = None
        for tick in itertools.count():
            time.sleep(0.25)
            if tick % 4 == 0 and (running := self._dispatcher.snapshot()) != shown:
                (shown := running).save(self._job.running_path)
            for campaign, experiment in self._job.take_abort_requests():
                self._dispatcher.abort(campaign, experiment, "manual", "a person stopped it")

    def _submit(self, desk: _Desk, candidates: list[Candidate]) -> None:
        if self._stopping:
            raise Stopping("the job ended")
        desk.outstanding += len(candidates)
        baselines = {number: desk.recorder.peers.baselines(number) for number in {c.round for c in candidates}}
        self._dispatcher.submit(
            [Request(desk.campaign, c, baselines[c.round], desk.judge, desk.inbox.put) for c in candidates]
        )

    def _record(self, desk: _Desk) -> list[Ended]:
        """Wait for news, and record all runs that have ended."""
        news = [desk.inbox.get()]
        while not desk.inbox.empty():
            news.append(desk.inbox.get())
        batch = [ended for ended in news if ended]
        desk.outstanding -= len(batch)
        desk.recorder.record(batch)
        return batch

    def _collect(self, desk: _Desk) -> list[Experiment]:
        runs = [ended.run for ended in self._record(desk)]
        again = [run for run in runs if run.status is Status.INTERRUPTED]
        for run in again:
            desk.interruptions[run.id] += 1
            if desk.interruptions[run.id] >= MAX_INTERRUPTIONS:
                raise PipelineError(f"{run.id} was interrupted {MAX_INTERRUPTIONS} times: {run.reason}")
        if again or desk.outstanding:
            self._submit(desk, [desk.recorder.standing.pending[run.id] for run in again])
        return [run for run in runs if run.status is not Status.INTERRUPTED]

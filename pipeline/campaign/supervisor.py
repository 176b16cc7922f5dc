"""The supervisor agent. One host serves all of a job's campaigns, each in a thread, over one dispatcher."""

import itertools
import os
import queue
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.campaign import task
from pipeline.campaign.board import Address, Board
from pipeline.campaign.dispatcher import Dispatcher, Request
from pipeline.campaign.orders import recipe, without_service_gpus
from pipeline.campaign.outage import Actions, OutageTest
from pipeline.campaign.recorder import Ended, Recorder
from pipeline.campaign.state import State
from pipeline.campaign.stragglers import Pace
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
from pipeline.records.history import History, Standing
from pipeline.records.job import Job, LiveRun, Running
from pipeline.runtime.nodes import OUTPUT_BYTES_PER_NODE, hosts, new_board_dict, new_queue
from pipeline.runtime.workarounds import PinnedBatch

MAX_INTERRUPTIONS = 3
# In a large job, each node posts progress less often. Keepers apply the rules, so no abort waits for that.
MAX_POSTS_PER_S = 10


class Stopping(PipelineError):
    """The job is ending, so this round will not be finished."""


class Outage(PipelineError):
    """The machine cannot run the solver now. The campaign stops, and can be resumed."""


@dataclass
class _Desk:
    """One campaign's business with the supervisor. None in the inbox means that the job is ending."""

    campaign: Campaign
    recorder: Recorder
    judge: Judge | None
    outage_test: OutageTest
    pace: Pace
    unrecorded: dict[str, Ended] = field(default_factory=dict)  # Those that the outage test holds back.
    inbox: queue.SimpleQueue[Ended | None] = field(default_factory=queue.SimpleQueue)
    outstanding: int = 0
    interruptions: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # By run, the reasons.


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
        first = None if campaigns[0].spec.experiment.gpus else recipe(campaigns[0])
        for index in range(len(nodes)):
            batch.start_on(index, task.serve_node, address, index, (shape.cores_per_node, shape.gpus_per_node), first)
        self._board = Board(address)
        machines = [machine for _, machine in sorted(self._board.take() for _ in nodes)]
        interval_s = max(min(batch_s(campaign.spec) for campaign in campaigns), len(nodes) / MAX_POSTS_PER_S)
        for index in range(len(nodes)):
            batch.start_on(index, task.post_progress, interval_s)
        if service := service_for(campaign.spec for campaign in campaigns):
            machines[0] = without_service_gpus(machines[0], service)
        self._bench = Bench(max(campaign.spec.llm.concurrency for campaign in campaigns))
        self._dispatcher = Dispatcher(batch, self._board, machines, shape.mpi_launcher)
        self._dispatcher.abort_manually(self._folder.aborts.standing())
        for duty in (self._dispatcher.listen, self._heed_people, *self._bench.duties):
            threading.Thread(target=_vital, args=(duty,), daemon=True).start()
        capacity, sharing = self._dispatcher.ledger.capacity, self._folder.manifest.sharing
        return {campaign.id: capacity(campaign.spec.experiment) // sharing for campaign in campaigns}

    def supervise(self, state: State) -> State:
        """Run the candidates, and return journalled outcomes: all of them, or with `overlap` the first that come."""
        campaign, candidates = self._folder.campaigns[state["campaign"]], state["candidates"]
        if not (campaign.spec.experiment.function and campaign.spec.experiment.preload):
            verify(campaign.frozen.sources.checked, campaign.frozen.base)
        if campaign.id not in self._desks:
            self._desks[campaign.id] = self._open_desk(campaign)
        desk = self._desks[campaign.id]
        outcomes: list[Experiment] = []
        try:
            desk.recorder.plan(candidates)
            self._submit(desk, candidates)
            while desk.outstanding and not (outcomes and campaign.spec.campaign.overlap):
                outcomes += self._collect(desk)
        except Exception as error:
            if isinstance(error, PipelineError):
                self._wind_up(desk, str(error))
            raise
        return {"outcomes": outcomes}

    def _open_desk(self, campaign: Campaign) -> _Desk:
        spec, entries = campaign.spec, list(campaign.journal())
        history, pace = History(spec, entries), Pace(spec)
        earlier = history.experiments
        for run in earlier:
            pace.add(run)
        # A run, its control and its second try may not fit in one job, so an earlier job's try counts.
        outage_test = OutageTest(spec.abort, earlier, tried_twice=history.restarted)
        recorder = Recorder(campaign, Standing(spec, entries), earlier, self._board)
        return _Desk(campaign, recorder, self._judge_for(campaign), outage_test, pace)

    def release(self, name: str) -> None:
        """Forget a campaign that is over, or that another agent has failed on."""
        if desk := self._desks.pop(name, None):
            self._wind_up(desk, "its campaign ended")

    def _wind_up(self, desk: _Desk, reason: str) -> None:
        if desk.outstanding:
            desk.outstanding -= self._dispatcher.withdraw(desk.campaign, reason)
        while desk.outstanding:
            self._record(desk, *self._receive(desk))
        actions = Actions()
        desk.outage_test.wind_up(time.time(), actions)
        self._record(desk, actions, [])

    def stop(self, _: Any) -> None:
        """Make every round in progress interrupt its runs, record them and raise Stopping."""
        self._stopping = True
        self._dispatcher.paused = True
        for desk in list(self._desks.values()):
            desk.inbox.put(None)

    def _judge_for(self, campaign: Campaign) -> Judge | None:
        if campaign.spec.llm.judge == "off":
            return None

        def abort(experiment: str, evidence: str) -> None:
            self._dispatcher.abort(campaign.id, experiment, "judge", evidence)

        return Judge(campaign, connect(campaign, self._llm_requests), self._bench, abort)

    def _heed_people(self) -> None:
        """Take their requests to abort, and show them what is running."""
        shown: list[LiveRun] | None = None
        for tick in itertools.count():
            time.sleep(0.25)
            if tick % 4 == 0 and not self._stopping and (runs := self._dispatcher.snapshot()) != shown:
                named = {(run.campaign, run.experiment) for run in shown or () if run.straggles}
                for run in runs:
                    if run.straggles and (run.campaign, run.experiment) not in named:
                        print(run.as_straggler(), flush=True)
                Running(runs=(shown := runs), at=time.time()).save(self._job.running_path)
            self._dispatcher.abort_manually(self._folder.aborts.standing())

    def _submit(self, desk: _Desk, candidates: list[Candidate], first: bool = False) -> None:
        if self._stopping:
            raise Stopping("the job ended")
        desk.outstanding += len(candidates)
        baselines = {number: desk.recorder.peers.baselines(number) for number in sorted({c.round for c in candidates})}
        requests = [
            Request(desk.campaign, each, baselines[each.round], desk.judge, desk.inbox.put, desk.pace)
            for each in candidates
        ]
        self._dispatcher.submit(requests, first)

    def _submit_control(self, desk: _Desk, run: Experiment, only_starts: bool) -> None:
        desk.outstanding += 1
        candidate = Candidate(round=run.round, index=run.index, params=run.params, proposer="control")
        request = Request(
            desk.campaign, candidate, {}, None, desk.inbox.put, desk.pace, is_control=True, only_starts=only_starts
        )
        self._dispatcher.submit([request], first=True)

    def _receive(self, desk: _Desk) -> tuple[Actions, list[Ended]]:
        """Wait for news. Gives what the outage test makes of the runs that have ended, and the interrupted ones."""
        news = [desk.inbox.get()]
        while not desk.inbox.empty():
            news.append(desk.inbox.get())
        actions, interrupted = Actions(), []
        desk.outstanding -= sum(map(bool, news))
        for ended in filter(None, news):
            if ended.run.status is Status.INTERRUPTED:
                desk.interruptions[ended.run.id].append(ended.run.reason)
            if ended.is_control:
                desk.recorder.record_control(ended)
                desk.outage_test.control_ended(ended.run, actions)
            elif ended.run.status is Status.INTERRUPTED:
                interrupted.append(ended)
            else:
                desk.unrecorded[ended.run.id] = ended
                desk.pace.add(ended.run)
                desk.outage_test.run_ended(ended.run, actions)
        return actions, interrupted

    def _record(self, desk: _Desk, actions: Actions, interrupted: list[Ended]) -> None:
        final = [desk.unrecorded.pop(run.id) for run in actions.final]
        unblamed = [replace(desk.unrecorded.pop(run.id), run=_unblamed(run)) for run in actions.again]
        desk.recorder.record([*interrupted, *unblamed, *final])
        for run in actions.final:
            if run.verdict and run.verdict.rule == "manual":
                self._folder.aborts.remove(desk.campaign.id, run.id)

    def _collect(self, desk: _Desk) -> list[Experiment]:
        actions, interrupted = self._receive(desk)
        standing = desk.recorder.standing
        if not (actions.outage or self._stopping):
            desk.outage_test.decide(
                standing.round_size, bool(desk.outstanding or interrupted or actions.again), actions
            )
        self._record(desk, actions, interrupted)
        if actions.outage:
            raise Outage(actions.outage)
        for experiment, reasons in desk.interruptions.items():
            if len(reasons) >= MAX_INTERRUPTIONS:
                raise PipelineError(f"{experiment} was interrupted {MAX_INTERRUPTIONS} times: {reasons[-1]}")
        if interrupted or desk.outstanding or desk.unrecorded or actions.again:
            self._submit(desk, [standing.pending[ended.run.id] for ended in interrupted])
            self._submit(desk, [standing.pending[run.id] for run in actions.again], first=True)
        if actions.control:
            self._submit_control(desk, actions.control, actions.control_only_starts)
        return actions.final


def _unblamed(run: Experiment) -> Experiment:
    reason = f"it runs again, in case the machine was at fault: {run.reason}"
    return run.model_copy(update={"status": Status.INTERRUPTED, "verdict": None, "reason": reason})

"""The supervisor's engine: starts all campaigns' runs as slots come free, reads their reports, and stops them."""

import itertools
import marshal
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from pipeline.campaign import task
from pipeline.campaign.board import Board
from pipeline.campaign.ledger import Ledger, Slot
from pipeline.campaign.machine import Machine
from pipeline.campaign.recorder import Ended
from pipeline.campaign.workarounds import PinnedBatch
from pipeline.experiment.order import Order, Outcome
from pipeline.experiment.pool import Recipe
from pipeline.experiment.wire import Kind
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Experiment, Report, Status
from pipeline.records.trace import TraceBuilder
from pipeline.rules import Watch


def recipe(campaign: Campaign) -> Recipe:
    solver = campaign.study.experiment
    return Recipe(solver.function if solver.preload else "", str(campaign.frozen.base), solver.threads)


@dataclass
class Request:
    """A candidate to run, and where to deliver its end."""

    campaign: Campaign
    candidate: Candidate
    deliver: Callable[[Ended], None]


@dataclass
class _Live:
    request: Request
    slot: Slot
    watch: Watch
    trace: TraceBuilder = field(default_factory=TraceBuilder)
    stop: Outcome | None = None
    output_bytes: int = 0


class Dispatcher:
    def __init__(self, batch: PinnedBatch, board: Board, machines: list[Machine]) -> None:
        self.ledger: Ledger[Request] = Ledger([machine.cores for machine in machines])
        self.paused = False
        self._batch = batch
        self._board = board
        self._machines = machines
        self._lock = threading.RLock()
        self._live: dict[str, _Live] = {}
        self._serial = itertools.count()

    def submit(self, requests: list[Request]) -> None:
        with self._lock:
            self.ledger.backlog.extend((request.campaign.study.experiment, request) for request in requests)
            self._start_what_fits()

    def withdraw(self, campaign: Campaign, reason: str) -> int:
        """Forget a campaign's waiting runs and interrupt its live ones. Returns how many were forgotten."""
        with self._lock:
            waiting = list(self.ledger.backlog)
            self.ledger.backlog.clear()
            self.ledger.backlog.extend(item for item in waiting if item[1].campaign is not campaign)
            for key, live in self._live.items():
                if live.request.campaign is campaign:
                    self._flag(key, Outcome(Status.INTERRUPTED, reason))
            return len(waiting) - len(self.ledger.backlog)

    def listen(self) -> None:
        """Handle the board's messages for ever."""
        while True:
            key, (kind, payload) = self._board.take()
            with self._lock:
                if kind is Kind.REPORTS:
                    self._judge(key, marshal.loads(payload))
                elif kind is Kind.OUTPUT:
                    self._live[key].output_bytes = int(payload)
                elif kind is Kind.OUTCOME:
                    self._end(key, pickle.loads(payload))
                else:
                    self._end(key, Outcome(Status.INTERRUPTED, payload.decode()))

    def _start_what_fits(self) -> None:
        for request, slot in () if self.paused else self.ledger.admit():
            campaign, candidate = request.campaign, request.candidate
            key = f"{campaign.id}/{candidate.id}/{next(self._serial)}"
            staged = campaign.staged_path(candidate.id)
            order = Order(
                key, campaign.study, campaign.frozen.base, candidate.params, campaign.run_path(candidate.id), staged
            )
            self._live[key] = _Live(request, slot, Watch(campaign.study.abort))
            self._batch.start_on(slot.node, task.run_experiment, key, recipe(campaign), pickle.dumps(order), staged)

    def _judge(self, key: str, reports: list[Report]) -> None:
        live = self._live[key]
        for step, metrics in reports:
            if live.stop:
                return
            live.trace.add(step, metrics)
            if verdict := live.watch.judge(step, metrics):
                self._flag(key, Outcome.aborted(verdict))

    def _flag(self, key: str, outcome: Outcome) -> None:
        live = self._live[key]
        if live.stop is None:
            live.stop = outcome
            self._board.raise_flag(live.slot.node, key, pickle.dumps((key, outcome)))

    def _end(self, key: str, told: Outcome) -> None:
        live = self._live.pop(key)
        self.ledger.release(live.slot)
        self._start_what_fits()
        if live.stop:
            self._board.clear_flag(key)
        # A run that broke a rule is aborted at that report, even if it then finished or crashed.
        outcome, candidate = live.stop or told, live.request.candidate
        run = Experiment(
            **dict(candidate),
            status=outcome.status,
            score=outcome.score,
            reason=outcome.reason,
            verdict=outcome.verdict,
            steps=outcome.verdict.step if outcome.verdict else live.trace.step,
            reports=live.trace.reports,
            metrics=live.trace.latest(),
            has_output=outcome.has_output,
            node=self._machines[live.slot.node].host,
            started=told.started,
            seconds=told.seconds,
            core_seconds=told.seconds * live.request.campaign.study.experiment.cores,
        )
        live.request.deliver(Ended(run, live.trace.build(candidate.id), key, live.output_bytes))

"""The supervisor's engine: starts all campaigns' runs as slots come free, reads their reports, and stops them."""

import itertools
import marshal
import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pipeline.campaign import task
from pipeline.campaign.board import Board
from pipeline.campaign.ledger import Ledger, Slot
from pipeline.campaign.orders import as_control, order_for
from pipeline.campaign.recorder import Ended
from pipeline.campaign.stragglers import Pace
from pipeline.experiment.order import Outcome
from pipeline.experiment.wire import Kind, Message
from pipeline.llm.judge import Judge
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import OUTSIDE_RULES, Candidate, Experiment, Report, Status, Verdict
from pipeline.records.job import LiveRun
from pipeline.records.trace import TraceBuilder
from pipeline.rules import Baselines, Watch
from pipeline.runtime.machine import Machine
from pipeline.runtime.workarounds import PinnedBatch

_MANUAL = ("manual", "a person stopped it")


@dataclass
class Request:
    """A candidate to run, and where to deliver its end."""

    campaign: Campaign
    candidate: Candidate
    baselines: Baselines
    judge: Judge | None
    deliver: Callable[[Ended], None]
    pace: Pace
    is_control: bool = False
    only_starts: bool = False

    def is_for(self, campaign: str, experiment: str) -> bool:
        return (self.campaign.id, self.candidate.id) == (campaign, experiment) and not self.is_control


@dataclass
class _Live:
    request: Request
    slot: Slot | None
    mark: str = ""  # On each of its processes, if a launcher may have started them outside its keeper's tree.
    watch: Watch | None = None
    observe: Callable[[float, dict[str, float]], None] | None = None
    trace: TraceBuilder = field(default_factory=TraceBuilder)
    stop: Outcome | None = None
    told: Outcome | None = None
    unswept: int = 0
    flagged: bool = False
    output: bytes | int | None = None
    started: float = field(default_factory=time.time)
    quiet_s: int = 0


class Dispatcher:
    def __init__(self, batch: PinnedBatch, board: Board, machines: list[Machine], launcher: str) -> None:
        self.ledger: Ledger[Request] = Ledger(machines)
        self.paused = False
        self._batch = batch
        self._board = board
        self._machines = machines
        self._launcher = launcher
        self._lock = threading.RLock()
        self._live: dict[str, _Live] = {}
        self._unwanted: set[tuple[str, str]] = set()
        self._serial = itertools.count()

    def submit(self, requests: list[Request], first: bool = False) -> None:
        """Queue the runs, behind those that are waiting or `first` of all."""
        with self._lock:
            for request in requests:
                if any(request.is_for(*unwanted) for unwanted in self._unwanted):
                    self._abort_unstarted(request, *_MANUAL)
                else:
                    queue = self.ledger.backlog.appendleft if first else self.ledger.backlog.append
                    queue((request.campaign.spec.experiment, request))
            self._start_what_fits()

    def abort_manually(self, unwanted: set[tuple[str, str]]) -> None:
        """Abort these runs, by campaign and id, now or when they are submitted. They replace those given before."""
        with self._lock:
            new, self._unwanted = unwanted - self._unwanted, unwanted
            for campaign, experiment in new:
                self.abort(campaign, experiment, *_MANUAL)

    def withdraw(self, campaign: Campaign, reason: str) -> int:
        """Forget a campaign's waiting runs and interrupt its live ones. Returns how many were forgotten."""
        with self._lock:
            for key, live in self._live.items():
                if live.request.campaign is campaign:
                    self._flag(key, Outcome(Status.INTERRUPTED, reason))
            return len(self._unqueue(lambda request: request.campaign is campaign))

    def abort(self, campaign: str, experiment: str, rule: str, evidence: str) -> None:
        """Abort a run from outside, whether it is live or waiting."""
        with self._lock:
            for key, live in self._live.items():
                if live.request.is_for(campaign, experiment):
                    step = live.trace.counter.step
                    self._flag(key, Outcome.aborted(Verdict(rule=rule, step=step, evidence=evidence)))
            for request in self._unqueue(lambda request: request.is_for(campaign, experiment)):
                self._abort_unstarted(request, rule, evidence)

    def _abort_unstarted(self, request: Request, rule: str, evidence: str) -> None:
        self._deliver("", _Live(request, None), Outcome.aborted(Verdict(rule=rule, step=0, evidence=evidence)))

    def snapshot(self) -> list[LiveRun]:
        with self._lock:
            return [
                LiveRun(
                    campaign=live.request.campaign.id,
                    experiment=live.request.candidate.id,
                    step=live.trace.counter.step,
                    metrics=live.trace.latest(),
                    started=live.started,
                    quiet_s=live.quiet_s,
                    straggles=live.request.pace.straggles(time.time() - live.started, live.quiet_s),
                )
                for live in self._live.values()
            ]

    def listen(self) -> None:
        """Handle the board's messages for ever."""
        while True:
            for key, message in self._board.take():
                with self._lock:
                    self._handle(key, message)

    def _handle(self, key: str, message: Message) -> None:
        live = self._live[key]
        if Kind.SWEPT in message:
            live.unswept -= 1
        elif Kind.LOST in message:
            live.told = Outcome(Status.INTERRUPTED, message[Kind.LOST].decode())
            self._sweep(key, live)
        elif Kind.OUTCOME in message:
            live.told = told = pickle.loads(message[Kind.OUTCOME])
            # Trying it again frees room, and then the others could no longer tell that their writes have failed too.
            for other in self._live if told.full_disk else ():
                self._flag(other, Outcome(Status.INTERRUPTED, told.reason))
            live.output = int(message[Kind.STORED]) if Kind.STORED in message else message.get(Kind.OUTPUT)
            self._sweep(key, live)
        elif Kind.QUIET in message:
            live.quiet_s = int(message[Kind.QUIET])
            if reason := live.request.pace.hang(live.trace.reports, live.quiet_s):
                self._flag(key, Outcome(Status.FAILED, reason))
        if Kind.REPORTS in message:
            self._judge(key, marshal.loads(message[Kind.REPORTS]))
        if live.told and not live.unswept:
            self._end(key, live.told)

    def _unqueue(self, meant: Callable[[Request], bool]) -> list[Request]:
        waiting = list(self.ledger.backlog)
        self.ledger.backlog.clear()
        self.ledger.backlog.extend(item for item in waiting if not meant(item[1]))
        self._start_what_fits()
        return [request for _, request in waiting if meant(request)]

    def _start_what_fits(self) -> None:
        for request, slot in () if self.paused else self.ledger.admit():
            campaign, candidate = request.campaign, request.candidate
            key = f"{campaign.id}/{candidate.id}/{next(self._serial)}"
            recipe, order = order_for(key, campaign, candidate, request.baselines, slot, self._machines, self._launcher)
            if request.is_control:
                order = as_control(order, campaign.control_path(candidate.id), request.only_starts)
            watch = None if order.audited else Watch(campaign.spec.abort, request.baselines)  # Its keeper judges it.
            observe = request.judge.observer(candidate.id) if request.judge else None
            self._live[key] = _Live(request, slot, order.mark if order.launcher else "", watch, observe)
            self._batch.start_on(slot.node, task.run_experiment, key, recipe, pickle.dumps(order), order.staged_path)

    def _judge(self, key: str, reports: list[Report]) -> None:
        live = self._live[key]
        for step, metrics in reports:
            if live.stop:
                return
            live.trace.add(step, metrics)
            if live.watch and (verdict := live.watch.judge(step, metrics)):
                self._flag(key, stop := Outcome.aborted(verdict))
                live.stop = stop  # Also if it has ended, and so needs no flag.
            elif live.observe:
                live.observe(step, metrics)

    def _flag(self, key: str, outcome: Outcome) -> None:
        live = self._live[key]
        if live.slot and not (live.stop or live.told):
            live.stop, live.flagged = outcome, True
            self._board.raise_flag(live.slot.node, key, pickle.dumps((key, outcome)))

    def _sweep(self, key: str, live: _Live) -> None:
        """A launcher's ranks are children of its daemons. Have each node end what is left of them."""
        for node in live.slot.ranks if live.slot and live.mark else ():
            live.unswept += 1
            self._batch.start_on(node, task.sweep_node, key, live.mark)

    def _end(self, key: str, told: Outcome) -> None:
        live = self._live.pop(key)
        if live.slot:
            self.ledger.release(live.slot)
        self._start_what_fits()
        if live.slot and live.flagged:
            self._board.clear_flag(live.slot.node, key)
        self._deliver(key, live, told)

    def _deliver(self, key: str, live: _Live, told: Outcome) -> None:
        # A run that broke a rule is aborted at that report, even if it then finished or crashed.
        # A hard rule's verdict also outranks a judge's or a person's that crossed with it.
        outranked = live.stop and live.stop.verdict and live.stop.verdict.rule in OUTSIDE_RULES and told.verdict
        outcome, candidate = told if outranked else live.stop or told, live.request.candidate
        metrics = live.trace.latest() if outcome.metrics is None else outcome.metrics
        counter = live.trace.counter
        run = Experiment(
            **dict(candidate),
            status=outcome.status,
            score=outcome.score,
            reason=outcome.reason,
            verdict=outcome.verdict,
            steps=counter.total if outcome.steps is None else outcome.steps,
            last_step=outcome.verdict.step if outcome.verdict else counter.step,
            stride=counter.stride,
            idle_rules=told.idle_rules,
            trends=told.trends,
            infeasible=outcome.infeasible,
            reports=live.trace.reports,
            metrics=metrics,
            initial={name: value for name, value in live.trace.initial().items() if name in metrics},
            audit=outcome.audit,
            has_output=outcome.has_output,
            node=",".join(self._machines[node].host for node in (live.slot.ranks if live.slot else ())),
            started=told.started,
            seconds=told.seconds,
            core_seconds=told.seconds * live.request.campaign.spec.experiment.total_cores,
        )
        live.request.deliver(Ended(run, live.trace.build(candidate.id), key, live.output, live.request.is_control))

"""The supervisor's engine: starts all campaigns' runs as slots come free, reads their reports, and stops them."""

import itertools
import marshal
import pickle
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from pipeline.campaign.board import HeldOutput
from pipeline.campaign.ledger import Ledger
from pipeline.campaign.lifecycle import Attempt, Owner, Phase
from pipeline.campaign.orders import order_for
from pipeline.experiment.messages import Cleared, Exited, Lost, Message, Reports, Silence
from pipeline.experiment.outcome import Exit, Outcome
from pipeline.records.experiment import Status, Verdict
from pipeline.records.job import LiveRun

if TYPE_CHECKING:
    from pipeline.campaign.workers import Workers  # It imports Dragon.

_MANUAL = ("manual", "a person stopped it")


class Dispatcher:
    """Any thread may call any method. A run's key is unique in the job, also if the run is attempted again."""

    def __init__(self, workers: "Workers", site_launcher: str) -> None:
        self.ledger: Ledger[Attempt] = Ledger(workers.machines)
        self._workers = workers
        self._site_launcher = site_launcher
        self._lock = threading.RLock()
        self._paused = False
        self._live: dict[str, Attempt] = {}  # By key, those that have a slot.
        self._unwanted: set[tuple[str, str]] = set()
        self._serial = itertools.count()

    def submit(self, attempts: list[Attempt], first: bool = False) -> None:
        """Queue the attempts, behind those that are waiting or `first` of all."""
        with self._lock:
            for attempt in attempts:
                item = (attempt.owner.campaign.spec.experiment, attempt)
                if any(attempt.is_experiment(*unwanted) for unwanted in self._unwanted):
                    self._abort(attempt, None, *_MANUAL)
                elif first:
                    self.ledger.backlog.appendleft(item)
                else:
                    self.ledger.backlog.append(item)
            self._start_what_fits()

    def pause(self) -> None:
        """Start nothing more, because the job is ending."""
        self._paused = True

    def abort_manually(self, unwanted: set[tuple[str, str]]) -> None:
        """Abort these runs, by campaign and id, now or when they are submitted. They replace those given before."""
        with self._lock:
            new, self._unwanted = unwanted - self._unwanted, unwanted
            for campaign, experiment in new:
                self.abort(campaign, experiment, *_MANUAL)

    def abort(self, campaign: str, experiment: str, rule: str, evidence: str) -> None:
        """Abort a run for a judge or a person, whether it is live or waiting."""
        with self._lock:
            for key, attempt in self._live.items():
                if attempt.is_experiment(campaign, experiment):
                    self._abort(attempt, key, rule, evidence)
            for attempt in self._unqueue(lambda attempt: attempt.is_experiment(campaign, experiment)):
                self._abort(attempt, None, rule, evidence)

    def withdraw(self, owner: Owner, reason: str) -> int:
        """Forget a campaign's waiting runs and interrupt its live ones. Returns how many were forgotten."""
        with self._lock:
            for key, attempt in self._live.items():
                if attempt.owner is owner:
                    self._stop(key, Outcome(Status.INTERRUPTED, reason))
            return len(self._unqueue(lambda attempt: attempt.owner is owner))

    def live_runs(self) -> list[LiveRun]:
        with self._lock:
            return [attempt.as_live() for attempt in self._live.values()]

    def listen(self) -> None:
        """Handle the nodes' messages for ever."""
        while True:
            for key, message in self._workers.board.take():
                self.handle(key, message)

    def handle(self, key: str, message: Message) -> None:
        with self._lock:
            attempt = self._live[key]
            match message:
                case Reports(batch):
                    attempt.read(marshal.loads(batch))
                    if attempt.verdict:
                        self._stop(key, None)
                case Silence(seconds):
                    attempt.silent_s = seconds
                    if reason := attempt.owner.pace.hang(attempt.trace.reports, seconds):
                        self._stop(key, Outcome(Status.FAILED, reason))
                case Exited(batch, exit, held_bytes):
                    attempt.read(marshal.loads(batch))
                    self._exited(key, pickle.loads(exit), HeldOutput(key, held_bytes) if held_bytes else None)
                case Lost(reason):
                    self._exited(key, Exit.interrupted(reason), None)
                case Cleared():
                    attempt.node_cleared()
            if attempt.phase is Phase.ENDED:
                self._end(key)

    def _start_what_fits(self) -> None:
        if self._paused:
            return
        for attempt, slot in self.ledger.admit():
            key = f"{attempt.owner.campaign.id}/{attempt.candidate.id}/{next(self._serial)}"
            recipe, order = order_for(key, attempt, slot, self._workers.machines, self._site_launcher)
            attempt.start(slot, order.mark if order.launcher else "", order.audited)
            self._live[key] = attempt
            self._workers.start_run(slot.node, recipe, order)

    def _unqueue(self, is_meant: Callable[[Attempt], bool]) -> list[Attempt]:
        waiting = list(self.ledger.backlog)
        self.ledger.backlog.clear()
        self.ledger.backlog.extend((solver, attempt) for solver, attempt in waiting if not is_meant(attempt))
        self._start_what_fits()
        return [attempt for _, attempt in waiting if is_meant(attempt)]

    def _abort(self, attempt: Attempt, key: str | None, rule: str, evidence: str) -> None:
        """Abort a live attempt by its key, or one that has none because it has not started."""
        outcome = Outcome.aborted(Verdict(rule=rule, step=attempt.trace.counter.step, evidence=evidence))
        if key:
            self._stop(key, outcome)
        else:
            attempt.cancel(outcome)
            attempt.owner.deliver(attempt.as_ended([]))

    def _stop(self, key: str, reason: Outcome | None) -> None:
        """Raise the run's flag, unless it is already being stopped or has gone."""
        attempt = self._live[key]
        if attempt.phase is Phase.RUNNING:
            attempt.stop(reason)
            self._workers.board.raise_flag(attempt.slot.node, key)

    def _exited(self, key: str, exit: Exit, held: HeldOutput | None) -> None:
        attempt = self._live[key]
        if attempt.phase is Phase.STOPPING:
            self._workers.board.clear_flag(attempt.slot.node, key)
        attempt.exited(exit, held)
        if attempt.phase is Phase.CLEARING:
            for node in attempt.slot.ranks:
                self._workers.clear_node(node, key, attempt.mark)
        if exit.full_disk and exit.result:
            # Trying it again frees room, and then the others could no longer tell that their writes have failed too.
            for other in self._live:
                self._stop(other, exit.result)

    def _end(self, key: str) -> None:
        attempt = self._live.pop(key)
        self.ledger.release(attempt.slot)
        self._start_what_fits()  # First, so that the slot does not wait for the bookkeeping.
        hosts = [self._workers.machines[node].host for node in attempt.slot.ranks]
        attempt.owner.deliver(attempt.as_ended(hosts))

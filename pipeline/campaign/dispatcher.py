"""The supervisor's engine: starts all campaigns' runs as slots come free, reads their reports, and stops them."""

import itertools
import marshal
import pickle
import threading
import time
from collections import defaultdict, deque
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.campaign.board import HeldOutput
from pipeline.campaign.ledger import Ledger
from pipeline.campaign.lifecycle import Attempt, Owner, Phase, Purpose
from pipeline.campaign.orders import order_for
from pipeline.campaign.walltime import Walltime
from pipeline.experiment.messages import Cleared, Exited, Lost, Message, Reports, Silence
from pipeline.experiment.outcome import Exit, Outcome
from pipeline.records.experiment import Status, StopCause, Verdict
from pipeline.records.job import Cause, LiveRun, Shape

if TYPE_CHECKING:
    from pipeline.campaign.workers import Workers  # It imports Dragon.

_MANUAL = ("manual", "a person stopped it")
PLANNING_S = 2  # An idle job waits so long for another campaign's next round, which may fit.
SHOWN_RUNS = 100  # More than any table shows.


class Dispatcher:
    """Any thread may call any method. A run's key is unique in the job, also if the run is attempted again."""

    def __init__(
        self, workers: "Workers", shape: Shape, deadline: float | None = None, advanced_mark: Path | None = None
    ) -> None:
        self.ledger: Ledger[Attempt] = Ledger(workers.machines, shape.max_launches, shape.max_launches_per_node)
        self._workers = workers
        self._site_launcher = shape.mpi_launcher
        self._lock = threading.RLock()
        self._paused = False
        self._met_step_limit = False
        self._walltime = Walltime(deadline, shape.walltime_s or 0)
        self._advanced_mark = advanced_mark
        self._left_for_later: set[Attempt] = set()  # They wait outside the backlog, for the job to end.
        self._has_ended_a_run = False
        self._last_end = time.monotonic()
        self._live: dict[str, Attempt] = {}  # By key, those that have a slot.
        self._running: dict[str, Attempt] = {}  # Those of them that can still be stopped.
        # All that have not ended: by campaign, and then by id and purpose.
        self._attempts: dict[str, dict[tuple[str, Purpose], Attempt]] = defaultdict(dict)
        self._unwanted: set[tuple[str, str]] = set()
        self._serial = itertools.count()

    def submit(self, attempts: list[Attempt], first: bool = False) -> None:
        """Queue the attempts, behind those that are waiting or `first` of all. A run has one attempt at a time."""
        with self._lock:
            for attempt in attempts:
                campaign, name = attempt.owner.campaign, attempt.candidate.id
                self._attempts[campaign.id][name, attempt.purpose] = attempt
                if attempt.purpose is Purpose.EXPERIMENT and (campaign.id, name) in self._unwanted:
                    self._abort(attempt, *_MANUAL)
                elif first:
                    self.ledger.backlog.appendleft((campaign.spec.experiment, attempt))
                else:
                    self.ledger.backlog.append((campaign.spec.experiment, attempt))
            self._start_what_fits()

    def pause(self) -> None:
        """Start nothing more, because the job is ending."""
        self._paused = True

    def spent_by(self) -> Cause | None:
        """Why the job can start no more runs, once the last that it did start has ended."""
        with self._lock:
            if self._live:
                return None
            if self._met_step_limit:
                return Cause.STEP_LIMIT
            has_settled = time.monotonic() > self._last_end + PLANNING_S
            return Cause.WALLTIME if self._left_for_later and has_settled else None

    def signal_checkpoints(self) -> None:
        """Send the checkpoint signal to the runs for which it is time. Call this often."""
        with self._lock:
            for attempts in filter(None, self._attempts.values()):
                solver = next(iter(attempts.values())).owner.campaign.spec.experiment
                if self._walltime.is_time_to_save(solver):
                    for attempt in attempts.values():
                        self._tell_to_save(attempt, solver.checkpoint_signal or "")

    def _tell_to_save(self, attempt: Attempt, signal_name: str) -> None:
        if attempt.phase is Phase.RUNNING and not attempt.was_told_to_save:
            attempt.was_told_to_save = True
            for node in attempt.slot.ranks:
                self._workers.signal_checkpoint(node, attempt.key, attempt.mark, signal_name)

    def abort_manually(self, unwanted: set[tuple[str, str]]) -> None:
        """Abort these runs, by campaign and id, now or when they are submitted. They replace those given before."""
        with self._lock:
            new, self._unwanted = unwanted - self._unwanted, unwanted
            for campaign, experiment in new:
                self.abort(campaign, experiment, *_MANUAL)

    def abort(self, campaign: str, experiment: str, rule: str, evidence: str) -> None:
        """Abort a run for a judge or a person, whether it is live or waiting."""
        with self._lock:
            attempt = self._attempts[campaign].get((experiment, Purpose.EXPERIMENT))
            if attempt is None:
                return
            if attempt.phase is Phase.WAITING and attempt not in self._left_for_later:
                self.ledger.backlog.remove((attempt.owner.campaign.spec.experiment, attempt))
                self._start_what_fits()
            self._abort(attempt, rule, evidence)

    def withdraw(self, owner: Owner, reason: str) -> int:
        """Forget a campaign's waiting runs and interrupt its live ones. Returns how many were forgotten."""
        with self._lock:
            forgotten = 0
            for attempt in list(self._attempts[owner.campaign.id].values()):
                if attempt.phase is Phase.WAITING:
                    self._forget(attempt)
                    forgotten += 1
                else:
                    self._stop(attempt, Outcome(Status.INTERRUPTED, reason))
            if forgotten:
                self.ledger.backlog = deque(item for item in self.ledger.backlog if item[1].owner is not owner)
                self._start_what_fits()
            return forgotten

    def live_runs(self) -> list[LiveRun]:
        """In the order they started. Only the oldest, which are those that tables show, come with their metrics."""
        with self._lock:
            now, live = time.time(), self._live.values()
            return [attempt.as_live(now, with_metrics=index < SHOWN_RUNS) for index, attempt in enumerate(live)]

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
                        self._stop(attempt, None)
                case Silence(seconds):
                    attempt.silent_s = seconds
                    if reason := attempt.owner.pace.hang(attempt.trace.reports, seconds):
                        self._stop(attempt, Outcome(Status.FAILED, reason))
                case Exited(batch, exit, held_bytes):
                    attempt.read(marshal.loads(batch))
                    self._exited(attempt, pickle.loads(exit), HeldOutput(key, held_bytes) if held_bytes else None)
                case Lost(reason):
                    self._exited(attempt, Exit.interrupted(reason), None)
                case Cleared():
                    attempt.node_cleared()
            if attempt.phase is Phase.ENDED:
                self._end(attempt)

    def _start_what_fits(self) -> None:
        if self._paused:
            return
        for attempt, slot in self.ledger.admit():
            if not self._is_worth_starting(attempt):
                self.ledger.release(slot)
                self._left_for_later.add(attempt)
                continue
            key = f"{attempt.owner.campaign.id}/{attempt.candidate.id}/{next(self._serial)}"
            recipe, order = order_for(
                key, attempt, slot, self._workers.machines, self._site_launcher, self._advanced_mark
            )
            attempt.start(key, slot, order.mark if order.launcher else "", order.is_for_keeper_alone)
            self._live[key] = self._running[key] = attempt
            self._workers.start_run(slot.node, recipe, order)

    def _is_worth_starting(self, attempt: Attempt) -> bool:
        """Until a run has ended in this job, a new job would have no more time to offer."""
        if attempt.purpose is not Purpose.EXPERIMENT and not attempt.owner.campaign.spec.experiment.checkpoint_signal:
            return True  # A failure waits for this control, and would run again in each job that held it back.
        return not self._has_ended_a_run or self._walltime.has_room_for(attempt.owner.pace)

    def _abort(self, attempt: Attempt, rule: str, evidence: str) -> None:
        """Abort an attempt that is live, or that waits and is not in the backlog."""
        step = attempt.trace.counter.step
        outcome = Outcome.aborted(Verdict(rule=rule, step=step, evidence=evidence, cause=StopCause(rule)))
        if attempt.phase is Phase.WAITING:
            attempt.cancel(outcome)
            self._deliver(attempt)
        else:
            self._stop(attempt, outcome)

    def _stop(self, attempt: Attempt, reason: Outcome | None) -> None:
        """Raise the run's flag, unless it is already being stopped or has gone."""
        if self._running.pop(attempt.key, None):
            attempt.stop(reason)
            self._workers.board.raise_flag(attempt.slot.node, attempt.key)

    def _exited(self, attempt: Attempt, exit: Exit, held: HeldOutput | None) -> None:
        self._running.pop(attempt.key, None)
        if attempt.phase is Phase.STOPPING:
            self._workers.board.clear_flag(attempt.slot.node, attempt.key)
        attempt.exited(exit, held)
        if attempt.phase is Phase.CLEARING:
            for node in attempt.slot.ranks:
                self._workers.clear_node(node, attempt.key, attempt.mark)
        if exit.step_limit:
            self._met_step_limit = self._paused = True
        if exit.full_disk and exit.result:
            # Trying it again frees room, and then the others could no longer tell that their writes have failed too.
            for other in list(self._running.values()):
                self._stop(other, exit.result)

    def _end(self, attempt: Attempt) -> None:
        del self._live[attempt.key]
        self.ledger.release(attempt.slot)
        self._last_end = time.monotonic()
        status = attempt.outcome().status
        if attempt.was_told_to_save or status is not Status.INTERRUPTED:
            self._has_ended_a_run = True
        if status is Status.DONE and attempt.purpose is Purpose.EXPERIMENT:
            attempt.owner.pace.recent_s.append(attempt.seconds)  # Now, as it decides what starts in this slot.
        self._start_what_fits()  # First, so that the slot does not wait for the bookkeeping.
        self._deliver(attempt)

    def _deliver(self, attempt: Attempt) -> None:
        self._forget(attempt)
        hosts = [self._workers.machines[node].host for node in attempt.slot.ranks]
        attempt.owner.deliver(attempt.as_ended(hosts))

    def _forget(self, attempt: Attempt) -> None:
        self._left_for_later.discard(attempt)
        del self._attempts[attempt.owner.campaign.id][attempt.candidate.id, attempt.purpose]

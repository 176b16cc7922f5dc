"""The keeper: a process that runs experiments one after another, each in a child whose whole tree it can end."""

import contextlib
import marshal
import math
import os
import pickle
import selectors
import shutil
import signal
import time
import traceback
from collections.abc import Callable
from typing import Any

from pipeline.experiment import function, tree
from pipeline.experiment.log import Log
from pipeline.experiment.order import Order, Outcome
from pipeline.experiment.wire import Channel, Kind
from pipeline.records.experiment import Report, Status
from pipeline.rules import Watch

BATCH_S = 1.0
BATCH_REPORTS = 2000
BACKLOG_BYTES = 16 << 20
MAX_METRICS = 256
# A scheduler signals all of a job's processes, in no order. When a solver dies of one of these, we wait for ours.
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)
_SIGNAL_SPREAD_S = 1.0


def serve(channel: Channel) -> None:
    """Run orders until the other end goes away or a signal ends us."""
    tree.adopt_orphans()
    wakeup, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in _ENDING_SIGNALS[:-1]:
        signal.signal(number, signal.default_int_handler)
    try:
        channel.send(Kind.READY)
        while True:
            kind, payload = channel.receive()
            if kind is Kind.ORDER:
                channel.send(Kind.OUTCOME, pickle.dumps(_attempt(pickle.loads(payload), channel, wakeup)))
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    finally:
        tree.kill_descendants()


def _attempt(order: Order, channel: Channel, wakeup: int) -> Outcome:
    try:
        with contextlib.ExitStack() as resources:
            return Run(order, channel, wakeup, resources).execute()
    except OSError as error:
        tree.kill_descendants()
        return Outcome(Status.INTERRUPTED, str(error))


class Run:
    """One experiment, from its start until the last of its processes has gone."""

    def __init__(self, order: Order, channel: Channel, wakeup: int, resources: contextlib.ExitStack) -> None:
        self._order = order
        self._solver = order.study.experiment
        self._channel = channel
        self._resources = resources
        self._watch = Watch(order.study.abort)
        self._log = resources.enter_context(contextlib.closing(Log(order.folder / "output.log")))
        self._selector = resources.enter_context(selectors.PollSelector())
        self._selector.register(channel.connection, selectors.EVENT_READ, self._on_request)
        self._selector.register(wakeup, selectors.EVENT_READ, lambda: os.read(wakeup, 4096))
        self._streams: list[Callable[[], bool]] = []
        self._pid = 0
        self._exits: dict[int, int] = {}
        self._cut_short: Outcome | None = None
        self._unread = bytearray()
        self._returned: dict[str, Any] = {}
        self._batch: list[Report] = []
        self._batch_due = time.monotonic() + BATCH_S
        self._names: set[str] = set()

    def execute(self) -> Outcome:
        folder = self._order.folder
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        started, clock = time.time(), time.monotonic()
        output = self._owned(os.memfd_create("output"))
        self._start(output)
        self._supervise(clock + (self._solver.timeout_s or math.inf))
        self._end_tree()
        seconds = time.monotonic() - clock
        for read in self._streams:
            while read():
                pass
        outcome = self._cut_short or self._conclude()
        outcome.started, outcome.seconds = started, seconds
        self._send_batch()
        if outcome.has_output and (size := os.fstat(output).st_size):
            self._channel.send(Kind.OUTPUT, os.pread(output, size, 0))
        with contextlib.suppress(OSError):
            folder.rmdir()  # Only if the run left nothing.
        return outcome

    def _owned(self, fd: int) -> int:
        self._resources.callback(os.close, fd)
        return fd

    def _pipe(self, consume: Callable[[bytes], None]) -> int:
        """Make a pipe whose content goes to `consume`, and return the end to write to."""
        source, sink = os.pipe()
        os.set_blocking(self._owned(source), False)

        def read() -> bool:
            try:
                consume(os.read(source, 1 << 16))
            except BlockingIOError:
                return False
            return True

        self._streams.append(read)
        self._selector.register(source, selectors.EVENT_READ, read)
        return self._owned(sink)

    def _start(self, output: int) -> None:
        text, messages = self._pipe(self._log.write), self._pipe(self._on_messages)
        self._pid = os.fork()
        if self._pid:
            with contextlib.suppress(OSError):
                os.setpgid(self._pid, self._pid)
            return
        try:
            os.setpgid(0, 0)  # Not a new session: the kernel would give each session an equal share of the CPU.
            tree.signal_on_parent_death(signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            self._channel.connection.close()
            os.dup2(text, 1)
            os.dup2(text, 2)
            os.chdir(self._order.folder)
            function.call(self._order, messages, output)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _wait(self, until: float) -> bool:
        """Handle what happens next, or by `until`. True while any of the run's processes is left."""
        if self._batch:
            until = min(until, self._batch_due)
        if not self._channel.flush(BACKLOG_BYTES):
            until = min(until, time.monotonic() + 0.005)
        for key, _ in self._selector.select(min(until - time.monotonic(), 60)):
            key.data()
        if time.monotonic() >= self._batch_due or len(self._batch) >= BATCH_REPORTS:
            self._send_batch()
        return tree.reap(self._exits)

    def _supervise(self, deadline: float) -> None:
        while self._pid not in self._exits and not self._cut_short:
            if time.monotonic() >= deadline:
                self._cut(Outcome(Status.FAILED, f"timed out after {self._solver.timeout_s:g} s"))
            else:
                self._wait(deadline)

    def _cut(self, outcome: Outcome) -> None:
        if self._cut_short is None:
            self._cut_short = outcome
            self._signal_group(signal.SIGTERM)

    def _signal_group(self, number: signal.Signals) -> None:
        if self._pid not in self._exits:
            with contextlib.suppress(OSError):
                os.killpg(self._pid, number)

    def _gone_within(self, seconds: float) -> bool:
        deadline, alive = time.monotonic() + seconds, tree.reap(self._exits)
        while alive and time.monotonic() < deadline:
            alive = self._wait(deadline)
        return not alive

    def _end_tree(self) -> None:
        """Ask every process that is left to end, and kill those that outlast the grace time."""
        # Most trees end with their group. Listing the others costs more than that takes.
        if self._gone_within(min(0.05, self._solver.grace_s)):
            return
        signalled = self._pid if self._cut_short else None
        for process in tree.descendants():
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) != signalled:
                    tree.send([process], signal.SIGTERM)
        if not self._gone_within(self._solver.grace_s):
            self._signal_group(signal.SIGKILL)
            if not tree.kill_descendants():
                raise RuntimeError("a process of the solver survives SIGKILL")

    def _on_request(self) -> None:
        key, outcome = pickle.loads(self._channel.receive()[1])
        if key == self._order.key:  # Otherwise it came too late for an earlier run.
            self._cut(outcome)

    def _on_messages(self, chunk: bytes) -> None:
        self._unread += chunk
        for message in function.messages(self._unread):
            if isinstance(message, dict):
                self._returned = message
            else:
                self._on_report(*message)

    def _on_report(self, step: float, metrics: dict[str, float]) -> None:
        if self._cut_short:
            return
        self._names.update(metrics)
        if len(self._names) > MAX_METRICS:
            self._cut(Outcome(Status.FAILED, f"reported more than the limit of {MAX_METRICS} different metrics"))
            return
        self._batch.append((step, metrics))
        if verdict := self._watch.judge(step, metrics):
            self._cut(Outcome.aborted(verdict))

    def _send_batch(self) -> None:
        if self._batch:
            self._channel.send(Kind.REPORTS, marshal.dumps(self._batch), backlog=BACKLOG_BYTES)
            self._batch = []
            self._batch_due = time.monotonic() + BATCH_S

    def _conclude(self) -> Outcome:
        """The outcome of a run that ended by itself."""
        code, returned = self._exits[self._pid], self._returned
        if "interrupted" in returned:
            return Outcome(Status.INTERRUPTED, returned["interrupted"])
        if "score" in returned and math.isfinite(returned["score"]):
            return Outcome(Status.DONE, score=returned["score"], has_output=returned["has_output"])
        if -code in _ENDING_SIGNALS or code - 128 in _ENDING_SIGNALS:
            time.sleep(_SIGNAL_SPREAD_S)
        reason = f"the score is {returned['score']}" if "score" in returned else returned.get("error")
        return Outcome(Status.FAILED, f"{reason or tree.describe_exit(code)}\n{self._log.last_lines(30)}".rstrip())

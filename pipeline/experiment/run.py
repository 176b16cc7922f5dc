"""One experiment, from its start until the last of its processes has gone."""

import contextlib
import functools
import marshal
import math
import os
import pickle
import selectors
import signal
import tempfile
import time
from collections.abc import Callable
from typing import IO, Any

from pipeline.experiment import command, function, tree
from pipeline.experiment.child import Child, Streams, memory_file
from pipeline.experiment.lines import Lines
from pipeline.experiment.log import Log
from pipeline.experiment.observer import Observer
from pipeline.experiment.order import Order, Outcome, batch_s
from pipeline.experiment.wire import Channel, Kind, Message
from pipeline.records.experiment import Audit, Report, Status, Verdict
from pipeline.records.files import require_room
from pipeline.study.solver import fill

BATCH_VALUES = 4000
BACKLOG_BYTES = 16 << 20
MAX_METRICS = 256
# A scheduler signals all of a job's processes, in no order. When a solver dies of one of these, we wait for ours.
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)
_SIGNAL_SPREAD_S = 1.0


class Run:
    def __init__(self, order: Order, channel: Channel, wakeup: int, resources: contextlib.ExitStack) -> None:
        command.prepare_folder(order)
        self._order = order
        self._solver = order.study.experiment
        self._channel = channel
        self._resources = resources
        self._observer = Observer(
            order.study, order.base, order.baselines, self._on_report, self._condemn if order.audited else None
        )
        self._condemned: Outcome | None = None
        self._streams = Streams(resources)
        self._streams.selector.register(channel.connection, selectors.EVENT_READ, self._on_request)
        self._streams.selector.register(wakeup, selectors.EVENT_READ, lambda: os.read(wakeup, 4096))
        self._log = resources.enter_context(contextlib.closing(Log(order.folder / "output.log")))
        self._output = self._streams.owned(memory_file())
        # Every report, for the score function. A thinned trace would give it the wrong mean.
        self._spool: IO[bytes] | None = None
        if self._solver.score:
            self._spool = resources.enter_context(tempfile.TemporaryFile(dir=order.folder))  # noqa: SIM115
        self._lines: list[Lines] = []
        self._tail: command.Tail | None = None
        self._stop: Outcome | None = None
        self._unread = bytearray()
        self._returned: dict[str, Any] = {}
        self._batch: list[Report] = []
        self._latest: dict[str, float] = {}
        self._clock = time.monotonic()
        self._batch_due = self._clock + batch_s(order.study)

    def execute(self) -> Message:
        """Run it, and give its last message: the outcome, the reports not yet sent, and any bulk output."""
        started, solver = time.time(), self._solver
        messages = self._streams.open(self._on_messages)
        stdout = self._streams.open(self._text_reader(self._log), terminal=bool(solver.command))
        self._follow_log()
        stderr = self._streams.open(self._text_reader(self._log))

        def in_python(call: Callable[..., None], *arguments: Any) -> None:
            self._channel.connection.close()
            call(self._order, messages, self._output, *arguments)

        body = functools.partial(command.execute, self._order) if solver.command else lambda: in_python(function.solve)
        code = self._attend(Child(body, self._order.folder, stdout, stderr))
        if self._spool and code == 0 and not self._cut_short():
            self._send_batch()
            self._spool.seek(0)
            scorer = Child(lambda: in_python(function.score, self._spool), self._order.folder, stderr, stderr)
            self._lines.clear()
            code = self._attend(scorer)
        seconds = time.monotonic() - self._clock
        outcome = self._cut_short() or self._conclude(code)
        outcome.seconds = seconds
        if outcome.status is Status.FAILED or solver.score or solver.log:
            # A full disk is no fault of the run, and cuts short the files that it is judged by. This interrupts it.
            require_room(self._order.folder.parent)
        if (condemned := self._condemned) and outcome.status is not Status.INTERRUPTED:
            went_on = {"steps": self._observer.watch.step, "extra_seconds": seconds - condemned.seconds}
            condemned.audit = (
                None
                if self._stop and self._stop.verdict
                else Audit(status=outcome.status, score=outcome.score, **went_on)
            )
            if outcome.has_output:
                self._order.staged_path.unlink(missing_ok=True)
            outcome = condemned
        outcome.started = started
        outcome.reason = "\n".join(filter(None, [outcome.reason, self._observer.remark()]))
        message = {Kind.REPORTS: marshal.dumps(self._batch), Kind.OUTCOME: pickle.dumps(outcome)}
        if outcome.has_output and (size := os.fstat(self._output).st_size):
            message[Kind.OUTPUT] = os.pread(self._output, size, 0)
        if solver.function:
            with contextlib.suppress(OSError):
                self._order.folder.rmdir()  # Only if the run left nothing.
        return message

    def _text_reader(self, log: Log | None) -> Callable[[bytes], None]:
        self._lines.append(lines := Lines())

        def consume(chunk: bytes) -> None:
            if self._lines and not self._stop:
                self._observer.text(lines.feed(chunk))
            if log:
                log.write(chunk)

        return consume

    def _follow_log(self) -> None:
        if not self._solver.log:
            return
        path = self._order.folder / fill(self._solver.log, self._order.params)
        if not self._solver.log_as_terminal:
            self._tail = self._resources.enter_context(contextlib.closing(command.Tail(path, self._text_reader(None))))
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        self._log_copy = Log(path.with_name(f"{path.name}.copy"))
        path.symlink_to(os.ttyname(self._streams.open(self._text_reader(self._log_copy), terminal=True)))

        @self._resources.callback
        def put_copy_in_place() -> None:
            self._log_copy.close()
            if path.is_symlink():
                path.unlink()
                with contextlib.suppress(FileNotFoundError):
                    path.with_name(f"{path.name}.copy").rename(path)

    def _condemn(self, verdict: Verdict) -> None:
        """An audited run is recorded as it was at this moment, so that the campaign's course stays the same."""
        self._condemned = Outcome.aborted(verdict)
        self._condemned.metrics, self._condemned.seconds = dict(self._latest), time.monotonic() - self._clock

    def _cut_short(self) -> Outcome | None:
        return self._stop or (Outcome.aborted(verdict) if (verdict := self._observer.verdict) else None)

    def _attend(self, child: Child) -> int | None:
        """Watch the child until it ends or must, and read all that it wrote. None if it did not end by itself."""
        deadline = self._clock + (self._solver.timeout_s or math.inf)
        while (code := child.code) is None and not (self._stop or self._observer.verdict):
            if time.monotonic() >= deadline:
                self._cut(Outcome(Status.FAILED, f"timed out after {self._solver.timeout_s:g} s"))
            else:
                self._wait(deadline)
                if self._lines:
                    self._observer.listen_for_silence()
        child.end_tree(self._solver.grace_s, self._wait)
        while self._tail and not self._cut_short() and self._tail.read():
            self._pass_on()
        self._streams.drain()
        for lines in self._lines if not self._stop else ():
            self._observer.text(lines.close())
        return code

    def _wait(self, until: float) -> None:
        """Handle what happens next, or by `until`."""
        now = time.monotonic()
        if self._batch:
            until = min(until, self._batch_due)
        if not self._channel.flush(BACKLOG_BYTES):
            until = min(until, now + 0.005)
        if self._tail and self._tail.read():
            until = now
        elif self._tail or self._observer.watch.silences:
            # A delay of 1% of the run's age costs little, and spares a shared filesystem.
            until = min(until, now + min(max((now - self._clock) / 100, 0.01), 0.2))
        for key, _ in self._streams.selector.select(min(until - now, 60)):
            key.data()
        self._pass_on()

    def _pass_on(self) -> None:
        if time.monotonic() >= self._batch_due or len(self._batch) * len(self._latest) >= BATCH_VALUES:
            self._send_batch()

    def _cut(self, outcome: Outcome) -> None:
        if not self._cut_short():
            self._stop = outcome

    def _on_request(self) -> None:
        key, outcome = pickle.loads(self._channel.receive()[Kind.STOP])
        if key == self._order.key:  # Otherwise it came too late for an earlier run.
            self._cut(outcome)

    def _on_messages(self, chunk: bytes) -> None:
        self._unread += chunk
        for message in function.messages(self._unread):
            if isinstance(message, dict):
                self._returned = message
            elif not self._stop:
                self._observer.report(*message)

    def _on_report(self, step: float, metrics: dict[str, float]) -> None:
        self._latest.update(metrics)
        if len(self._latest) > MAX_METRICS:
            self._cut(Outcome(Status.FAILED, f"reported more than the limit of {MAX_METRICS} different metrics"))
        else:
            self._batch.append((step, metrics))

    def _send_batch(self) -> None:
        if self._batch:
            self._channel.send({Kind.REPORTS: marshal.dumps(self._batch)}, backlog=BACKLOG_BYTES)
            if self._spool:
                pickle.dump(self._batch, self._spool)
            self._batch = []
            self._batch_due = time.monotonic() + batch_s(self._order.study)

    def _conclude(self, code: int | None) -> Outcome:
        """The outcome of a run that ended by itself."""
        returned, solver = self._returned, self._solver
        if solver.command and not solver.score and code == 0:
            missing = {"error": "exited with code 0, but no line gave a readable score"}
            returned = missing if self._observer.score is None else {"score": self._observer.score}
        if "interrupted" in returned:
            return Outcome(Status.INTERRUPTED, returned["interrupted"])
        if "score" in returned and math.isfinite(returned["score"]):
            return Outcome(Status.DONE, score=returned["score"], has_output=returned.get("has_output", False))
        if code and (-code in _ENDING_SIGNALS or code - 128 in _ENDING_SIGNALS):
            time.sleep(_SIGNAL_SPREAD_S)
        reason = f"the score is {returned['score']}" if "score" in returned else returned.get("error")
        ending = self._log.last_lines(30) or (self._tail.last_lines() if self._tail else "")
        return Outcome(Status.FAILED, f"{reason or tree.describe_exit(code or 0)}\n{ending}".rstrip())

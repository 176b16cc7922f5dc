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
from pipeline.experiment.stopwatch import Stopwatch
from pipeline.experiment.wire import Channel, Kind, Message
from pipeline.records.experiment import Audit, Report, Status, Verdict
from pipeline.records.files import require_room
from pipeline.records.steps import StepCounter
from pipeline.study.placeholders import fill

BATCH_VALUES = 4000
BACKLOG_BYTES = 16 << 20
MAX_METRICS = 256
QUIET_NOTICE_S = 10  # How often the supervisor is told that a run is still silent.
# The keeper looks at a run when it has grown this much older, within these bounds, to notice a suspension or a handler.
_LOOK_AFTER_SHARE, _LOOK_AFTER_S = 0.2, (0.02, 1.0)
# A scheduler signals all of a job's processes, in no order. When a solver may have ended because of one of these, we
# wait for ours.
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)
_SIGNAL_SPREAD_S = 1.0


class Run:
    def __init__(self, order: Order, channel: Channel, wakeup: int, resources: contextlib.ExitStack) -> None:
        command.prepare_folder(order)
        self._order = order
        self._solver = order.spec.experiment
        self._channel = channel
        self._resources = resources
        self._started, self._age = time.time(), Stopwatch()
        audit = self._condemn if order.audited else None
        self._observer = Observer(
            order.spec, order.base, order.baselines, self._on_report, audit, lambda: self._age.seconds
        )
        self._audited_steps = StepCounter()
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
        self._batch_due = time.monotonic() + batch_s(order.spec)
        self._look_due_s = _LOOK_AFTER_S[0]
        self._maybe_signalled = False
        self._told_quiet_s = 0

    def execute(self) -> Message:
        """Run it, and give its last message: the outcome, the reports not yet sent, and any bulk output."""
        solver = self._solver
        outcome = self._set_up() or self._solve()
        seconds = self._age.advance()
        if outcome.status is Status.FAILED or solver.score or solver.log:
            # A full disk is no fault of the run, and cuts short the files that it is judged by. This interrupts it.
            require_room(self._order.folder.parent)
        if self._maybe_signalled and not self._cut_short():
            time.sleep(_SIGNAL_SPREAD_S)  # If the job is ending, our own signal ends us here.
        outcome.seconds = seconds
        if self._condemned and outcome.status is not Status.INTERRUPTED:
            outcome = self._audited(self._condemned, outcome)
        outcome.started = self._started
        outcome.reason = "\n".join(filter(None, [outcome.reason, self._observer.remark()]))
        outcome.idle_rules, outcome.trends = self._observer.watch.idle_rules(), self._observer.watch.trends()
        message = {Kind.REPORTS: marshal.dumps(self._batch), Kind.OUTCOME: pickle.dumps(outcome)}
        if outcome.has_output and (size := os.fstat(self._output).st_size):
            message[Kind.OUTPUT] = os.pread(self._output, size, 0)
        if solver.function:
            with contextlib.suppress(OSError):
                self._order.folder.rmdir()  # Only if the run left nothing.
        return message

    def _set_up(self) -> Outcome | None:
        """Run the commands that come first, and give an outcome if one ends the run. Their output is only logged."""
        for line in self._solver.setup:
            sink = self._streams.open(self._log_unread)
            code = self._attend(
                Child(functools.partial(command.set_up, self._order, line), self._order.folder, sink, sink)
            )
            if code != 0:
                return self._cut_short() or self._failed(f"the setup command {line!r} {tree.describe_exit(code or 0)}")
        self._maybe_signalled = False  # A signal during the set-up has reached us long before the solver ends.
        return self._cut_short()

    def _solve(self) -> Outcome:
        solver = self._solver
        messages = self._streams.open(self._on_messages)
        stdout = self._streams.open(self._text_reader(self._log), terminal=bool(solver.command))
        self._follow_log()
        stderr = self._streams.open(self._text_reader(self._log))

        def in_python(call: Callable[..., None], *arguments: Any) -> None:
            self._channel.connection.close()
            call(self._order, messages, self._output, *arguments)

        body = functools.partial(command.execute, self._order) if solver.command else lambda: in_python(function.solve)
        self._observer.start()
        code = self._attend(Child(body, self._order.folder, stdout, stderr))
        if not self._stop:
            self._observer.finish()
        if self._spool and code == 0 and not self._cut_short() and not self._observer.lacks_success:
            self._send_batch()
            self._spool.seek(0)
            scorer = Child(lambda: in_python(function.score, self._spool), self._order.folder, stderr, stderr)
            self._lines.clear()
            code = self._attend(scorer)
        return self._cut_short() or self._conclude(code)

    def _audited(self, condemned: Outcome, end: Outcome) -> Outcome:
        """The verdict's outcome, with how the run went on, unless a judge or a person cut that short."""
        if not (self._stop and self._stop.verdict):
            steps, extra_s = self._audited_steps.total, end.seconds - condemned.seconds
            condemned.audit = Audit(status=end.status, score=end.score, steps=steps, extra_seconds=extra_s)
        if end.has_output:
            self._order.staged_path.unlink(missing_ok=True)
        return condemned

    def _log_unread(self, chunk: bytes) -> None:
        self._observer.text("")
        self._log.write(chunk)

    def _text_reader(self, log: Log | None) -> Callable[[bytes], None]:
        self._lines.append(lines := Lines())

        def consume(chunk: bytes) -> None:
            if not self._stop:
                self._observer.text(lines.feed(chunk) if self._lines else "")
            if log:
                log.write(chunk)

        return consume

    def _follow_log(self) -> None:
        if not self._solver.log:
            return
        path = self._order.folder / fill(self._solver.log, self._order.params)
        if not self._solver.log_as_terminal:
            self._tail = self._resources.enter_context(contextlib.closing(command.Tail(path, self._text_reader(None))))
            self._tail.skip()  # What the set-up wrote is not the solver's.
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            path.rename(path.with_name(f"{path.name}.copy"))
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
        self._condemned.metrics, self._condemned.seconds = dict(self._latest), self._age.advance()
        self._condemned.steps = self._audited_steps.total

    def _cut_short(self) -> Outcome | None:
        return self._stop or (Outcome.aborted(verdict) if (verdict := self._observer.verdict) else None)

    def _attend(self, child: Child) -> int | None:
        """Watch the child until it ends or must, and read all that it wrote. None if it did not end by itself."""
        limit_s = self._solver.timeout_s or math.inf
        while (code := child.code) is None and not (self._stop or self._observer.verdict):
            if self._age.seconds >= limit_s:
                self._cut(Outcome(Status.FAILED, f"timed out after {limit_s:g} s"))
                break
            if self._age.seconds >= self._look_due_s:
                self._look_at(child)
            self._wait(time.monotonic() + min(limit_s, self._look_due_s) - self._age.seconds)
            if self._lines:
                self._observer.listen_for_silence()
        if code and (-code in _ENDING_SIGNALS or code - 128 in _ENDING_SIGNALS):
            self._maybe_signalled = True
        child.end_tree(self._solver.grace_s, self._wait)
        while self._tail and not self._cut_short() and self._tail.read():
            self._pass_on()
        self._streams.drain()
        for lines in self._lines if not self._stop else ():
            self._observer.text(lines.close())
        return code

    def _look_at(self, child: Child) -> None:
        shortest_s, longest_s = _LOOK_AFTER_S
        self._look_due_s = self._age.seconds + min(max(_LOOK_AFTER_SHARE * self._age.seconds, shortest_s), longest_s)
        # A solver that catches SIGTERM may answer it with a partial score and an exit code of 0.
        self._maybe_signalled = self._maybe_signalled or child.catches_sigterm()
        quiet_s = int(self._observer.quiet_s() // QUIET_NOTICE_S * QUIET_NOTICE_S)
        if quiet_s != self._told_quiet_s:
            self._told_quiet_s = quiet_s
            self._channel.send({Kind.QUIET: b"%d" % quiet_s}, backlog=BACKLOG_BYTES)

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
            until = min(until, now + min(max(self._age.seconds / 100, 0.01), 0.2))
        ready = self._streams.selector.select(until - now)
        self._age.advance(max(until - now, 0))
        for key, _ in ready:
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
        if self._order.audited:
            self._audited_steps.add(step, metrics)
        if self._order.until_first_report:
            self._cut(Outcome(Status.ABORTED, "it started well"))

    def _send_batch(self) -> None:
        if self._batch:
            self._channel.send({Kind.REPORTS: marshal.dumps(self._batch)}, backlog=BACKLOG_BYTES)
            if self._spool:
                pickle.dump(self._batch, self._spool)
            self._batch = []
            self._batch_due = time.monotonic() + batch_s(self._order.spec)

    def _conclude(self, code: int | None) -> Outcome:
        """The outcome of a run that ended by itself."""
        returned, solver = self._returned, self._solver
        if solver.command and not solver.score and code == 0:
            returned = {"score": self._observer.score}
        if "interrupted" in returned:
            return Outcome(Status.INTERRUPTED, returned["interrupted"])
        if "score" not in returned and (code or "error" in returned):
            return self._failed(returned.get("error") or tree.describe_exit(code or 0))
        score = returned.get("score")
        if score is not None and not math.isfinite(score):
            return self._failed(f"the score is {score}", infeasible=math.isinf(score))
        if self._observer.lacks_success:
            return self._failed(f"{tree.describe_exit(code or 0)}, but no line matched success = {solver.success!r}")
        if score is None:
            return self._failed(
                tree.describe_exit(0) + (", but no line gave a readable score" if solver.command else "")
            )
        return Outcome(Status.DONE, score=score, has_output=returned.get("has_output", False))

    def _failed(self, reason: str, infeasible: bool = False) -> Outcome:
        ending = self._log.last_lines(30)
        if self._tail:
            ending = f"{ending}\n{self._tail.last_lines()}".strip()
        return Outcome(Status.FAILED, f"{reason}\n{ending}".rstrip(), infeasible=infeasible)

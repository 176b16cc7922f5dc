"""One experiment, from its start until the last of its processes has gone."""

import contextlib
import functools
import logging
import math
import os
import pickle
import selectors
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import IO, Any

from pipeline.experiment import command, copies, function, tree
from pipeline.experiment.child import Child, Streams, memory_file
from pipeline.experiment.lines import Lines
from pipeline.experiment.log import Log
from pipeline.experiment.messages import Arrays, Checkpoint, Exited
from pipeline.experiment.observer import Observer
from pipeline.experiment.order import Order, batch_s
from pipeline.experiment.outcome import SAVED, Exit, Outcome, Reprieve
from pipeline.experiment.ranks import STEP_LIMIT_WORDS, Ranks
from pipeline.experiment.resumption import Resumption
from pipeline.experiment.scoring import Flaw, describe_missing, flaw_in
from pipeline.experiment.stopwatch import Stopwatch
from pipeline.experiment.uplink import Uplink
from pipeline.records.experiment import Report, Status, StopCause, Verdict
from pipeline.records.files import require_room
from pipeline.records.steps import StepCounter
from pipeline.study.placeholders import fill

logger = logging.getLogger(__name__)

MAX_METRICS = 256
LOG_LINES_IN_REASON = 30
# The keeper looks at a run when it has grown this much older, within these bounds, to notice a suspension or a handler.
_LOOK_AFTER_SHARE, _LOOK_AFTER_S = 0.2, (0.02, 1.0)
# A log file is polled in the same way. A delay of 1% of the run's age costs little, and spares a shared filesystem.
_POLL_AFTER_SHARE, _POLL_AFTER_S = 0.01, (0.01, 0.2)
# A scheduler signals all of a job's processes, in no order. When a solver may have ended because of one of these, we
# wait for ours.
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)
_SIGNAL_SPREAD_S = 1.0
REFUSAL_PAUSE_S = 3  # A launcher may refuse only until what an earlier run held is free again.


class Run:
    """The keeper's side of a run. It stops the solver for a verdict, a limit or the flag, and tells what it saw."""

    def __init__(self, order: Order, connection: Connection, wakeup: int, resources: contextlib.ExitStack) -> None:
        self._resumption = resources.enter_context(contextlib.closing(Resumption(order)))
        self._order = order
        self._solver = order.spec.experiment
        self._connection = connection
        self._resources = resources
        self._started, self._age = time.time(), Stopwatch()
        self._observer = Observer(
            order.spec,
            order.base,
            order.lessons,
            self._on_report,
            audit=self._grant_reprieve if order.audited else None,
            clock=lambda: self._age.seconds,
            waits_for_flag=order.waits_for_flag and not order.is_for_keeper_alone,
            earlier=self._play_back if self._resumption.resumes else None,
            stored=order.functions,
        )
        self._streams = Streams(resources)
        self._streams.selector.register(connection, selectors.EVENT_READ, self._on_request)
        self._streams.selector.register(wakeup, selectors.EVENT_READ, lambda: os.read(wakeup, 4096))
        self._log = resources.enter_context(contextlib.closing(Log(order.folder / "output.log")))
        self._arrays_fd = self._streams.owned(memory_file())
        self._spool: IO[bytes] | None = None
        if self._solver.score:
            self._spool = resources.enter_context(tempfile.TemporaryFile(dir=order.folder))  # noqa: SIM115
        self._uplink = Uplink(connection, batch_s(order.spec), self._spool)
        self._lines: list[Lines] = []  # Of the streams that are read for reports.
        self._tail: command.Tail | None = None
        self._ranks = Ranks(order) if order.launcher else None
        self._unread = bytearray()  # The start of a message from the user's function.
        self._returned: dict[str, Any] = {}
        self._latest: dict[str, float] = {}
        self._audited_steps = StepCounter()
        self._reprieve: Reprieve | None = None
        self._limit_reached: Outcome | None = None
        self._convergence: Verdict | None = None  # Once the solver has gone. The run then goes on, to be scored.
        self._is_flagged = False
        self._is_reading = True  # Until the flag or a limit stops the run. Its later output is only logged.
        self._look_due_s = _LOOK_AFTER_S[0]
        self._maybe_signalled = False
        self._met_step_limit = False
        self._was_told_to_save = False

    def execute(self) -> Exited:
        """Run it, send its bulk output, and return its last message."""
        solver = self._solver
        result = None if self._resumption.resumes else self._set_up()
        if result is None and not self._is_stopped:
            result = self._solve()
        result = self._limit_reached or result
        seconds = self._age.advance()
        if (result and result.status is Status.FAILED) or solver.score or solver.log:
            # A full disk is no fault of the run, and cuts short the files that it is judged by. This interrupts it.
            require_room(self._order.folder.parent)
        if self._maybe_signalled and not self._is_stopped:
            time.sleep(_SIGNAL_SPREAD_S)  # If the job is ending, our own signal ends us here.
        if result and result.has_output and (size := os.fstat(self._arrays_fd).st_size):
            self._connection.send(Arrays(os.pread(self._arrays_fd, size, 0)))
        exit = self._account(result, seconds)
        if self._is_reading or self._limit_reached:  # The flag may mean that the job has only seconds left.
            exit = self._resumption.reconsider(exit, timed_out=self._limit_reached is not None)
            if not self._resumption.may_go_on_after(exit):
                copies.share_unchanged(self._order, result)
        if solver.function and not solver.resume:
            with contextlib.suppress(OSError):
                self._order.folder.rmdir()  # Only if the run left nothing.
        return Exited(self._uplink.take(), pickle.dumps(exit))

    def _account(self, result: Outcome | None, seconds: float) -> Exit:
        return Exit(
            result=result,
            verdict=self._observer.verdict if self._is_reading and not self._convergence else None,
            reprieve=replace(self._reprieve, final_steps=self._audited_steps.total) if self._reprieve else None,
            remark=self._observer.remark(),
            idle_rules=self._observer.watch.idle_rules(),
            trends=self._observer.watch.trends(),
            curves=self._observer.watch.curves(),
            output_stored=self._returned.get("output_stored", False),
            was_told_to_save=self._was_told_to_save,
            step_limit=self._met_step_limit,
            started=self._started,
            seconds=seconds,
            resumed_seconds=self._resumption.seconds,
            resumed_steps=self._resumption.steps,
        )

    @property
    def _is_stopped(self) -> bool:
        return not self._is_reading or self._observer.verdict is not self._convergence

    def _set_up(self) -> Outcome | None:
        """Run the commands that come first, and give a result if one fails. Their output is only logged."""
        for line in self._solver.setup:
            sink = self._streams.open(self._log_unread)
            body = functools.partial(command.set_up, self._order, line)
            code = self._watch(Child(body, self._order.folder, sink, sink))
            if self._is_stopped:
                return None
            if code:
                return self._failed(f"the setup command {line!r} {tree.describe_exit(code)}")
        self._maybe_signalled = False  # A signal during the set-up has reached us long before the solver ends.
        return None

    def _solve(self) -> Outcome | None:
        """Run the solver and then any score function. None if it was stopped."""
        solver, folder = self._solver, self._order.folder
        messages = self._streams.open(self._on_messages)
        stdout = self._streams.open(self._text_reader(self._log), terminal=bool(solver.command))
        self._follow_log()
        stderr = self._streams.open(self._text_reader(self._log))

        def in_python(call: Callable[..., None], *arguments: Any) -> None:
            self._connection.close()
            call(self._order, messages, self._arrays_fd, *arguments)

        launcher = self._resources.enter_context(self._ranks.launched()) if self._ranks else []
        program = functools.partial(command.execute, self._order, launcher, self._resumption.resumes)
        self._resumption.solver_starts()
        self._observer.start()
        code = self._watch(
            Child(program if solver.command else lambda: in_python(function.solve), folder, stdout, stderr)
        )
        if code and not self._latest and not self._is_stopped and self._ranks and self._ranks.never_started():
            return self._refused(code)
        has_ended_itself = code is not None and not self._is_stopped
        if self._is_reading:
            self._observer.finish()
            self._take_convergence()
        if self._was_told_to_save:
            # Many solvers answer the signal by ending, some with a partial score and their usual last line.
            return None if self._is_stopped else SAVED
        is_whole = self._convergence or (code == 0 and not self._observer.lacks_success)
        if self._spool and is_whole and not self._is_stopped:
            self._uplink.send()
            self._spool.seek(0)
            scorer = Child(lambda: in_python(function.score, self._spool), folder, stderr, stderr)
            self._lines.clear()
            code = self._watch(scorer)
        if self._is_stopped:
            return None
        if self._convergence:
            return self._conclude_converged(code or 0, has_ended_itself).after(self._convergence)
        return self._conclude(code or 0)

    def _take_convergence(self) -> None:
        verdict = self._observer.verdict
        if verdict and verdict.cause is StopCause.CONVERGED:
            self._convergence = verdict
            if self._is_flagged and self._spool:  # It came while the solver was being ended. There may be no time left.
                self._stop()

    def _log_unread(self, chunk: bytes) -> None:
        self._observer.text("")
        self._log.write(chunk)

    def _text_reader(self, log: Log | None) -> Callable[[bytes], None]:
        lines = Lines()
        self._lines.append(lines)

        def consume(chunk: bytes) -> None:
            if self._is_reading:
                self._observer.text(lines.feed(chunk) if self._lines else "")
            if log:
                log.write(chunk)

        return consume

    def _follow_log(self) -> None:
        if not self._solver.log:
            return
        path = self._order.folder / fill(self._solver.log, self._order.placeholders)
        if self._solver.log_as_terminal:
            copy = Log(command.copy_path(path))
            terminal = self._streams.open(self._text_reader(copy), terminal=True)
            self._resources.enter_context(command.terminal_in_place_of(path, terminal))
            self._resources.callback(copy.close)
        else:
            self._tail = self._resources.enter_context(contextlib.closing(command.Tail(path, self._text_reader(None))))
            self._tail.skip()  # What the set-up wrote is not the solver's.

    def _grant_reprieve(self, verdict: Verdict) -> None:
        """An audited run is recorded as it was at this moment, so that the campaign's course stays the same."""
        self._reprieve = Reprieve(verdict, dict(self._latest), self._audited_steps.total, self._age.advance())

    def _watch(self, child: Child) -> int | None:
        """Watch the child until it ends or must, and read all that it wrote. None if it did not end by itself."""
        timeout_s = self._solver.timeout_s or math.inf
        while (code := child.code) is None and not self._is_stopped:
            limit_s = timeout_s - self._resumption.seconds
            if self._age.seconds >= limit_s:
                self._observer.check_convergence()
                self._stop(Outcome(Status.FAILED, f"timed out after {timeout_s:g} s"))
                break
            if self._age.seconds >= self._look_due_s:
                self._look_at(child)
            too_slow_s = self._observer.watch.most_seconds - self._resumption.seconds
            due_s = min(limit_s, self._look_due_s, too_slow_s if too_slow_s >= self._age.seconds else math.inf)
            self._wait(time.monotonic() + due_s - self._age.seconds)
            if self._lines and self._is_reading:
                self._observer.watch_the_clock(self._resumption.seconds)
        if code and (-code in _ENDING_SIGNALS or code - 128 in _ENDING_SIGNALS):
            self._maybe_signalled = True
        if code is None and self._solver.grace_s and self._ranks and self._ranks.ask_to_end():
            child.gone_within(self._solver.grace_s, self._wait)
        child.end_tree(self._solver.grace_s, self._wait)
        while self._tail and not self._is_stopped and self._tail.read():
            self._uplink.send_if_due()
        self._streams.drain()
        if self._is_reading:
            for lines in self._lines:
                self._observer.text(lines.close())
        return code

    def _share_of_age(self, share: float, bounds_s: tuple[float, float]) -> float:
        shortest_s, longest_s = bounds_s
        return min(max(share * self._age.seconds, shortest_s), longest_s)

    def _look_at(self, child: Child) -> None:
        self._look_due_s = self._age.seconds + self._share_of_age(_LOOK_AFTER_SHARE, _LOOK_AFTER_S)
        # A solver that catches SIGTERM may answer it with a partial score and an exit code of 0.
        self._maybe_signalled = self._maybe_signalled or child.catches_sigterm()
        self._uplink.note_silence(self._observer.quiet_s())

    def _wait(self, until: float) -> None:
        """Handle what happens next, or by `until`."""
        now = time.monotonic()
        until = min(until, self._uplink.due)
        if self._tail and self._tail.read():
            until = now
        elif self._tail or self._observer.watch.silences:
            until = min(until, now + self._share_of_age(_POLL_AFTER_SHARE, _POLL_AFTER_S))
        ready = self._streams.selector.select(until - now)
        self._age.advance(max(until - now, 0))
        for key, _ in ready:
            key.data()
        self._resumption.flush()
        self._uplink.send_if_due()

    def _stop(self, limit_reached: Outcome | None = None) -> None:
        """Stop the run for a limit or, without one, for its flag. Only the first reason counts."""
        if not self._is_stopped:
            self._is_reading, self._limit_reached = False, limit_reached

    def _on_request(self) -> None:
        request = self._connection.recv()
        if request.key != self._order.key:
            return  # It came too late for an earlier run.
        if isinstance(request, Checkpoint):
            self._tell_to_save()
        else:
            self._is_flagged = True
            self._stop()

    def _tell_to_save(self) -> None:
        """A launcher's ranks get the signal from their own nodes."""
        name = self._solver.checkpoint_signal or ""
        self._was_told_to_save = self._ranks is not None or tree.send_to_handlers(tree.descendants(), name)
        if not self._was_told_to_save:
            logger.warning("%s has no handler for SIG%s, so the signal was not sent", self._order.key, name)

    def _play_back(self, first: Report | None) -> Iterator[Report]:
        for report in self._resumption.rejoin(first):
            yield report
            self._uplink.send_if_due()

    def _on_messages(self, chunk: bytes) -> None:
        self._unread += chunk
        for message in function.messages(self._unread):
            if isinstance(message, dict):
                self._returned = message
            elif self._is_reading:
                self._observer.report(*message)

    def _on_report(self, step: float, metrics: dict[str, float]) -> None:
        self._latest.update(metrics)
        if len(self._latest) > MAX_METRICS:
            self._stop(Outcome(Status.FAILED, f"reported more than the limit of {MAX_METRICS} different metrics"))
        else:
            self._uplink.add(step, metrics)
            self._resumption.add(self._age.seconds, step, metrics)
        if self._order.audited:
            self._audited_steps.add(step, metrics)
        if self._order.until_first_report:
            self._stop(Outcome(Status.ABORTED, "it started well"))

    def _conclude_converged(self, code: int, has_ended_itself: bool) -> Outcome:
        """How the solver ended has no say, unless a function has returned in the very step at which it converged."""
        has_returned = "interrupted" in self._returned or self._returned.keys() & {"outputs", "error"} == {"outputs"}
        if self._solver.score or (has_ended_itself and has_returned):
            return self._conclude(code)
        return self._scored(self._observer.reported_objectives)

    def _conclude(self, code: int) -> Outcome:
        """The result of a run that ended by itself, or of its score function."""
        returned, solver = self._returned, self._solver
        if "interrupted" in returned:
            return Outcome(Status.INTERRUPTED, returned["interrupted"])
        if code == 0 and not returned and (solver.is_scored_by_patterns or self._lacks_success):
            return self._scored(self._observer.final_objectives if solver.is_scored_by_patterns else {})
        outputs = dict(returned.get("outputs", {}))
        if "error" in returned or not returned:
            outcome = self._failed(returned.get("error") or tree.describe_exit(code))
        else:
            outcome = self._scored(self._observer.reported_objectives | outputs)
        if solver.score_name == "score":
            outputs.pop("score", None)
        has_output = outcome.status is Status.DONE and returned.get("has_output", False)
        return replace(outcome, outputs=outputs, has_output=has_output)

    def _scored(self, values: dict[str, float]) -> Outcome:
        flaw = flaw_in(values, self._solver)
        if flaw and flaw.value is not None:
            return self._failed(flaw.in_words, infeasible=flaw.is_infeasible)
        if self._lacks_success:
            return self._failed(f"{tree.describe_exit(0)}, but no line matched success = {self._solver.success!r}")
        if flaw:
            return self._failed(self._explain_missing(flaw))
        return Outcome(Status.DONE, score=values[self._solver.score_name])

    @property
    def _lacks_success(self) -> bool:
        return self._observer.lacks_success and not self._convergence

    def _explain_missing(self, flaw: Flaw) -> str:
        if self._convergence and not self._solver.score:
            return f"it had given no {flaw.name} by then"
        if self._solver.is_scored_by_patterns:
            return f"{tree.describe_exit(0)}, but no line gave a readable {flaw.name}"
        return describe_missing(flaw, list(self._returned.get("outputs", {}) | self._latest))

    def _refused(self, code: int) -> Outcome:
        """The launcher has failed before the solver started, which says nothing of its parameters."""
        self._met_step_limit = STEP_LIMIT_WORDS in self._log.last_lines(LOG_LINES_IN_REASON)
        if not self._met_step_limit:
            time.sleep(REFUSAL_PAUSE_S)
        problem = f"the launcher {self._order.launcher[0]} {tree.describe_exit(code)} and started no rank"
        return replace(self._failed(problem), status=Status.INTERRUPTED)

    def _failed(self, reason: str, infeasible: bool = False) -> Outcome:
        ending = self._log.last_lines(LOG_LINES_IN_REASON)
        if self._tail:
            ending = f"{ending}\n{self._tail.last_lines()}".strip()
        return Outcome(Status.FAILED, f"{reason}\n{ending}".rstrip(), infeasible=infeasible)

"""Reading one run: lines become reports, and reports are judged. The same code reads a live run and an old log."""

import functools
import math
import re
import signal
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError
from pipeline.experiment import numbers
from pipeline.records.experiment import Report, StopCause, Verdict
from pipeline.rules import Lessons, Watch
from pipeline.study import usercode
from pipeline.study.abort import ON_A_METRIC, PRUNE
from pipeline.study.model import CampaignSpec
from pipeline.study.stored_function import Functions

RULE_TIMEOUT_S = 60
MAX_UNREADABLE_KINDS = 9
# A step that is printed with decimals or in seconds is physical time, also where it is whole.
_TIME = re.compile(r"\.\d|\ds\b")


class RuleError(PipelineError):
    """The user's own rule failed, which is no fault of the run."""


class Observer:
    """Passes each report to `sink`, up to and including the one that earns a verdict.

    A run that converges is read to the end of that step, and that verdict is never audited or left to the supervisor.

    With `audit`, a rule's verdict goes there instead, and the run is read on. `clock` gives the run's age in seconds.
    With `waits_for_flag`, the verdicts that the supervisor can reach from the reports are left to it.
    In a resumed run, `earlier` is called with the first report, and gives the reports that belong before that.
    """

    def __init__(
        self,
        spec: CampaignSpec,
        base: Path,
        lessons: Lessons,
        sink: Callable[[float, dict[str, float]], None],
        audit: Callable[[Verdict], None] | None = None,
        clock: Callable[[], float] = lambda: 0,
        waits_for_flag: bool = False,
        earlier: Callable[[Report | None], Iterable[Report]] | None = None,
        stored: Functions | None = None,
    ) -> None:
        functions = {
            name: functools.partial(_ask, rule.function, base, stored)
            for name, rule in spec.abort.all_rules.items()
            if rule.function
        }
        solver = spec.experiment
        self.watch = Watch(spec.abort, lessons, functions, solver.numbers_steps)
        self._success = re.compile(solver.success) if solver.success else None  # Until a line has matched it.
        self.verdict: Verdict | None = None
        self._objectives = list(solver.objectives)
        self.score: float | None = None  # The last that a pattern has read.
        self.reported_objectives: dict[str, float] = {}  # The last among the reports, and so not after any verdict.
        self.unreadable: Counter[str] = Counter()
        self._sink = sink
        self._audit = audit
        self._earlier = earlier
        self._before_any_step: dict[str, float] = {}  # What only a resumed run has said, before its first step.
        on_metrics = [name for name, rule in spec.abort.all_rules.items() if rule.kind in ON_A_METRIC]
        learnt = [PRUNE] if spec.abort.prune else []
        self._left_to_supervisor = {"nonfinite", *learnt, *on_metrics} if waits_for_flag else set()
        self._patterns = [re.compile(pattern) for pattern in solver.patterns]
        self._objective_groups = [
            (index, name)
            for index, pattern in enumerate(self._patterns)
            for name in self._objectives
            if name in pattern.groupindex
        ]
        self._is_watched = [not spec.watched.isdisjoint(pattern.groupindex) for pattern in self._patterns]
        wanted = [*self._patterns, *self.watch.fatal.values()]
        if self._success:
            wanted.append(self._success)
        self._screens = [_screen(pattern) for pattern in wanted]
        self._numbered = solver.patterns_have_step
        self._counts: Counter[int] = Counter()
        # As a metric, the score is tied to its step, and is played back when a run resumes.
        self._score_is_metric = "score" in spec.watched or bool(spec.abort.finishing) or solver.names_objectives
        self._heard: dict[str | None, float] = {}
        self._clock = clock
        self._started = 0.0

    def start(self) -> None:
        """The solver starts now, so its silence counts from here."""
        self._started = self._heard[None] = self._clock()

    def finish(self) -> None:
        """No more of the run is to come."""
        if self._earlier:
            self._catch_up(None)
            if self._before_any_step:  # It resumed at its very end, so these are its final values.
                self.report(self.watch.step, self._before_any_step)
        if self.verdict is None:
            self._rule(self.watch.end_step())
        self.check_convergence()  # The verdict before it may have been reprieved.

    def check_convergence(self) -> None:
        """The latest step is cut short, which must not cost a run that has converged its score."""
        self.verdict = self.verdict or self.watch.convergence()

    @property
    def lacks_success(self) -> bool:
        return self._success is not None

    @property
    def final_objectives(self) -> dict[str, float]:
        """What the patterns have read of them, in a run that reached its end."""
        others = {name: value for name, value in self.reported_objectives.items() if name != "score"}
        return others if self.score is None else {"score": self.score, **others}

    def report(self, step: float, metrics: dict[str, float]) -> None:
        if self._earlier and step == 0:  # What a solver says on starting does not tell from where it goes on.
            self._heard[None] = self._clock()
            self._before_any_step |= metrics
            return
        self._catch_up((step, metrics))
        # After a reprieve, the same step may yet show that the run has converged.
        while self.verdict is None and (verdict := self.watch.before(step, metrics)):
            self._rule(verdict)
        if self.verdict is None:
            self._heard[None] = now = self._clock()
            if self.watch.silences:
                self._heard.update(dict.fromkeys(metrics, now))
            for name in self._objectives:
                if name in metrics:
                    self.reported_objectives[name] = metrics[name]
            self._sink(step, metrics)
            self._rule(self.watch.judge(step, metrics))

    def _catch_up(self, first: Report | None) -> None:
        if earlier := self._earlier:
            self._earlier = None
            for step, metrics in earlier(first):
                self.report(step, metrics)
                for name in metrics:
                    self._before_any_step.pop(name, None)

    def text(self, lines: str) -> None:
        """Take in whole lines of output. An empty text still shows that the run is not silent."""
        self._heard[None] = self._clock()
        if any(screen.search(lines) for screen in self._screens):
            for line in lines.split("\n"):
                if line and self.verdict is None:
                    self._read(line)
                    if self._success and self._success.search(line):
                        self._success = None
                    if self.watch.fatal and self.verdict is None:
                        self._rule(self.watch.judge_line(line))

    def _rule(self, verdict: Verdict | None) -> None:
        if verdict is None:
            return
        if verdict.cause is StopCause.CONVERGED:
            self.verdict = verdict
        elif verdict.rule not in self._left_to_supervisor:
            self._stop_or_reprieve(verdict)

    def _stop_or_reprieve(self, verdict: Verdict) -> None:
        if self._audit and verdict.rule != "nonfinite":
            self._audit(verdict)
            self._audit = None
            self.watch.relent()
        else:
            self.verdict = verdict

    def watch_the_clock(self, earlier_s: float) -> None:
        """Apply the rules that only the keeper has a clock for. `earlier_s` is the time kept from earlier attempts."""
        if self.verdict is None and (silent := self.watch.judge_silence(self.quiet_s)):
            self.verdict = self.watch.convergence() or silent
        if self.verdict is None and (slow := self.watch.judge_age(earlier_s + self._clock())):
            self._stop_or_reprieve(slow)

    def quiet_s(self, metric: str | None = None) -> float:
        """The time since that metric was reported or, for None, since anything was heard."""
        return self._clock() - self._heard.get(metric, self._started)

    def remark(self) -> str:
        """Which captured texts began like a number and could not be read as one."""
        if not self.unreadable:
            return ""
        return f"{self.unreadable.total()} values could not be read, such as {next(iter(self.unreadable))}"

    def _read(self, line: str) -> None:
        values: dict[str, float] = {}
        step = self.watch.step
        matches = [pattern.search(line) for pattern in self._patterns]
        for index, match in enumerate(matches):
            if match and (found := self._values(match, matches)):
                values |= found
                if not self._numbered and found.keys() != {"score"}:
                    step = self._count_line(index)
        unreadable = [
            name
            for index, name in self._objective_groups
            if name not in values and (match := matches[index]) and match[name] is not None
        ]
        if "score" in values:
            self.score = values["score"] if self._score_is_metric else values.pop("score")
        if values:
            # A step number that overflows its field does not make the line's metrics wrong.
            if math.isfinite(number := values.pop("step", step)):
                step = number
            self.report(step, values)
        if self.verdict is None:
            for name in unreadable:  # An earlier value must not pass for the last.
                self.reported_objectives.pop(name, None)
            if "score" in unreadable:
                self.score = None

    def _count_line(self, index: int) -> float:
        """Without step numbers, each pattern counts its own lines.

        One that no rule watches begins at the step that the run has reached, so that a value which is printed once at
        the end is no step of its own.
        """
        if index in self._counts or self._is_watched[index]:
            self._counts[index] += 1
        else:
            self._counts[index] = max(int(self.watch.step), 1)
        return self._counts[index]

    def _values(self, match: re.Match[str], others: list[re.Match[str] | None]) -> dict[str, float]:
        values = {}
        for name, text in match.groupdict().items():
            if text is None:
                continue
            if (number := numbers.captured(match, name, others)) is not None:
                is_count = name == "step" and number.is_integer() and not _TIME.search(text)
                values[name] = int(number) if is_count else number
                continue
            if re.match(r"\s*[+-]?\.?\d", text):
                has_room = len(self.unreadable) < MAX_UNREADABLE_KINDS
                self.unreadable[f"{name} = {text[:40]!r}" if has_room else "others"] += 1
        return values


def _screen(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """Finds something in any block of lines in which `pattern` matches a line, so that other blocks can be skipped."""
    looks_past_its_line = re.search(r"\\[AZz]|\(\?<?!", pattern.pattern)
    return re.compile("" if looks_past_its_line else pattern.pattern, re.MULTILINE)


def _ask(reference: str, base: Path, stored: Functions | None, trace: list[dict[str, float]]) -> Any:
    def overdue(*_: object) -> None:
        raise TimeoutError(f"no answer within {RULE_TIMEOUT_S} s")

    before = signal.signal(signal.SIGALRM, overdue)
    try:
        function = usercode.load(reference, base, stored)
        signal.alarm(RULE_TIMEOUT_S)
        answer = function(trace)
        return answer if isinstance(answer, str) else bool(answer)
    except (Exception, SystemExit) as error:
        raise RuleError(f"the rule {reference} failed: {error!r}\n{traceback.format_exc(-3)}") from error
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
